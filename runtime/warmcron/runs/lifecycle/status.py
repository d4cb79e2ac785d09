"""Moves a live session between queued, running and waiting."""

from datetime import datetime
from typing import Any

import sqlalchemy as sa

from warmcron.store.prepared import Prepared
from warmcron.store.records import Occurrence, Session
from warmcron.store.schema import sessions
from warmcron.store.states import LIVE, Pause, Source, Status
from warmcron.store.transaction import Topic, Tx

# Each session that goes on frees money in its turn, so waking two at a time empties the line without a rush.
_WAITING_FOR_MONEY = Prepared(
    sessions.select()
    .where(sessions.c.pause == Pause.BUDGET, sessions.c.wake_at > sa.bindparam("now"))
    .order_by(sessions.c.wake_at)
    .limit(2)
)


def set_status(tx: Tx, session: Session, status: Status, **changes: Any) -> Session:
    """Set a session's status. An occurrence's own session passes the status on to the occurrence."""
    session = tx.update(session, status=status, **changes)
    if session.source is Source.SCHEDULED:
        shown = {"key": session.occurrence_id, "status": status, "started_at": session.started_at}
        tx.update_all(Occurrence, [shown])
    if session.wake_at:
        tx.notify(Topic.RUNS)
    return session


def wake(tx: Tx, session: Session, at: datetime | None = None) -> None:
    """Make a queued or waiting session due.

    A running session needs no waking, since it reads the journal again before it parks.
    """
    if session.status in (Status.QUEUED, Status.WAITING) and session.outcome is None:
        tx.update(session, wake_at=at or tx.now)
        tx.notify(Topic.RUNS)


def wake_those_waiting_for_money(tx: Tx) -> None:
    """Wake the next two sessions that are parked for money."""
    for session in tx.select(Session, _WAITING_FOR_MONEY, now=tx.now):
        wake(tx, session)


def live_children(tx: Tx, session: Session) -> list[Session]:
    return [child for child in tx.having(Session, "parent_id", session.id) if child.status in LIVE]


def live_runs(tx: Tx, schedule_id: str) -> list[Session]:
    """The sessions of a schedule's unfinished occurrences, oldest first."""
    found = tx.where(Session, sessions.c.status.in_(LIVE), sessions.c.schedule_id == schedule_id)
    return sorted((each for each in found if each.source is Source.SCHEDULED), key=lambda s: s.created_at)
