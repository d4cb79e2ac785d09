"""The journal in PostgreSQL, with each wake-up committed as a Procrastinate job beside its cause."""

import time
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg
import sqlalchemy as sa
from procrastinate.schema import SchemaManager

from warmcron.errors import UsageError
from warmcron.store.connections import WatchedConnection, connection_options, is_at_work
from warmcron.store.database import Database
from warmcron.store.jobs import defer_wake_ups
from warmcron.store.nodes import Timings
from warmcron.store.records import new_id
from warmcron.store.schema import REVISION
from warmcron.store.transaction import Tx

_WRITE_LOCK = 0x7761726D  # "warm"
_LOCK_TRIES = 5
_ASK_AGAIN_SECONDS = 0.5

# At a stricter isolation level, a writer would read the journal as it was before it got the lock.
# A commit that did not wait for the disk would let a crash undo an intent that was then carried out.
_SETTINGS = """
    SELECT pg_backend_pid(),
        set_config('lock_timeout', %s, false),
        set_config('default_transaction_isolation', 'read committed', false),
        set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false)
"""
# A node that freezes inside a transaction would hold the write lock for as long as it is frozen.
# The server's own idle timeout misses one that stops in the middle of a batch or a result.
_EVICT = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND objid = {_WRITE_LOCK} AND granted AND datname = current_database()
    AND wait_event_type = 'Client' AND state_change < now() - %s
"""

# Each connection notes its newest write, which tells afterwards whether that was committed.
# pg_xact_status cannot: after a crash, the server gives a lost transaction's id to another.
_RECEIPTS = "CREATE TABLE receipts (writer text PRIMARY KEY, serial bigint NOT NULL, at timestamptz NOT NULL)"
_LOCK_AND_SIGN = f"""
    INSERT INTO receipts SELECT %s, 1, now() FROM pg_advisory_xact_lock({_WRITE_LOCK})
    ON CONFLICT (writer) DO UPDATE SET serial = receipts.serial + 1, at = now() RETURNING writer, serial
"""
_FORGET_RECEIPTS = "DELETE FROM receipts WHERE at < now() - interval '30 days'"


class Postgres(Database):
    advice = "Check runtime.database_url, and that the server is up."

    def __init__(self, url: str, timings: Timings) -> None:
        self._timings = timings
        self._options = connection_options(url)
        host, port, name = (self._options.get(key, "") for key in ("host", "port", "dbname"))
        self.place = f"postgresql://{host}{port and ':'}{port}/{name}"
        self.engine = sa.create_engine("postgresql+psycopg://", creator=self._connect, hide_parameters=True)

    def _connect(self) -> psycopg.Connection:
        connection = WatchedConnection.connect(**self._options)
        if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
            connection.close()
            raise UsageError(f"{self.place} is in {encoding}. Create the database with ENCODING 'UTF8'.")
        connection.silence = self._timings.connection_silence
        pid = connection.execute(_SETTINGS, [f"{self._timings.lock_timeout.total_seconds()}s"]).fetchall()[0][
            0
        ]
        connection.commit()
        connection.is_at_work = partial(is_at_work, self._options, pid)
        return connection

    def begin_write(self, connection: sa.Connection) -> None:
        is_first = "receipt" not in connection.info
        writer = new_id() if is_first else connection.info["receipt"][0]
        connection.info["receipt"] = tuple(self._locking(connection, _LOCK_AND_SIGN, writer))
        if is_first:
            connection.exec_driver_sql(_FORGET_RECEIPTS)

    def begin_read(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")

    def commit(self, tx: Tx) -> None:
        defer_wake_ups(tx, tx.woken.values())
        receipt = tx.connection.info["receipt"]
        try:
            tx.connection.commit()
        except sa.exc.OperationalError:
            # The connection broke, perhaps after the commit. Doing it again would charge an attempt twice.
            if not self._was_committed(receipt):
                raise

    def _was_committed(self, receipt: tuple[str, int]) -> bool:
        signed = "SELECT count(*) FROM receipts WHERE writer = %s AND serial = %s"
        while True:
            with suppress(sa.exc.OperationalError, sa.exc.TimeoutError), self.engine.connect() as connection:
                self._lock(connection)  # so that the transaction in doubt has ended, one way or the other
                return bool(connection.exec_driver_sql(signed, receipt).scalar())
            time.sleep(_ASK_AGAIN_SECONDS)

    def bring_up_to_date(self) -> None:
        if self.revision() == REVISION:
            return
        from warmcron.store.migrations import upgrade

        with self.engine.connect() as connection:
            self._lock(connection)
            upgrade(connection)
            if not sa.inspect(connection).has_table("receipts"):
                connection.exec_driver_sql(_RECEIPTS)
                connection.exec_driver_sql(SchemaManager.get_schema().replace("%", "%%"))
            connection.commit()

    def _lock(self, connection: sa.Connection) -> None:
        self._locking(connection, "SELECT pg_advisory_xact_lock(%s)", _WRITE_LOCK)

    def _locking(self, connection: sa.Connection, statement: str, *parameters: object) -> sa.Row[Any]:
        """Begin with a statement that waits for the write lock, and take that from a holder gone silent."""
        for _ in range(_LOCK_TRIES - 1):
            try:
                return connection.exec_driver_sql(statement, parameters).one()
            except sa.exc.OperationalError as error:
                if not isinstance(error.orig, psycopg.errors.LockNotAvailable):
                    raise
            connection.rollback()
            connection.exec_driver_sql(_EVICT, (self._timings.eviction_age,))
        return connection.exec_driver_sql(statement, parameters).one()
