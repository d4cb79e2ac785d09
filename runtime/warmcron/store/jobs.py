"""Procrastinate's jobs, each committed in the transaction that makes its run due."""

from collections.abc import Iterable
from datetime import datetime

import psycopg
import sqlalchemy as sa
from procrastinate import SyncPsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job
from procrastinate.manager import JobManager

from warmcron.store.records import Session
from warmcron.store.states import Source
from warmcron.store.transaction import Tx

ADVANCE = "warmcron.advance"
_JOBS = JobManager(SyncPsycopgConnector())


def defer_wake_ups(tx: Tx, sessions: Iterable[Session]) -> None:
    """A job too many is harmless, since `advance` does nothing for a run that is not due."""
    # A follow-up question stays with the process that asked it.
    jobs = [_job(each, tx.now) for each in sessions if each.wake_at and each.source is not Source.FOLLOW_UP]
    try:
        if jobs:
            _JOBS.batch_defer_jobs(jobs, connection=_driver(tx.connection))
    except ConnectorException as error:
        raise sa.exc.OperationalError(None, None, error.__cause__ or error) from error


def _job(session: Session, now: datetime) -> Job:
    later = session.wake_at is not None and session.wake_at > now
    return Job(
        task_name=ADVANCE,
        task_kwargs={"run_id": session.id},
        queue="runs",
        scheduled_at=session.wake_at if later else None,
        # The claim in the journal keeps a run to one node. A lock on top would strand the run
        # whenever its last job could not be closed.
        lock=None,
        queueing_lock=None,
        priority=int(session.started_at is not None or session.parent_id is not None),
    )


def _driver(connection: sa.Connection) -> psycopg.Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, psycopg.Connection)
    return driver
