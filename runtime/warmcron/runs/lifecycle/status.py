"""Moves a live session between queued, running and waiting."""

from datetime import datetime

import sqlalchemy as sa

from warmcron.store.records import Occurrence, Session
from warmcron.store.schema import sessions
from warmcron.store.states import LIVE, Source, Status, WaitKind
from warmcron.store.transaction import Topic, Tx

# Each session that goes on frees money in its turn, so waking two at a time empties the line without a rush.
_WAITING_FOR_MONEY = (
    sessions.select()
    .where(sessions.c.waits_for == WaitKind.BUDGET, sessions.c.wake_at > sa.bindparam("now"))
    .order_by(sessions.c.wake_at)
    .limit(2)
)
# Or every charge would race for the same two rows.
_NOT_BEING_WOKEN = _WAITING_FOR_MONEY.with_for_update(skip_locked=True)


def set_status(tx: Tx, session: Session, status: Status, wake_at: datetime | None = None) -> None:
    """Set a session's status. An occurrence's own session passes the status on to the occurrence."""
    session.status, session.wake_at = status, wake_at
    if session.source is Source.SCHEDULED:
        occurrence = tx.get(Occurrence, session.occurrence_id)
        occurrence.status, occurrence.started_at = status, session.started_at
    if wake_at:
        tx.notify(Topic.RUNS)


def wake(tx: Tx, session: Session) -> None:
    """Make a queued or waiting session due.

    A running session needs no waking, since it reads the journal again before it parks.
    """
    if session.status in (Status.QUEUED, Status.WAITING) and session.outcome is None:
        session.wake_at = tx.now
        tx.notify(Topic.RUNS)
    else:
        tx.require_locks([session.schedule_id])  # or it could park just after it was seen running


def waiting_for_money(tx: Tx) -> list[Session]:
    """The next two sessions that are parked for money."""
    return tx.select(Session, _WAITING_FOR_MONEY, now=tx.now)


def wake_those_waiting_for_money(tx: Tx) -> None:
    for session in tx.select(Session, _NOT_BEING_WOKEN, now=tx.now):
        wake(tx, session)


def live_children(tx: Tx, session: Session) -> list[Session]:
    return [child for child in tx.find_by(Session, parent_id=session.id) if child.status in LIVE]


def live_runs(tx: Tx, schedule_id: str) -> list[Session]:
    """The sessions of a schedule's unfinished occurrences, oldest first. A trial is in nobody's line."""
    found = [each for each in tx.find_by(Session, schedule_id=schedule_id, status=LIVE) if not each.trial]
    return sorted((each for each in found if each.source is Source.SCHEDULED), key=lambda s: s.created_at)
