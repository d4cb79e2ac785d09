"""What is pruned from the journal. Each step does a little, and returns how many rows it dealt with."""

import sqlite3
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from warmcron.store.records import Mark, session_account
from warmcron.store.schema import (
    accounts,
    attempts,
    batches,
    blobs,
    calls,
    deliveries,
    events,
    file_chunks,
    keep_alives,
    links,
    media_uses,
    messages,
    occurrences,
    outputs,
    prefix_users,
    prefixes,
    schedules,
    sessions,
    sources,
    waits,
)
from warmcron.store.sqlite import DATABASE_FILE
from warmcron.store.states import GIVEN_UP, AttemptState, DeliveryKind, DeliveryState, Trigger
from warmcron.store.transaction import Tx

# These keep a transaction short, so that runs get their turn at the store.
_RUNS = 20
_LARGE_ROWS = 16  # of up to a megabyte
_BLOBS = 50  # of which images and PDFs are the large ones
_SMALL_ROWS = 500

_SOURCES_OUTLAST = timedelta(days=365)  # a schedule's runs, since it may only be disabled for a while
_CLOCK = "retention"
_CATCH_UP = 4  # enough for a machine that is awake for a quarter of the day
_LONGEST_LOG_BYTES = 16_000_000  # four times what SQLite lets it reach when no reader is in the way
_READER_WAIT_SECONDS = 0.25  # writers wait too

_UNPRUNED = occurrences.c.pruned == sa.false()
_owed = deliveries.alias()
_IS_GIVEN_UP = _owed.c.state.in_(GIVEN_UP) & (_owed.c.kind == DeliveryKind.RESULT)
_IS_OWED = _owed.c.due_at.is_not(None) | _IS_GIVEN_UP
_BLOB_USES = (
    *(sessions.c[name] for name in ("definition", "registry", "tools", "plan")),
    *(attempts.c[name] for name in ("registry", "plan")),
    *(prefix_users.c[name] for name in ("definition", "registry", "plan")),
    media_uses.c.blob,
)
_BLOB_IS_UNUSED = [
    *(~sa.exists().where(use == blobs.c.id) for use in _BLOB_USES),
    # A pruned occurrence still names its payload, so that a rerun cannot take it to have had none.
    ~sa.exists().where(occurrences.c.payload == blobs.c.id, occurrences.c.pruned.is_not(True)),
]


def trusted_time(tx: Tx, awake: timedelta) -> datetime:
    """The current time as retention counts it, `awake` after the last call.

    It follows a clock that leaps ahead only by degrees, so that a wrong date cannot wipe the history.
    """
    mark = tx.find(Mark, _CLOCK) or Mark(id=_CLOCK, at=tx.now)
    oldest = tx.scalar(sa.select(sa.func.min(occurrences.c.ended_at)).where(_UNPRUNED))
    reached = min(tx.now, max(mark.at + awake * _CATCH_UP, oldest or mark.at))
    tx.put(Mark(id=_CLOCK, at=max(mark.at, reached)))
    return reached


def used_bytes(tx: Tx) -> int:
    """The journal's size, without free pages, since those are filled before the file grows."""
    if tx.is_shared:
        return 0  # PostgreSQL does not say how much of its files is free, so only age counts there
    pages = "(page_count - freelist_count) * page_size"
    source = "pragma_page_count(), pragma_freelist_count(), pragma_page_size()"
    return int(tx.scalar(sa.text(f"SELECT {pages} FROM {source}")))


def end_of_oldest(tx: Tx, share: float, after: datetime, until: datetime) -> datetime:
    """The time by which `share` of the unpruned runs that ended between `after` and `until` had ended."""
    span = (_UNPRUNED, occurrences.c.ended_at > after, occurrences.c.ended_at <= until)
    count = tx.scalar(sa.select(sa.func.count()).where(*span))
    ends = sa.select(occurrences.c.ended_at).where(*span).order_by(occurrences.c.ended_at)
    return tx.scalar(ends.offset(int(count * share)).limit(1)) or until


def prune_deliveries(tx: Tx, until: datetime) -> int:
    """Delete old deliveries. While a target lacks a result, all of its stay, to say who has it."""
    is_owed = sa.exists().where(_owed.c.occurrence_id == deliveries.c.occurrence_id, _IS_OWED)
    old = (
        deliveries.c.due_at.is_(None),
        deliveries.c.created_at <= until,
        (deliveries.c.kind != DeliveryKind.RESULT) | ~is_owed,
    )
    keys = _keys(tx, deliveries, _SMALL_ROWS, *old)
    # A run that was pruned while this was on its way has kept its result, and has had events since.
    theirs = sa.select(deliveries.c.occurrence_id).where(deliveries.c.id.in_(keys))
    _lock_schedules(tx, theirs)
    tx.connection.execute(occurrences.update().where(occurrences.c.id.in_(theirs)).values(pruned=False))
    return _delete_some(tx, deliveries, _SMALL_ROWS, deliveries.c.id.in_(keys), *old)


def dismiss_oldest_results(tx: Tx, until: datetime) -> set[tuple[str, str]]:
    """Give up a few undelivered results, as a last resort. Returns each one's schedule and occurrence."""
    oldest = sa.select(_owed.c.occurrence_id).where(_IS_GIVEN_UP, _owed.c.created_at <= until)
    keys = tx.connection.scalars(oldest.order_by(_owed.c.created_at).limit(_RUNS)).all()
    row = deliveries.c
    theirs = (row.occurrence_id.in_(keys), row.state.in_(GIVEN_UP), row.kind == DeliveryKind.RESULT)
    dismiss = deliveries.update().where(*theirs).values(state=DeliveryState.DISMISSED)
    return {
        (name, key)
        for name, key in tx.connection.execute(dismiss.returning(row.schedule_id, row.occurrence_id))
    }


def prune_runs(tx: Tx, until: datetime) -> int:
    """Delete the sessions, transcripts, results and events of old occurrences.

    An occurrence keeps its row, with its time, status, reason, counts and cost.
    """
    asked_about = sa.exists().where(
        sessions.c.occurrence_id == occurrences.c.id,
        sessions.c.ended_at.is_(None) | (sessions.c.ended_at > until),
    )
    # A batch can outlast its run, and its attempt has money reserved.
    unsettled = sa.select(attempts.c.occurrence_id).where(attempts.c.id.in_(sa.select(batches.c.id)))
    # A follower needs this result when its turn comes, and again for a rerun.
    follower = occurrences.alias()
    is_followed = sa.exists().where(follower.c.follows == occurrences.c.id, follower.c.pruned.is_not(True))
    ended = sa.select(occurrences.c.id).where(
        _UNPRUNED,
        occurrences.c.ended_at <= until,
        ~asked_about,
        ~is_followed,
        occurrences.c.id.not_in(unsettled),
    )
    keys = tx.connection.scalars(ended.order_by(occurrences.c.ended_at).limit(_RUNS)).all()
    if tx.is_shared:  # a question, or another node's pruning, may come first
        _lock_schedules(tx, keys)
        keys = tx.connection.scalars(ended.where(occurrences.c.id.in_(keys))).all()
    theirs = _keys(tx, sessions, None, sessions.c.occurrence_id.in_(keys))
    if _delete_some(tx, outputs, _LARGE_ROWS, outputs.c.session_id.in_(theirs)) == _LARGE_ROWS:
        return _LARGE_ROWS
    on_its_way = sa.exists().where(_owed.c.occurrence_id == occurrences.c.id, _IS_OWED)
    sent = _keys(tx, occurrences, None, occurrences.c.id.in_(keys), ~on_its_way)
    # The result goes first, so that no list names a file that is partly gone.
    no_result = {"result": None, "data": None, "files": ()}
    tx.connection.execute(occurrences.update().where(occurrences.c.id.in_(sent)).values(no_result))
    if _delete_some(tx, file_chunks, _LARGE_ROWS, file_chunks.c.occurrence_id.in_(sent)) == _LARGE_ROWS:
        return _LARGE_ROWS
    for table in (messages, calls, waits, attempts):
        _delete(tx, table.c.session_id, theirs)
    _delete(tx, accounts.c.id, [session_account(each) for each in theirs])
    _delete(tx, keep_alives.c.id, theirs)
    _delete(tx, sessions.c.id, theirs)
    _delete(tx, links.c.occurrence_id, keys)
    _delete(tx, media_uses.c.occurrence_id, keys)
    _delete(tx, events.c.occurrence_id, keys)
    bare = {"pruned": True, "detail": None}
    tx.connection.execute(occurrences.update().where(occurrences.c.id.in_(keys)).values(bare))
    return len(keys)


def prune_between_runs(tx: Tx, until: datetime) -> int:
    """Delete the old events and keep-alives that belong to no occurrence."""
    pings = (
        attempts.c.session_id.is_(None),
        attempts.c.state != AttemptState.OPEN,
        attempts.c.ended_at <= until,
    )
    logged = (events.c.occurrence_id.is_(None), events.c.timestamp <= until)
    return _delete_some(tx, attempts, _SMALL_ROWS, *pings) + _delete_some(tx, events, _SMALL_ROWS, *logged)


def prune_prefixes(tx: Tx, until: datetime) -> int:
    """Delete the cold prefixes that no schedule uses.

    A schedule that still fires keeps its newest prefix, or it would pay again to learn its TTL.
    """
    retired = sa.select(schedules.c.id).where(
        schedules.c.timetable == "",
        ~sa.exists().where(occurrences.c.schedule_id == schedules.c.id, _UNPRUNED),
    )
    tx.connection.execute(prefix_users.delete().where(prefix_users.c.schedule_id.in_(retired)))
    unused = ~sa.exists().where(prefix_users.c.prefix_id == prefixes.c.id)
    cold = (each.is_(None) | (each <= until) for each in (prefixes.c.warm_until, prefixes.c.leader_until))
    return _delete_some(tx, prefixes, _SMALL_ROWS, unused, *cold)


def prune_sources(tx: Tx, until: datetime) -> int:
    """Delete what was seen by a removed or disabled schedule that has had no occurrence for a year."""
    recent = occurrences.c.scheduled_for > until - _SOURCES_OUTLAST
    retired = sa.select(schedules.c.id).where(
        schedules.c.timetable == "", ~sa.exists().where(occurrences.c.schedule_id == schedules.c.id, recent)
    )
    return _delete_some(tx, sources, _LARGE_ROWS, sources.c.schedule_id.in_(retired))


def unused_blobs(tx: Tx) -> Sequence[str]:
    """A batch of blobs that nothing refers to. Each costs a probe of each index, however many rows use it."""
    return _keys(tx, blobs, _BLOBS, *_BLOB_IS_UNUSED)


def prune_blobs(tx: Tx, candidates: Collection[str]) -> int:
    """Delete the candidates that are still unused, since a new run may have taken one up."""
    tx.lock_blobs()
    return _delete_some(tx, blobs, _SMALL_ROWS, blobs.c.id.in_(candidates), *_BLOB_IS_UNUSED)


def bare_occurrences(tx: Tx) -> int:
    """Count the occurrences that have been pruned down to their row."""
    return int(tx.scalar(sa.select(sa.func.count()).where(~_UNPRUNED)))


def forget_occurrences(tx: Tx, most: int) -> int:
    """Delete the rows of the oldest pruned occurrences, as a last resort.

    A schedule's `accounted_until` and its newest row still keep a time from repeating.
    """
    later = occurrences.alias()
    followed = sa.exists().where(
        later.c.schedule_id == occurrences.c.schedule_id,
        later.c.scheduled_for > occurrences.c.scheduled_for,
        later.c.trigger == Trigger.TIME,
    )
    oldest = sa.select(occurrences.c.id).where(
        occurrences.c.pruned == sa.true(),
        occurrences.c.result.is_(None),
        occurrences.c.data.is_(None),
        occurrences.c.files == (),
        occurrences.c.key.is_(None) | followed,
    )
    keys = tx.connection.scalars(oldest.order_by(occurrences.c.ended_at).limit(min(most, _SMALL_ROWS))).all()
    _delete(tx, events.c.occurrence_id, keys)
    return _delete(tx, occurrences.c.id, keys)


def shorten_log(state_dir: Path) -> None:
    """Truncate SQLite's write-ahead log once it is large.

    SQLite never shrinks the log by itself, and cannot even rewind it while readers overlap.
    """
    with suppress(OSError, sqlite3.Error):  # the store reports its own trouble, and this is tried again
        if (state_dir / f"{DATABASE_FILE}-wal").stat().st_size > _LONGEST_LOG_BYTES:
            address = f"{(state_dir / DATABASE_FILE).as_uri()}?mode=rw"
            with closing(sqlite3.connect(address, timeout=_READER_WAIT_SECONDS, uri=True)) as connection:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def _lock_schedules(tx: Tx, occurrence_ids: Any) -> None:
    theirs = sa.select(occurrences.c.schedule_id).where(occurrences.c.id.in_(occurrence_ids))
    tx.lock(*tx.connection.scalars(theirs))


def _keys(tx: Tx, table: sa.Table, limit: int | None, *tests: Any) -> Sequence[Any]:
    return tx.connection.scalars(sa.select(table.c.id).where(*tests).limit(limit)).all()


def _delete(tx: Tx, column: sa.Column[Any], keys: Sequence[Any]) -> int:
    return tx.connection.execute(column.table.delete().where(column.in_(keys))).rowcount if keys else 0


def _delete_some(tx: Tx, table: sa.Table, limit: int, *tests: Any) -> int:
    """Delete a batch. The tests are part of the DELETE, so a row that another has just changed stays."""
    batch = sa.select(table.c.id).where(*tests).limit(limit).correlate(None)
    return tx.connection.execute(table.delete().where(table.c.id.in_(batch), *tests)).rowcount
