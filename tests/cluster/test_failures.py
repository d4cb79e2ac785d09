"""Nodes that die or freeze."""

import signal

import psycopg

from tests.cluster.support import begin_a_run
from tests.support.command import until
from warmcron.simulator.script import Say, finish
from warmcron.store.records import Attempt, Occurrence, Session
from warmcron.store.states import AttemptState, Status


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
    # It stops at its schedule's lock to record its reply, and gets that lock once it is frozen.
    with psycopg.connect(cluster.url) as gate:
        gate.execute("SELECT pg_advisory_xact_lock(key) FROM generate_series(0, 1023) key")
        held.release()
        until(lambda: postgres_server.execute("SELECT 1 FROM pg_locks WHERE NOT granted"))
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
