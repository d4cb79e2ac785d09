"""Runs transactions off the event loop, again after a conflict, and on SQLite several to a commit."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import anyio
import sqlalchemy as sa

from warmcron.clock import Clock
from warmcron.errors import UsageError, WarmcronError
from warmcron.store.database import Conflict, Database, StoreDamaged, StoreUnavailable
from warmcron.store.move import check_location
from warmcron.store.nodes import Timings
from warmcron.store.records import Event
from warmcron.store.sqlite import Sqlite
from warmcron.store.transaction import Mask, Topic, Tx

type Work[T] = Callable[[Tx], T]

_RETRY_SECONDS = 1
_MOST_CONFLICTS = 8  # in a row, before the operator hears that a write is held up
_WRITERS = 8  # on a shared database, so that one waits for the network while another computes


@dataclass
class _Unit:
    work: Work[Any]
    locks: set[str] = field(default_factory=set)  # that its earlier runs turned out to need
    conflicts: int = 0
    done: bool = False
    committed: Tx | None = None
    result: Any = None
    error: Exception | None = None

    def outcome(self) -> Any:
        if self.error:
            raise self.error
        return self.result


class Store:
    """Runs units of work as transactions on the journal.

    A unit of work may run more than once, so it must change nothing but the database.
    """

    def __init__(
        self,
        state_dir: Path,
        clock: Clock | None = None,
        url: str | None = None,
        *,
        moving: bool = False,
        timings: Timings | None = None,
    ) -> None:
        self.state_dir = state_dir
        self.url = url  # of PostgreSQL; without one the journal is a file in the state folder
        self.clock = clock or Clock()
        self.timings = timings or Timings()
        self.mask: Mask = str
        self.announce: Callable[[Event], None] = lambda event: None
        self.in_daemon = False
        self.trouble: str | None = None  # why the last write failed, until one succeeds
        self._database = _open(state_dir, url, moving, self.timings)
        self._queue: list[_Unit] = []
        self._flush: anyio.Event | None = None
        self._writers = anyio.CapacityLimiter(_WRITERS)
        self._notices: defaultdict[Topic, anyio.Event] = defaultdict(anyio.Event)

    def close(self) -> None:
        self._database.close()

    def query[T](self, work: Work[T]) -> T:
        """Run `work` in a read transaction, blocking the caller."""
        try:
            with self._connected() as connection:
                self._database.begin_read(connection)
                return work(Tx(self._database, connection, self.clock.now(), self.mask, writes=False))
        except Conflict as error:  # a table is locked, as by a migration
            raise self._database.unavailable(error) from error

    def transact[T](self, work: Work[T]) -> T:
        """Run `work` in a write transaction, blocking the caller."""
        self._commit([unit := _Unit(work)])
        result: T = unit.outcome()
        return result

    async def read[T](self, work: Work[T]) -> T:
        """Run `work` in a read transaction on a thread, and try again while the store is unavailable."""
        return await self._with_retries(lambda: anyio.to_thread.run_sync(self.query, work))

    async def write[T](self, work: Work[T]) -> T:
        """Commit `work`. A cancelled caller still learns the result of a commit that has begun."""
        result: T = await self._with_retries(lambda: self._write(work))
        return result

    async def wait_for(self, topic: Topic, until: datetime | None, polls: int = 1) -> bool:
        """Sleep until a commit notifies `topic` or the time comes. False means only that a poll is due."""
        seconds = self.clock.poll_seconds * polls
        with anyio.move_on_after(seconds if until is None else min(seconds, self.clock.seconds_until(until))):
            await self._notices[topic].wait()
            self._notices.pop(topic, None)
            return True
        return until is not None and until <= self.clock.now()

    def version(self) -> object:
        """A value that differs after any commit, by any process. Asking costs far less than a read."""
        return self._database.version()

    def notify(self, topic: Topic) -> None:
        """Wake this process's tasks that wait for `topic`."""
        self._notices[topic].set()

    def report(self, level: str, event: str, **fields: str) -> None:
        """Announce an event to this process's log alone, since the journal may be what is wrong."""
        masked = {name: self.mask(text) for name, text in fields.items()}
        self.announce(Event(timestamp=self.clock.now(), level=level, event=event, fields=masked))

    async def _with_retries[T](self, attempt: Callable[[], Awaitable[T]]) -> T:
        # Giving up could lose a reply that is already paid for, so this outlasts a full disk or a lock.
        while True:
            try:
                return await attempt()
            except StoreDamaged:
                raise
            except StoreUnavailable as error:
                if self.trouble is None:
                    self.report("error", "store.unavailable", error=str(error))
                self.trouble = str(error)
            await anyio.sleep(_RETRY_SECONDS)

    async def _write[T](self, work: Work[T]) -> Any:
        unit = _Unit(work)
        with anyio.CancelScope(shield=True):
            if self._database.is_shared:
                await self._commit_in_thread([unit])
            else:
                await self._commit_with_others(unit)
        if self.trouble and unit.committed:
            self.trouble = None
            self.report("info", "store.recovered")
        return unit.outcome()

    async def _commit_with_others(self, unit: _Unit) -> None:
        """Commit the units that arrive during one commit together in the next, to share its sync."""
        self._queue.append(unit)
        while not unit.done:
            if self._flush:
                await self._flush.wait()
                continue
            batch, self._queue = self._queue, []
            flush = self._flush = anyio.Event()
            try:
                await self._commit_in_thread(batch)
            finally:
                for each in batch:
                    each.done = True
                self._flush = None
                flush.set()

    async def _commit_in_thread(self, batch: Sequence[_Unit]) -> None:
        await anyio.to_thread.run_sync(self._commit, batch, limiter=self._writers)
        for tx in (unit.committed for unit in batch if unit.committed):
            for event in tx.events:
                self.announce(event)
            for topic in tx.topics:
                self.notify(topic)

    def _commit(self, batch: Sequence[_Unit]) -> None:
        """Run units in one transaction. One that fails is run alone, so that it cannot undo the others."""
        parts = [batch]
        while parts:
            units, finished = parts.pop(), list[Tx]()
            try:
                with self._connected() as connection:
                    self._database.begin_write(connection)
                    finished.extend(self._run(unit, connection) for unit in units)
            except Exception as error:
                at = min(len(finished), len(units) - 1)
                if len(units) > 1 and not isinstance(error, StoreUnavailable):
                    parts += filter(None, (units[at + 1 :], units[at : at + 1], units[:at]))
                elif self._may_run_again(units[0], error):
                    parts.append(units)
                else:
                    for unit in units:
                        unit.error = (
                            self._database.unavailable(error) if isinstance(error, Conflict) else error
                        )
            else:
                for unit, tx in zip(units, finished, strict=True):
                    unit.committed = tx

    def _run(self, unit: _Unit, connection: sa.Connection) -> Tx:
        tx = Tx(
            self._database,
            connection,
            self.clock.now(),
            self.mask,
            writes=True,
            in_daemon=self.in_daemon,
            is_retry=unit.conflicts > 0,
        )
        try:
            tx.lock(*unit.locks)
            unit.result = unit.work(tx)
            tx.finish()
        finally:
            unit.locks |= tx.changes.locks
        return tx

    def _may_run_again(self, unit: _Unit, error: Exception) -> bool:
        # A key that is taken is a conflict too, unless it is still in the way of work that has seen it.
        unit.conflicts += 1
        return isinstance(error, Conflict | sa.exc.IntegrityError) and unit.conflicts < _MOST_CONFLICTS

    @contextmanager
    def _connected(self) -> Iterator[sa.Connection]:
        """Lend a connection, commit after the block, and turn the driver's errors into the store's."""
        try:
            with self._database.engine.connect() as connection:
                yield connection
                connection.commit()  # a read too, since psycopg forgets its prepared statements on a rollback
        except (sa.exc.DatabaseError, sa.exc.TimeoutError) as error:
            if self._database.is_conflict(error):
                raise Conflict(getattr(error, "orig", error)) from error
            if isinstance(error, sa.exc.IntegrityError | sa.exc.ProgrammingError | sa.exc.DataError):
                raise  # our own mistake, which no wait mends
            raise self._database.unavailable(error) from error


def _open(state_dir: Path, url: str | None, moving: bool, timings: Timings) -> Database:
    database = _postgres(url, timings) if url else Sqlite(state_dir)
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not moving:
            check_location(state_dir, on_postgres=bool(url))
        database.bring_up_to_date()
    except OSError as error:
        raise WarmcronError(f"The state folder {state_dir} cannot be used: {error.strerror}.") from error
    except sa.exc.DBAPIError as error:
        raise database.unavailable(error) from error
    return database


def _postgres(url: str, timings: Timings) -> Database:
    try:
        from warmcron.store.postgres import Postgres
    except ImportError as error:
        raise UsageError(
            "runtime.database_url needs an extra. In warmcron's checkout, run: pip install '.[postgres]'"
        ) from error
    return Postgres(url, timings)
