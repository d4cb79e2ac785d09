"""Writers that work side by side. Each test stops one transaction in the middle, and runs another."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import timedelta
from decimal import Decimal

import anyio
import pytest

from tests.support.command import until
from warmcron.budget import tracker
from warmcron.budget.tracker import Cap
from warmcron.delivery.courier import Courier
from warmcron.delivery.outbox import Audience, alert_on_change, post_alert
from warmcron.runs.lifecycle.status import waiting_for_money, wake, wake_those_waiting_for_money
from warmcron.runs.validation import load_catalog
from warmcron.scheduling import control
from warmcron.store import retention
from warmcron.store.cursor import Cursor
from warmcron.store.database import StoreUnavailable
from warmcron.store.nodes import Timings
from warmcron.store.records import Account, Blob, Delivery, Event, Occurrence, PrefixUser, Session
from warmcron.store.schema import events
from warmcron.store.states import Reason, Source, Status, WaitKind
from warmcron.store.store import Store
from warmcron.store.transaction import digest


@pytest.fixture
def store(url, tmp_path):
    with closing(Store(tmp_path, url=url)) as store:
        yield store


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as threads:
        yield threads


@pytest.fixture
def in_mid_transaction(store, threads):
    """Run the block after some work is done, and before it commits."""

    @contextmanager
    def stopped(work):
        done, go_on = threading.Event(), threading.Event()

        def stop_after(tx):
            result = work(tx)
            done.set()
            assert go_on.wait(30)
            return result

        outcome = threads.submit(store.transact, stop_after)
        assert done.wait(30)
        try:
            yield outcome
        finally:
            go_on.set()
        outcome.result()

    return stopped


def parked(tx, key, **fields):
    fields |= dict.fromkeys(["occurrence_id", "definition", "registry"], "")
    fields |= {"source": Source.CHILD, "status": Status.WAITING, "cap_usd": Decimal(1)}
    return Session(id=key, schedule_id="a", created_at=tx.now, **fields)


def someone_waits(server):
    return until(lambda: server.execute("SELECT 1 FROM pg_locks WHERE NOT granted"))


def test_a_schedules_writer_holds_up_that_schedule_and_no_other(
    store, in_mid_transaction, threads, postgres_server
):
    def pause_a(tx):
        tx.lock("a")
        control.pause(tx, "a")

    with in_mid_transaction(pause_a):
        store.transact(lambda tx: control.pause(tx, "b"))
        again = threads.submit(store.transact, lambda tx: control.pause(tx, "a"))
        assert someone_waits(postgres_server)
    again.result()
    assert [each.schedule_id for each in store.query(lambda tx: tx.where(Event, order=["id"]))] == ["b", "a"]


def test_waking_a_parked_run_does_not_wait_for_its_schedules_writer(store, in_mid_transaction):
    store.transact(lambda tx: tx.add(parked(tx, "run")))
    with in_mid_transaction(lambda tx: tx.lock("a")):
        store.transact(lambda tx: wake(tx, tx.get(Session, "run")))
        assert store.query(lambda tx: tx.get(Session, "run")).wake_at


def test_a_delivery_that_a_frozen_node_was_claiming_is_sent_by_another(url, tmp_path, in_mid_transaction):
    (tmp_path / "config.toml").write_text("")
    config = load_catalog(tmp_path, {}).config
    with closing(Store(tmp_path, url=url, timings=Timings(timedelta(seconds=1)))) as other:
        other.transact(lambda tx: post_alert(tx, Audience(["file://alerts"]), "Hello."))
        with pytest.raises(StoreUnavailable), in_mid_transaction(lambda tx: tx.where(Delivery, lock=True)):
            anyio.run(Courier(other, lambda: config).flush, "job")
    assert len(list((tmp_path / "alerts").iterdir())) == 1


def test_nodes_that_prune_together_never_have_to_start_again(store, threads):
    def fill(tx):
        for number in range(400):
            times = dict.fromkeys(["scheduled_for", "ended_at"], tx.now - timedelta(days=number))
            tx.add(Occurrence(id=f"{number}", schedule_id=f"{number}", status=Status.SUCCEEDED, **times))

    def prune(tx):
        reruns.append(tx.is_retry)
        retention.prune_runs(tx, tx.now)

    reruns = []
    store.transact(fill)
    list(threads.map(lambda _: [store.transact(prune) for _ in range(20)], range(3)))
    assert not any(reruns)
    assert store.query(retention.bare_occurrences) == 400


def test_a_charge_passes_over_the_runs_that_another_is_waking(store, in_mid_transaction):
    def park(tx):
        for number in range(4):
            tx.add(parked(tx, f"{number}", waits_for=WaitKind.BUDGET, wake_at=tx.now + timedelta(hours=1)))

    store.transact(park)
    with in_mid_transaction(wake_those_waiting_for_money):
        store.transact(wake_those_waiting_for_money)
    assert [each.version for each in store.query(lambda tx: tx.where(Session))] == [1] * 4
    assert not store.query(waiting_for_money)


def test_two_writers_that_both_saw_room_under_a_cap_do_not_both_get_it(store, in_mid_transaction):
    caps = [Cap(Reason.BUDGET_DAILY_USD, "all", Decimal(10))]

    def reserve(tx):
        if fits := tracker.headroom(tx, caps).free_now() >= 6:
            tracker.reserve(tx, caps, Decimal(6))
        return fits

    with in_mid_transaction(reserve) as first:
        assert store.transact(reserve)
    assert not first.result()
    assert store.query(lambda tx: tx.get(Account, "all")).reserved == 6


def test_a_charge_is_never_refused_for_passing_a_cap(store):
    store.transact(lambda tx: tracker.reserve(tx, [Cap(Reason.DAILY_USD, "all", Decimal(1))], Decimal(1)))
    store.transact(lambda tx: tracker.charge(tx, ["all"], Decimal(1), Decimal(2)))
    assert store.query(lambda tx: tx.get(Account, "all")).spent == 2


def test_two_writers_that_notice_one_trouble_send_one_alert(store, in_mid_transaction):
    def alert(tx):
        alert_on_change(tx, Audience(["file://alerts"]), "journal", "full", "It is full.")

    with in_mid_transaction(alert):
        store.transact(alert)
    assert len(store.query(lambda tx: tx.where(Delivery))) == 1


def test_a_reader_of_the_log_gets_an_event_that_commits_after_a_later_one(store, in_mid_transaction):
    def follow(cursor):
        found, cursor = store.query(lambda tx: (tx.where(Event, cursor.unseen), cursor.advanced(tx)))
        return [each.event for each in found], cursor

    def log_early(tx):
        row = {"timestamp": tx.now, "level": "info", "event": "slow", "fields": {}, "from_daemon": False}
        tx.connection.execute(events.insert().values(row))

    with in_mid_transaction(log_early):
        store.transact(lambda tx: tx.log("quick"))
        first, cursor = follow(Cursor())
    second, cursor = follow(cursor)
    assert (first, second, follow(cursor)[0], cursor.gaps) == (["quick"], ["slow"], [], {})


@pytest.mark.parametrize("first", ["prune", "use"])
def test_a_blob_that_is_taken_up_while_it_is_pruned_is_there_afterwards(
    store, in_mid_transaction, threads, postgres_server, first
):
    def use(tx):
        tx.lock("job")
        blobs = dict.fromkeys(("plan", "definition", "registry"), tx.put_blob(b"lines"))
        tx.add(PrefixUser(id="job", schedule_id="job", prefix_id="", chain=(), **blobs))
        assert tx.where(Blob)  # so it is written, but not committed

    def prune(tx):
        retention.prune_blobs(tx, [digest(b"lines")])

    store.transact(lambda tx: tx.put_blob(b"lines"))
    with in_mid_transaction(prune if first == "prune" else use):
        other = threads.submit(store.transact, use if first == "prune" else prune)
        assert someone_waits(postgres_server)
    other.result()
    assert store.query(lambda tx: tx.get(Blob, digest(b"lines"))).body == b"lines"
