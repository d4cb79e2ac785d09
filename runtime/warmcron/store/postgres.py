"""The journal in PostgreSQL, where writers work side by side and each commit is one round trip."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial
from typing import Any
from zlib import crc32

import psycopg
import sqlalchemy as sa
from procrastinate.schema import SchemaManager
from psycopg import errors
from psycopg.pq import TransactionStatus
from sqlalchemy.dialects.postgresql import ARRAY, insert

from warmcron.errors import UsageError
from warmcron.store.connections import WatchedConnection, connection_options, is_at_work
from warmcron.store.database import Database
from warmcron.store.jobs import defer_wake_ups
from warmcron.store.nodes import Timings
from warmcron.store.records import Session
from warmcron.store.schema import REVISION, accounts, blobs
from warmcron.store.statements import Verb, Write, Writes, statement_for
lazy from warmcron.store.migrations import upgrade

_CONNECTIONS = 15
_ASK_AGAIN_SECONDS = 0.5

# Named locks are advisory ones. The server has room for only so many, so names share these by their hash.
_STRIPES = 1024
_BLOBS_LOCK, _SCHEMA_LOCK = _STRIPES, _STRIPES + 1
_LOCK = "SELECT pg_advisory_xact_lock(key) FROM unnest(%s::bigint[]) key"
_CONFLICTS = (errors.SerializationFailure, errors.DeadlockDetected, errors.LockNotAvailable)

# A commit that did not wait for the disk would let a crash undo an intent that was then carried out.
_SETTINGS = """
    SELECT pid, pid || ' ' || extract(epoch FROM backend_start),
        set_config('lock_timeout', %s, false),
        set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)
    FROM pg_stat_activity WHERE pid = pg_backend_pid()
"""
# A node that freezes inside a transaction would hold its locks for as long as it is frozen.
# The server's own idle timeout misses one that stops in the middle of a statement or a result.
_EVICT = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = current_setting('application_name')
    AND wait_event_type = 'Client' AND state_change < now() - %s
    AND (backend_xid IS NOT NULL OR pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory'))
"""

# Each connection notes its newest write, which tells afterwards whether that was committed.
# pg_xact_status cannot: after a crash, the server gives a lost transaction's id to another.
_RECEIPTS = "CREATE TABLE receipts (writer text PRIMARY KEY, serial bigint NOT NULL, at timestamptz NOT NULL)"
_SIGN = sa.text(
    "INSERT INTO receipts VALUES (:writer, :serial, now()) "
    "ON CONFLICT (writer) DO UPDATE SET serial = excluded.serial, at = excluded.at"
)
_FORGET_RECEIPTS = "DELETE FROM receipts WHERE at < now() - interval '30 days'"
_END_WRITER = """
    SELECT CASE WHEN wait_event_type = 'Client' THEN pg_terminate_backend(pid) END FROM pg_stat_activity
    WHERE pid || ' ' || extract(epoch FROM backend_start) = %(writer)s
"""
_IS_SIGNED = "SELECT count(*) FROM receipts WHERE writer = %(writer)s AND serial = %(serial)s"


@dataclass
class _Receipt:
    writer: str  # the server's process for one connection
    serial: int = 0


class _Connection(WatchedConnection):
    receipt: _Receipt


class Postgres(Database):
    is_shared = True
    advice = "Check runtime.database_url, and that the server is up."

    def __init__(self, url: str, timings: Timings) -> None:
        self._timings = timings
        self._options = {"fallback_application_name": "warmcron", **connection_options(url)}
        host, port, name = (self._options.get(key, "") for key in ("host", "port", "dbname"))
        self.place = f"postgresql://{host}{port and ':'}{port}/{name}"
        self.engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            hide_parameters=True,
            pool_size=_CONNECTIONS,
            max_overflow=0,
            pool_use_lifo=True,
        )

    def _connect(self) -> psycopg.Connection:
        connection = _Connection.connect(**self._options, autocommit=True)
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            connection.close()
            raise UsageError(f"{self.place} is in {encoding}. Create the database with ENCODING 'UTF8'.")
        connection.silence = self._timings.connection_silence
        lock_timeout = f"{self._timings.lock_timeout.total_seconds()}s"
        ((pid, writer, *_),) = connection.execute(_SETTINGS, [lock_timeout])
        connection.autocommit = False
        connection.is_at_work, connection.receipt = partial(is_at_work, self._options, pid), _Receipt(writer)
        return connection

    def begin_write(self, connection: sa.Connection) -> None:
        # At a stricter level, a writer would read the journal as it was before it got its locks.
        driver = _driver(connection)
        driver.isolation_level, driver.read_only = psycopg.IsolationLevel.READ_COMMITTED, None

    def begin_read(self, connection: sa.Connection) -> None:
        driver = _driver(connection)
        driver.isolation_level, driver.read_only = psycopg.IsolationLevel.REPEATABLE_READ, True

    def lock(self, connection: sa.Connection, names: Collection[str]) -> None:
        connection.exec_driver_sql(_LOCK, (sorted({crc32(name.encode()) % _STRIPES for name in names}),))

    def lock_blobs(self, connection: sa.Connection, *, shared: bool) -> None:
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock{'_shared' * shared}({_BLOBS_LOCK})")

    def write(self, connection: sa.Connection, writes: Writes, receipt: _Receipt | None = None) -> None:
        """Make all the writes in one statement. A write of several rows takes each column as an array."""
        if any(write.table is blobs and write.verb is Verb.INSERT for write in writes):
            self.lock_blobs(connection, shared=True)
        # Every transaction goes through the tables in one order, and ends on the rows that all of them share.
        ordered = sorted(writes, key=lambda write: (write.table is accounts, write.table.name))
        parameters = {
            f"w{at}_{name}": list(values) if len(values) > 1 else values[0]
            for at, write in enumerate(ordered)
            for name, values in zip(write.columns, zip(*writes[write], strict=True), strict=True)
        }
        statement = _as_one(tuple((write, len(writes[write]) > 1) for write in ordered), bool(receipt))
        connection.execute(statement, parameters | (vars(receipt) if receipt else {}))

    def finish(
        self, connection: sa.Connection, writes: Writes, woken: Collection[Session], now: datetime
    ) -> None:
        """Send the writes and the commit together, so that no shared row stays locked while a node thinks."""
        driver = _driver(connection)
        defer_wake_ups(connection, woken, now)
        # An exchange before the commit finds a connection that is already broken, which leaves no doubt.
        if not driver.receipt.serial or driver.info.transaction_status is TransactionStatus.IDLE:
            connection.exec_driver_sql(_FORGET_RECEIPTS)
        driver.receipt.serial += 1
        try:
            with driver.pipeline():
                self.write(connection, writes, driver.receipt)
                driver.execute("COMMIT")
        except (psycopg.Error, sa.exc.DBAPIError) as error:
            # If the connection broke after the commit, doing the work again would charge an attempt twice.
            if driver.closed:
                connection.invalidate()
                if self._was_committed(driver.receipt):
                    connection.rollback()
                    return
            raise sa.exc.DBAPIError.instance(
                None, None, getattr(error, "orig", error), psycopg.Error
            ) from error

    def _was_committed(self, receipt: _Receipt) -> bool:
        """Wait until the server's process for a broken connection has gone, and look for its receipt."""
        while True:
            with suppress(sa.exc.OperationalError, sa.exc.TimeoutError), self.engine.connect() as connection:
                self.begin_write(connection)
                if not connection.exec_driver_sql(_END_WRITER, vars(receipt)).all():
                    return bool(connection.exec_driver_sql(_IS_SIGNED, vars(receipt)).scalar())
            time.sleep(_ASK_AGAIN_SECONDS)

    def is_conflict(self, error: BaseException) -> bool:
        """A wait for a lock that timed out is one too, and ends the sessions of holders that are frozen."""
        cause = getattr(error, "orig", None)
        if isinstance(cause, errors.LockNotAvailable):
            with suppress(sa.exc.DBAPIError, sa.exc.TimeoutError), self.engine.connect() as connection:
                connection.exec_driver_sql(_EVICT, (self._timings.eviction_age,))
        is_over_a_cap = isinstance(cause, errors.CheckViolation) and cause.diag.table_name == accounts.name
        return is_over_a_cap or isinstance(cause, _CONFLICTS)

    def bring_up_to_date(self) -> None:
        if self.revision() == REVISION:
            return
        with self.engine.connect() as connection:
            self.begin_write(connection)
            connection.exec_driver_sql("SET LOCAL lock_timeout = 0")  # a large journal takes its time
            connection.exec_driver_sql(_LOCK, ([_SCHEMA_LOCK],))
            upgrade(connection)
            if not sa.inspect(connection).has_table("receipts"):
                connection.exec_driver_sql(_RECEIPTS)
                connection.exec_driver_sql(SchemaManager.get_schema().replace("%", "%%"))
            connection.commit()


@lru_cache(maxsize=500)
def _as_one(writes: tuple[tuple[Write, bool], ...], signed: bool) -> sa.Executable:
    """Join writes, each of one row or of several, into a statement that fails if a conditional one misses."""
    counts: list[sa.ColumnElement[Any]] = []
    for at, (write, several) in enumerate(writes):
        table, values = write.table, dict[str, sa.ColumnElement[Any]]()
        for name in write.columns:
            kind = table.c[name].type
            values[name] = sa.bindparam(f"w{at}_{name}", type_=ARRAY(kind, dimensions=1) if several else kind)
        expected = sa.func.cardinality(values[write.columns[0]]) if several else 1
        if several:
            values = dict(sa.func.unnest(*values.values()).table_valued(*values).render_derived().c.items())
        done = statement_for(write, values, insert).returning(table.c.id).cte()
        count = sa.select(sa.func.count()).select_from(done).scalar_subquery()
        counts.append(sa.func.conflict_unless(count == expected) if write.is_conditional else count)
    statement = sa.select(*counts)
    return statement.add_cte(_SIGN.columns().cte("signed")) if signed else statement


def _driver(connection: sa.Connection) -> _Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, _Connection)
    return driver
