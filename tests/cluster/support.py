"""Real daemons on one config and one database, each with a state folder of its own."""

from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import psycopg

from benchmarks.crashes.bill import PRICES
from tests.resilience.support import Held
from tests.support.command import command_in, until
from warmcron.clock import Clock
from warmcron.runs.validation import load_catalog
from warmcron.scheduling import by_hand
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.store.nodes import Timings, live_nodes
from warmcron.store.records import Attempt, Event, Occurrence
from warmcron.store.states import LIVE
from warmcron.store.store import Store

SHORT = Timings(timedelta(seconds=3))  # a loaded machine can stall a node for a second or two
RECORD = '[tools.record]\ncommand = ["sh", "-c", "echo ran >> record"]\n'


class Cluster:
    def __init__(self, warmcron, url):
        self.warmcron, self.url = warmcron, url
        self.daemons = []

    def use_short_timeout(self):
        """For a test that waits for heartbeats or for a takeover."""
        self.warmcron.environ["WARMCRON_RUNTIME__NODE_TIMEOUT"] = f"{SHORT.node_timeout.seconds}s"

    def start(self, count=1, **environ):
        """All at once. Returns when they have joined."""
        started = [
            self.warmcron.start("daemon", WARMCRON_RUNTIME__STATE_DIR=f"node-{number}", **environ)
            for number in range(len(self.daemons), len(self.daemons) + count)
        ]
        self.daemons += started
        for daemon in started:
            until(lambda daemon=daemon: daemon.out or daemon.err)
            assert daemon.err == ""
            until(lambda daemon=daemon: self.has_joined(daemon))
        return started

    def has_joined(self, daemon):
        return any(f"process {daemon.process.pid})" in node.name for node in self.query(live_nodes))

    def sql(self, statement):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def jobs(self):
        return [status for (status,) in self.sql("SELECT status FROM procrastinate_jobs ORDER BY id")]

    def queue_a_run(self, clock_ahead=timedelta(0)):
        """Make the schedule "job" due, as a command on another machine would."""
        catalog = load_catalog(self.warmcron.root, self.warmcron.environ)
        clock = Clock(now=lambda: datetime.now(UTC) + clock_ahead)
        with closing(Store(self.warmcron.root / "observer", clock, self.url)) as store:
            return store.transact(lambda tx: by_hand.start(tx, catalog, catalog.config.schedules["job"]))

    def outlast_the_timeout(self, running):
        """Wait until a process has sent heartbeats for longer than a silent one would keep its runs."""
        query = f"""
            SELECT last_heartbeat FROM procrastinate_workers w JOIN nodes ON worker_id = w.id
            WHERE name LIKE '%(process {running.process.pid})'
        """
        end = datetime.now(UTC) + SHORT.node_timeout + SHORT.silent_after
        until(lambda: any(beat > end for (beat,) in self.sql(query)))

    def is_quiet(self, server):
        """Whether three heartbeats pass without a write to the journal."""

        def look():
            query = (
                "SELECT (SELECT sum(serial) FROM receipts), max(last_heartbeat) FROM procrastinate_workers"
            )
            return server.execute(query, self.url)[0]

        def writes_after(beats):
            for _ in range(beats):
                before = look()
                until(lambda before=before: look()[1] > before[1])
            return look()[0]

        return writes_after(beats=0) == writes_after(beats=3)

    def query(self, work):
        with closing(self.store()) as store:
            return store.query(work)

    def store(self):
        return Store(self.warmcron.root / "observer", url=self.url)

    def all(self, kind):
        return self.query(lambda tx: tx.where(kind, order=["id"]))

    def events(self, name):
        return [each for each in self.all(Event) if each.event == name]

    def ended(self, count=1):
        def enough():
            found = [each for each in self.all(Occurrence) if each.status not in LIVE]
            return len(found) >= count and sorted(found, key=lambda each: each.scheduled_for)

        return until(enough)

    @property
    def ledger(self):
        return sum(each.cost_usd for each in self.all(Attempt))

    @property
    def bill(self):
        return self.warmcron.sim.bill(PRICES)


@contextmanager
def cluster_on(url, root):
    with command_in(root) as warmcron:
        warmcron.environ |= {"WARMCRON_RUNTIME__DATABASE_URL": url, "WARMCRON_WEB__ENABLED": "false"}
        cluster = Cluster(warmcron, url)
        yield cluster
        assert [daemon.err for daemon in cluster.daemons if daemon.err] == []


def now():
    """When a schedule is due, for one that is to run once and at once."""
    return f"at = {datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def begin_a_run(cluster):
    """Returns the node that waits for its second reply, the other node, and the model."""
    warmcron = cluster.warmcron
    warmcron.sim.model = held = Held(*[Say(tool_use("record"))] * 2, Say(finish("Done.")), turn=1)
    warmcron.configure(RECORD)
    warmcron.schedule('tools = ["record"]', when=now())
    cluster.use_short_timeout()
    daemons = cluster.start(2)
    held.wait()
    until(lambda: any(each.events("occurrence.started") for each in daemons))
    other, owner = sorted(daemons, key=lambda each: len(each.events("occurrence.started")))
    return owner, other, held
