"""Procrastinate's jobs, each committed in the transaction that makes its run due."""

from collections.abc import Iterable
from datetime import datetime

import psycopg
import sqlalchemy as sa
from procrastinate import SyncPsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job
from procrastinate.manager import JobManager

from warmcron.store.priority import goes_first
from warmcron.store.records import Session
from warmcron.store.schema import sessions
from warmcron.store.states import Source
from warmcron.store.transaction import Tx

ADVANCE = "warmcron.advance"
_JOBS = JobManager(SyncPsycopgConnector())
# An older release's jobs have no `due_at`, and may be for a wake-up that has since been moved.
_QUEUED = sa.text("SELECT args ->> 'run_id' FROM procrastinate_jobs WHERE args ? 'due_at'").columns(
    sessions.c.id
)


def defer_wake_ups(connection: sa.Connection, woken: Iterable[Session], now: datetime) -> None:
    """Queue a job for each session's `wake_at`. One too many is harmless, since a run is claimed once."""
    # A follow-up question or a trial stays with the process that started it.
    queued = (each for each in woken if each.source is not Source.FOLLOW_UP and not each.trial)
    jobs = [_job(each, each.wake_at, now) for each in queued if each.wake_at]
    try:
        if jobs:
            _JOBS.batch_defer_jobs(jobs, connection=_driver(connection))
    except ConnectorException as error:
        raise sa.exc.OperationalError(None, None, error.__cause__ or error) from error


def defer_missing(tx: Tx) -> None:
    """Queue the wake-ups that have no job, as in a journal that an older release left."""
    missing = tx.where(Session, sessions.c.wake_at.is_not(None), sessions.c.id.not_in(_QUEUED))
    defer_wake_ups(tx.connection, missing, tx.now)


def _job(session: Session, due_at: datetime, now: datetime) -> Job:
    return Job(
        task_name=ADVANCE,
        task_kwargs={"run_id": session.id, "due_at": due_at.isoformat()},
        queue="runs",
        scheduled_at=due_at if due_at > now else None,
        # The claim in the journal keeps a run to one node. A lock on top would hold an early wake-up
        # behind the run's own timer.
        lock=None,
        queueing_lock=None,
        priority=int(goes_first(session)),
    )


def _driver(connection: sa.Connection) -> psycopg.Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, psycopg.Connection)
    return driver
