"""A database that crashes, hangs, turns read-only or is set up unsafely."""

import signal
import time
from contextlib import closing

import pytest

from tests.cluster.proxy import proxy_to
from tests.cluster.support import SHORT, begin_a_run, cluster_on, now
from tests.resilience.support import Held
from tests.support.command import until
from tests.support.postgres import Server
from warmcron.simulator.script import Say, finish
from warmcron.store.database import StoreUnavailable
from warmcron.store.records import Account, Mark
from warmcron.store.states import Status
from warmcron.store.store import Store

OUTAGE_SECONDS = 1.5 * SHORT.node_timeout.seconds  # longer than a silent node is given


def end_sessions(server, url):
    name = url.rpartition("/")[2]
    server.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")


def test_a_database_crash_loses_and_repeats_nothing(own_server, tmp_path):
    with own_server.database() as url, cluster_on(url, tmp_path) as cluster:
        owner, other, held = begin_a_run(cluster)
        own_server.stop()
        held.release()
        until(lambda: owner.events("store.unavailable") and other.events("store.unavailable"))
        time.sleep(OUTAGE_SECONDS)
        own_server.start()

        assert cluster.ended()[0].status is Status.SUCCEEDED
        until(lambda: cluster.has_joined(owner) and cluster.has_joined(other))
        assert cluster.warmcron.json("run", "job")[0]["status"] == "succeeded"
        assert len(cluster.warmcron.sim.exchanges) == 6
        assert cluster.ledger == cluster.bill
        assert cluster.events("node.lost") == []
        assert [each.stop().status for each in (owner, other)] == [0, 0]


def test_a_commit_whose_answer_was_lost_counts_as_done(url, tmp_path):
    def spend(tx):
        tx.account_delta("all").spent += 1
        return "done"

    with proxy_to(url) as proxy, closing(Store(tmp_path, url=proxy.url)) as store:
        store.transact(spend)
        proxy.lose = b"COMMIT"
        assert (store.transact(spend), proxy.lose) == ("done", None)
        assert store.query(lambda tx: tx.get(Account, "all")).spent == 2


def test_a_commit_lost_in_a_crash_is_not_mistaken_for_a_later_one(own_server, tmp_path):
    def crash(tx):
        tx.lock("lost")
        tx.add(Mark(id="lost", at=tx.now))
        assert tx.where(Mark)  # so it is written, but not committed
        own_server.stop()
        own_server.start()
        own_server.execute("INSERT INTO marks VALUES ('later', 0)", url)  # under the same transaction id

    with own_server.database() as url, closing(Store(tmp_path, url=url)) as store:
        with pytest.raises(StoreUnavailable):
            store.transact(crash)
        assert [each.id for each in store.query(lambda tx: tx.where(Mark))] == ["later"]


def test_an_idle_node_is_well_again_after_losing_its_connections(cluster, warmcron, postgres_server):
    warmcron.schedule()
    cluster.use_short_timeout()
    (daemon,) = cluster.start()
    until(lambda: cluster.is_quiet(postgres_server))
    end_sessions(postgres_server, cluster.url)
    until(lambda: daemon.events("store.unavailable"))
    assert until(lambda: daemon.events("store.recovered"))


def test_a_node_whose_connections_hang_makes_new_ones(cluster, warmcron):
    warmcron.sim.model = held = Held(Say(finish("Done.")))
    warmcron.schedule(when=now())
    cluster.use_short_timeout()
    with proxy_to(cluster.url) as proxy:
        (daemon,) = cluster.start(WARMCRON_RUNTIME__DATABASE_URL=proxy.url)
        held.wait()
        proxy.hang()
        held.release()

        assert cluster.ended()[0].status is Status.SUCCEEDED
        warmcron.schedule(name="next", when=now())
        assert cluster.ended(2)[1].status is Status.SUCCEEDED
        assert cluster.ledger == cluster.bill
        assert daemon.events("store.unavailable")
        assert daemon.stop().status == 0


def test_a_slow_statement_is_not_taken_for_a_hung_connection(url, tmp_path):
    slow = f"SELECT 7, pg_sleep({SHORT.connection_silence.total_seconds() + 2})"
    with closing(Store(tmp_path, url=url, timings=SHORT)) as store:
        assert store.query(lambda tx: tx.connection.exec_driver_sql(slow).scalar()) == 7


def test_a_node_works_again_once_a_read_only_database_takes_writes(cluster, warmcron, postgres_server):
    """As when its name led to a replica during a failover, or a hosted one ran out of disk."""
    name = cluster.url.rpartition("/")[2]
    warmcron.sim.model = held = Held(Say(finish("Done.")))
    warmcron.schedule(when=now())
    (daemon,) = cluster.start()
    held.wait()
    postgres_server.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    end_sessions(postgres_server, cluster.url)
    held.release()
    until(lambda: daemon.events("store.unavailable"))
    time.sleep(3)  # in which it connects again
    postgres_server.execute(f"ALTER DATABASE {name} RESET default_transaction_read_only")

    warmcron.schedule(name="next", when=now())
    assert [each.status for each in cluster.ended(2)] == [Status.SUCCEEDED] * 2
    assert cluster.ledger == cluster.bill


def test_a_commit_outlasts_a_crash_where_the_server_would_not_wait_for_its_disk(postgres_server, tmp_path):
    with (
        Server(options="-c synchronous_commit=off -c wal_writer_delay=10s") as server,
        server.database() as url,
    ):
        with closing(Store(tmp_path, url=url)) as store:
            server.execute("CHECKPOINT")
            store.transact(lambda tx: tx.add(Mark(id="paid", at=tx.now)))
        server.stop()
        server.start()
        assert server.execute("SELECT id FROM marks", url) == [("paid",)]


def test_a_command_leaves_its_run_to_the_daemon_after_a_restart(own_server, tmp_path):
    with own_server.database() as url, cluster_on(url, tmp_path) as cluster:
        warmcron = cluster.warmcron
        warmcron.sim.model = held = Held(Say(finish("Done.")))
        warmcron.schedule()
        (daemon,) = cluster.start()
        run = warmcron.start("run", "job", ANTHROPIC_API_KEY=None)  # so it could not do the run itself
        held.wait()
        own_server.stop()
        daemon.process.send_signal(signal.SIGSTOP)  # so that the command is the first to be back
        own_server.start()
        cluster.sql(
            "UPDATE procrastinate_workers SET last_heartbeat = now() - interval '1h'"
        )  # a long outage
        assert warmcron.json("status")[0]["daemon_running"]
        daemon.process.send_signal(signal.SIGCONT)
        held.release()

        assert run.wait().out == "Done.\n"


def test_a_queue_that_cannot_be_used_is_reported(cluster, warmcron, postgres_server):
    rename = "ALTER FUNCTION procrastinate_fetch_job_{} RENAME TO procrastinate_fetch_job_{}"
    cluster.store().close()
    postgres_server.execute(rename.format("v2", "old"), cluster.url)  # as if of another version
    warmcron.schedule(when=now())
    (daemon,) = cluster.start()
    assert "procrastinate_fetch_job" in until(lambda: daemon.events("store.unavailable"))[0]["error"]

    postgres_server.execute(rename.format("old", "v2"), cluster.url)
    assert cluster.ended()[0].status is Status.SUCCEEDED
    assert until(lambda: daemon.events("store.recovered"))


def test_a_stopped_node_leaves_after_its_grace_when_the_database_is_down(own_server, tmp_path):
    with own_server.database() as url, cluster_on(url, tmp_path) as cluster:
        cluster.warmcron.configure('[runtime]\nshutdown_grace = "1s"')
        cluster.warmcron.sim.model = held = Held(Say(finish("Done.")))
        cluster.warmcron.schedule(when=now())
        cluster.use_short_timeout()
        cluster.start()
        daemon = cluster.daemons.pop()  # it has something to say
        held.wait()
        until(lambda: cluster.is_quiet(own_server))  # a commit in doubt would be waited for
        own_server.stop()
        stopped = daemon.stop()
        own_server.start()
        assert (stopped.status, len(stopped.err.splitlines())) == (1, 1), stopped.err
        assert "cannot be used" in stopped.err
