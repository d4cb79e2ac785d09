"""Nodes that die or freeze, and a database that crashes."""

import signal
import time
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pytest

from tests.cluster.support import cluster_on
from tests.resilience.support import Held
from tests.support.command import until
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.store.database import StoreUnavailable
from warmcron.store.records import Attempt, Mark, Occurrence, Session
from warmcron.store.states import AttemptState, Status
from warmcron.store.store import Store

RECORD = '[tools.record]\ncommand = ["sh", "-c", "echo ran >> record"]\n'
OUTAGE_SECONDS = 15  # longer than a silent node is given


def begin_a_run(cluster):
    """Returns the node that waits for its second reply, the other node, and the model."""
    warmcron = cluster.warmcron
    warmcron.sim.model = held = Held(*[Say(tool_use("record"))] * 2, Say(finish("Done.")), turn=1)
    warmcron.configure(RECORD)
    warmcron.schedule('tools = ["record"]', when=f"at = {datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}")
    daemons = cluster.start(2)
    held.wait()
    until(lambda: any(each.events("occurrence.started") for each in daemons))
    other, owner = sorted(daemons, key=lambda each: len(each.events("occurrence.started")))
    return owner, other, held


def test_a_killed_nodes_run_goes_on_elsewhere(cluster, warmcron):
    owner, other, held = begin_a_run(cluster)
    owner.stop(signal.SIGKILL)
    held.release()

    assert cluster.ended()[0].status is Status.SUCCEEDED
    assert until(lambda: other.events("node.lost"))
    assert (warmcron.root / "record").read_text() == "ran\n" * 2
    assert [each.estimated for each in cluster.all(Attempt)] == [False, True, False, False]
    assert cluster.ledger > cluster.bill


def test_a_node_frozen_inside_a_transaction_loses_its_run_and_then_works_again(
    cluster, warmcron, postgres_server
):
    owner, other, held = begin_a_run(cluster)
    # It stops at this lock while it records its reply, and so is frozen holding the write lock.
    with psycopg.connect(cluster.url) as gate:
        gate.execute("LOCK attempts IN EXCLUSIVE MODE")
        held.release()
        until(lambda: postgres_server.execute("SELECT 1 FROM pg_locks WHERE NOT granted AND relation > 0"))
        owner.process.send_signal(signal.SIGSTOP)

    assert cluster.ended()[0].status is Status.SUCCEEDED
    assert other.stop().status == 0
    before = [cluster.all(kind) for kind in (Attempt, Session, Occurrence)], cluster.bill
    owner.process.send_signal(signal.SIGCONT)
    until(lambda: owner.events("store.recovered") and cluster.has_joined(owner))
    assert ([cluster.all(kind) for kind in (Attempt, Session, Occurrence)], cluster.bill) == before

    warmcron.script(Say(finish("Again.")))
    assert warmcron.json("run", "job")[0]["result"] == "Again."
    assert owner.stop().status == 0
    assert len(owner.events("occurrence.finished")) == 1
    assert (warmcron.root / "record").read_text() == "ran\n" * 2
    assert len(warmcron.sim.exchanges) == 5


def test_a_thawed_node_drops_a_call_that_another_node_is_making_again(cluster, warmcron):
    owner, other, held = begin_a_run(cluster)
    owner.process.send_signal(signal.SIGSTOP)
    held.wait(arrivals=2)
    owner.process.send_signal(signal.SIGCONT)
    until(lambda: cluster.has_joined(owner))
    assert owner.stop().status == 0  # with no call left to wait for
    assert [each.state for each in cluster.all(Attempt)][1:] == [AttemptState.FAILED, AttemptState.OPEN]

    held.release()
    assert until(lambda: other.events("occurrence.finished"))[0]["status"] == "succeeded"
    assert (warmcron.root / "record").read_text() == "ran\n" * 2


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


def test_a_commit_whose_answer_was_lost_counts_as_done(postgres_server, url, tmp_path):
    def commit_and_break(tx):
        tx.add(Mark(id="once", at=tx.now))
        pid = tx.connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
        tx.connection.exec_driver_sql("COMMIT; BEGIN")
        postgres_server.execute(f"SELECT pg_terminate_backend({pid}, 5000)")
        return "done"

    with closing(Store(tmp_path, url=url)) as store:
        assert store.transact(commit_and_break) == "done"
        assert store.query(lambda tx: tx.find(Mark, "once"))


def test_a_commit_lost_in_a_crash_is_not_mistaken_for_a_later_one(own_server, tmp_path):
    def crash(tx):
        tx.add(Mark(id="lost", at=tx.now))
        own_server.stop()
        own_server.start()
        own_server.execute("INSERT INTO marks VALUES ('later', 0)", url)  # under the same transaction id

    with own_server.database() as url, closing(Store(tmp_path, url=url)) as store:
        with pytest.raises(StoreUnavailable):
            store.transact(crash)
        assert [each.id for each in store.query(lambda tx: tx.where(Mark))] == ["later"]
