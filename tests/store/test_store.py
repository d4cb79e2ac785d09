from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

import anyio
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from warmcron.errors import WarmcronError
from warmcron.scheduling.triggers import Firing
from warmcron.store.records import Account, Call, Event, Occurrence
from warmcron.store.schema import REVISION, metadata
from warmcron.store.states import Status
from warmcron.store.store import Store

pytestmark = pytest.mark.anyio


@pytest.fixture
def open_store(tmp_path, database_url):
    return lambda: closing(Store(tmp_path / "state", url=database_url))


@pytest.fixture
def store(open_store):
    with open_store() as store:
        yield store


def test_the_migrations_build_the_schema_that_the_records_describe(store):
    def differences(tx):
        ours = {"include_name": lambda name, *_: not (name or "").startswith(("procrastinate_", "receipts"))}
        context = MigrationContext.configure(tx.connection, opts=ours)
        return context.get_current_revision(), compare_metadata(context, metadata)

    assert store.query(differences) == (REVISION, [])


def test_the_version_shows_every_commit_and_on_sqlite_nothing_else(store, open_store):
    with open_store() as other:
        for number, writer in enumerate((store, other)):
            before = store.version()
            writer.query(lambda tx: tx.where(Account))
            assert store.url or store.version() == before
            writer.transact(lambda tx, number=number: tx.add(Account(id=f"account {number}")))
            assert store.version() != before


def test_a_journal_from_a_newer_release_is_left_alone(store, open_store):
    store.transact(
        lambda tx: tx.connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    )
    with pytest.raises(WarmcronError, match="newer warmcron"):
        open_store()


async def test_processes_that_start_together_create_one_schema(open_store):
    counts = []

    def start():
        with open_store() as store:
            counts.append(len(store.query(lambda tx: tx.where(Account))))

    async with anyio.create_task_group() as group:
        for _ in range(4):
            group.start_soon(anyio.to_thread.run_sync, start)
    assert counts == [0] * 4


def test_values_come_back_exactly(store):
    account = Account(id="a", spent=Decimal("999999.000000000001"))
    arguments = {"z": "\0 \N{SNOWMAN}", "a": [10**30, None]}
    call = Call(id="c", session_id="s", position=0, tool_use_id="t", name="n", input=arguments)
    store.transact(lambda tx: (tx.add(account), tx.add(call)))
    assert store.query(lambda tx: (tx.get(Account, "a"), tx.get(Call, "c"))) == (account, call)
    assert list(store.query(lambda tx: tx.get(Call, "c")).input) == ["z", "a"]


def test_the_database_refuses_a_second_occurrence_of_one_time(store):
    firing = Firing.due_at(datetime(2027, 1, 1, tzinfo=UTC))
    slot = {"schedule_id": "job", "key": firing.key, "scheduled_for": firing.due, "status": Status.MISSED}
    store.transact(lambda tx: tx.add(Occurrence(id="a", **slot)))
    with pytest.raises(sa.exc.IntegrityError):
        store.transact(lambda tx: tx.add(Occurrence(id="b", **slot)))


async def test_one_failing_write_does_not_undo_those_committed_with_it(store):
    announced, failed = [], []
    store.announce = announced.append

    async def write(number):
        def work(tx):
            tx.log("written", number=number)
            assert number != 5

        try:
            await store.write(work)
        except AssertionError:
            failed.append(number)

    async with anyio.create_task_group() as group:
        for number in range(10):
            group.start_soon(write, number)
    stored = store.query(lambda tx: tx.where(Event))
    assert failed == [5]
    in_order = sorted if store.url else list  # on PostgreSQL, unrelated writes have no order
    assert in_order(each.fields["number"] for each in stored) == in_order(
        each.fields["number"] for each in announced
    )
    assert len(stored) == 9


async def test_writers_in_separate_connections_lose_no_update(store, open_store):
    store.transact(lambda tx: tx.add(Account(id="a")))

    def add_one(tx):
        tx.get(Account, "a").spent += 1

    def spend():
        with open_store() as own:
            for _ in range(25):
                own.transact(add_one)

    async with anyio.create_task_group() as group:
        for _ in range(4):
            group.start_soon(anyio.to_thread.run_sync, spend)
    assert store.query(lambda tx: tx.get(Account, "a")).spent == 100


@pytest.mark.parametrize("count", [0, 1, 16, 17, 2000])
def test_any_number_of_records_is_found_by_key_in_order(store, count):
    store.transact(lambda tx: tx.add_all(Account(id=str(number)) for number in range(count)))
    keys = [str(number) for number in reversed(range(count))]
    assert [each.id for each in store.query(lambda tx: tx.get_many(Account, keys))] == keys
    assert [each.id for each in store.transact(lambda tx: tx.lock_rows(Account, [*keys, "none"]))] == keys
