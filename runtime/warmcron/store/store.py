"""Runs transactions off the event loop, and commits those that arrive together as one."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import anyio
import sqlalchemy as sa

from warmcron.clock import Clock
from warmcron.errors import UsageError, WarmcronError
from warmcron.store.database import Database, StoreDamaged, StoreUnavailable
from warmcron.store.move import check_whereabouts
from warmcron.store.nodes import Timings
from warmcron.store.records import Event
from warmcron.store.sqlite import Sqlite
from warmcron.store.transaction import Mask, Topic, Tx

T = TypeVar("T")
Work = Callable[[Tx], T]

_RETRY_SECONDS = 1


@dataclass
class _Job:
    work: Work[Any]
    done: bool = False
    result: Any = None
    error: Exception | None = None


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
        self._queue: list[_Job] = []
        self._flush: anyio.Event | None = None
        self._notices: defaultdict[Topic, anyio.Event] = defaultdict(anyio.Event)

    def close(self) -> None:
        self._database.close()

    def query(self, work: Work[T]) -> T:
        """Run `work` in a read transaction, blocking the caller."""
        with self._transaction(writes=False) as tx:
            return work(tx)

    def transact(self, work: Work[T]) -> T:
        """Run `work` in a write transaction, blocking the caller."""
        with self._transaction(writes=True) as tx:
            return work(tx)

    async def read(self, work: Work[T]) -> T:
        """Run `work` in a read transaction on a thread, and try again while the store is unavailable."""
        return await self._with_retries(lambda: anyio.to_thread.run_sync(self.query, work))

    async def write(self, work: Work[T]) -> T:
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

    async def _with_retries(self, attempt: Callable[[], Awaitable[T]]) -> T:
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

    async def _write(self, work: Work[T]) -> Any:
        job = _Job(work)
        self._queue.append(job)
        with anyio.CancelScope(shield=True):
            while not job.done:
                await (self._flush.wait() if self._flush else self._flush_queue())
        if job.error:
            raise job.error
        if self.trouble:
            self.trouble = None
            self.report("info", "store.recovered")
        return job.result

    async def _flush_queue(self) -> None:
        batch, self._queue = self._queue, []
        flush = self._flush = anyio.Event()
        try:
            for tx in await anyio.to_thread.run_sync(self._commit, batch):
                for event in tx.events:
                    self.announce(event)
                for topic in tx.topics:
                    self.notify(topic)
        finally:
            for job in batch:
                job.done = True
            self._flush = None
            flush.set()

    def _commit(self, batch: Sequence[_Job]) -> list[Tx]:
        try:
            with self._transaction(writes=True) as tx:
                for job in batch:
                    job.result = job.work(tx)
        except Exception as error:
            if len(batch) > 1 and not isinstance(error, StoreUnavailable):
                # One job's mistake must not undo the others.
                return [tx for job in batch for tx in self._commit([job])]
            for job in batch:
                job.error = error
            return []
        return [tx]

    @contextmanager
    def _transaction(self, *, writes: bool) -> Iterator[Tx]:
        database = self._database
        try:
            with database.engine.connect() as connection:
                (database.begin_write if writes else database.begin_read)(connection)
                tx = Tx(connection, self.clock.now(), self.mask, self.in_daemon)
                yield tx
                if writes:
                    tx.add_all(tx.events)
                    database.commit(tx)
                else:
                    connection.commit()  # psycopg forgets its prepared statements on a rollback
        except (sa.exc.IntegrityError, sa.exc.ProgrammingError, sa.exc.DataError):
            raise  # our own mistake, which no retry mends
        except (sa.exc.DatabaseError, sa.exc.TimeoutError) as error:
            raise database.unavailable(error) from error


def _open(state_dir: Path, url: str | None, moving: bool, timings: Timings) -> Database:
    database = _postgres(url, timings) if url else Sqlite(state_dir)
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not moving:
            check_whereabouts(state_dir, on_postgres=bool(url))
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
        raise UsageError("runtime.database_url needs an extra: pip install 'warmcron[postgres]'") from error
    return Postgres(url, timings)
