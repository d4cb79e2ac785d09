"""The journal in PostgreSQL, with each wake-up committed as a Procrastinate job beside its cause."""

import re
import time
from collections.abc import Iterable
from datetime import datetime

import psycopg
import sqlalchemy as sa
from procrastinate import SyncPsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job
from procrastinate.manager import JobManager
from procrastinate.schema import SchemaManager

from warmcron.store.database import Database
from warmcron.store.records import Session
from warmcron.store.schema import REVISION
from warmcron.store.states import Source
from warmcron.store.transaction import Tx

ADVANCE = "warmcron.advance"
_WRITE_LOCK = 0x7761726D  # "warm"
# A node that freezes inside a transaction would otherwise hold the write lock for as long as it is frozen.
_TIMEOUTS = "SET idle_in_transaction_session_timeout = '8s'; SET lock_timeout = '15s'"
# A server that vanishes without closing its sockets is otherwise waited for without end.
CONNECTION = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
}
_ASK_AGAIN_SECONDS = 0.5
_JOBS = JobManager(SyncPsycopgConnector())


class Postgres(Database):
    advice = "Check runtime.database_url, and that the server is up."

    def __init__(self, url: str) -> None:
        self._url = url
        self.place = re.sub(r"//.*@", "//", url).partition("?")[0]
        self.engine = sa.create_engine("postgresql+psycopg://", creator=self._connect, hide_parameters=True)

    def _connect(self) -> psycopg.Connection:
        connection = psycopg.connect(self._url, **CONNECTION)  # type: ignore[arg-type]
        connection.execute(_TIMEOUTS)
        connection.commit()
        return connection

    def begin_write(self, connection: sa.Connection) -> None:
        statement = f"SELECT pg_current_xact_id()::text, pg_advisory_xact_lock({_WRITE_LOCK})"
        connection.info["transaction"] = connection.exec_driver_sql(statement).scalar()

    def begin_read(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    def commit(self, tx: Tx) -> None:
        defer_wake_ups(tx, tx.woken.values())
        transaction = tx.connection.info["transaction"]
        try:
            tx.connection.commit()
        except sa.exc.OperationalError:
            # The connection broke, perhaps after the commit. Doing it again would charge an attempt twice.
            if not self._was_committed(transaction):
                raise

    def _was_committed(self, transaction: str) -> bool:
        while True:
            try:
                with self._connect() as connection:
                    (status,) = next(connection.execute("SELECT pg_xact_status(%s::xid8)", [transaction]))
                if status != "in progress":
                    return bool(status == "committed")
            except psycopg.errors.InvalidParameterValue:  # a crash lost even its id
                return False
            except psycopg.OperationalError:
                pass
            time.sleep(_ASK_AGAIN_SECONDS)

    def bring_up_to_date(self) -> None:
        if self.revision() == REVISION:
            return
        from warmcron.store.migrations import upgrade

        with self.engine.begin() as connection:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            self.begin_write(connection)
            upgrade(connection)
            if not sa.inspect(connection).has_table("procrastinate_jobs"):
                _driver(connection).execute(SchemaManager.get_schema())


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
        # Jobs with one lock run in the order they were made, so a timer with it would hold up an answer.
        lock=None if later else session.id,
        queueing_lock=None,
        priority=int(session.started_at is not None or session.parent_id is not None),
    )


def _driver(connection: sa.Connection) -> psycopg.Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, psycopg.Connection)
    return driver
