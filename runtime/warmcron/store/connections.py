"""Connections to PostgreSQL: their options, and the giving up of one that has stopped answering.

TCP notices a machine that is gone. It does not notice a proxy that takes a statement and passes nothing on.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg.pq.abc import PGconn
from psycopg_pool import AsyncConnectionPool

from warmcron.errors import UsageError
from warmcron.store.nodes import Timings

_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "tcp_user_timeout": 30_000,
    # A session that began read-only stays so, and would be pooled for ever.
    "target_session_attrs": "read-write",
}
_AT_WORK = """
    SELECT 1 FROM pg_stat_activity
    WHERE pid = %s AND state <> ALL ('{idle, idle in transaction, idle in transaction (aborted)}')
    AND wait_event_type IS DISTINCT FROM 'Client'
"""


def connection_options(url: str) -> dict[str, Any]:
    """libpq's own complaints are not passed on, since they quote a password that it has misread."""
    with suppress(psycopg.ProgrammingError, UnicodeError):
        given = {key: str(value) for key, value in conninfo_to_dict(url).items()}
        ports_are_numbers = not given.get("port", "").strip("0123456789,")
        if ports_are_numbers and "@" not in given.get("host", "") + given.get("dbname", ""):
            return {**_DEFAULTS, **given, "client_encoding": "UTF8"}
    raise UsageError(
        'runtime.database_url is malformed. Write it as "postgresql://user:password@host:5432/warmcron", '
        "with any @, / or % in the password as %40, %2F or %25."
    )


class WatchedConnection(psycopg.Connection[Any]):
    silence = Timings().connection_silence
    is_at_work: Callable[[], bool] | None = None  # lets a statement take longer

    def wait[T](self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return super().wait(_watched(gen, self.pgconn, self.silence, self.is_at_work), *args, **kwargs)


class WatchedAsyncConnection(psycopg.AsyncConnection[Any]):
    """For the job queue, none of whose statements takes long."""

    silence = Timings().connection_silence

    async def wait[T](self, gen: PQGen[T], *args: Any, **kwargs: Any) -> T:
        return await super().wait(_watched(gen, self.pgconn, self.silence, None), *args, **kwargs)


Pool = AsyncConnectionPool[WatchedAsyncConnection]


def queue_pool(url: str, timings: Timings) -> Pool:
    """The job queue's connections. Procrastinate's own pool would back off for minutes after an outage."""

    async def configure(connection: WatchedAsyncConnection) -> None:
        connection.silence = timings.connection_silence
        await connection.set_autocommit(True)  # so that a frozen node holds no lock on a job

    return AsyncConnectionPool(
        connection_class=WatchedAsyncConnection,
        kwargs=connection_options(url),
        configure=configure,
        min_size=2,
        max_size=4,
        timeout=timings.heartbeat.total_seconds(),
        reconnect_timeout=timings.heartbeat.total_seconds() / 2,
        open=False,
    )


def is_at_work(options: dict[str, Any], pid: int) -> bool:
    """Asks the server, on a new connection, whether that process of its is busy with a statement."""
    with suppress(psycopg.OperationalError), WatchedConnection.connect(**options, autocommit=True) as other:
        return other.execute(_AT_WORK, [pid]).fetchone() is not None
    return False


def _watched[T](
    exchange: PQGen[T], link: PGconn, silence: timedelta, may_go_on: Callable[[], bool] | None
) -> PQGen[T]:
    """psycopg resumes this several times a second, with what the socket is ready for, if anything."""
    try:
        wanted, heard_at, is_hung = next(exchange), time.monotonic(), False
        while True:
            ready = yield wanted
            if ready or link.transaction_status != TransactionStatus.ACTIVE:  # a listener awaits no answer
                heard_at, is_hung = time.monotonic(), False
            elif is_hung:  # after one more look, since the answer may have come while the server was asked
                link.finish()
                raise psycopg.OperationalError("the connection has stopped answering")
            elif time.monotonic() - heard_at > silence.total_seconds():
                is_hung, heard_at = not (may_go_on and may_go_on()), time.monotonic()
            wanted = exchange.send(ready)
    except StopIteration as end:
        result: T = end.value
        return result
