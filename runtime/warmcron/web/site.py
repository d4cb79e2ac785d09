"""What every request works with: the daemon, and its journal with a limit on each wait."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

import anyio
from anyio.abc import TaskGroup

from warmcron.config.loader import Config
from warmcron.daemon.service import Daemon
from warmcron.errors import WarmcronError
from warmcron.runs.definition import Catalog
from warmcron.store.store import Store, Work
from warmcron.store.transaction import Tx
from warmcron.web.access import Access
from warmcron.web.tally import Tally

# The store itself tries for ever. A visitor is told instead.
READ_SECONDS = 10
WRITE_SECONDS = 4
_READERS = 2  # leaves the rest of the store's connections to the runs


class Unavailable(WarmcronError):
    """The journal did not answer in time."""


@dataclass(frozen=True)
class Site:
    """The daemon as a request handler sees it, with a time limit on each read and write."""

    daemon: Daemon
    access: Access
    tally: Tally
    tasks: TaskGroup
    simulated: bool
    _readers: anyio.Semaphore = field(default_factory=lambda: anyio.Semaphore(_READERS))

    @property
    def store(self) -> Store:
        return self.daemon.services.store

    @property
    def catalog(self) -> Catalog:
        return self.daemon.services.catalog

    @property
    def config(self) -> Config:
        return self.catalog.config

    async def read[T](self, work: Work[T]) -> T:
        async def in_turn() -> T:
            async with self._readers:
                return await self.store.read(work)

        try:
            return await self._within(READ_SECONDS, in_turn)
        except TimeoutError:
            raise Unavailable("The journal does not answer. The daemon's log says why.") from None

    async def write[T](self, work: Work[T]) -> T:
        """Commit `work`, or raise Unavailable when time is up. Work that has not begun by then never does."""
        begun = given_up = False

        def unless_given_up(tx: Tx) -> T:
            nonlocal begun
            begun = True
            if given_up:
                raise TimeoutError
            return work(tx)

        try:
            return await self._within(WRITE_SECONDS, lambda: self.store.write(unless_given_up))
        except TimeoutError:
            given_up = True
            outcome = (
                "Check whether it took effect before you try again." if begun else "Nothing was changed."
            )
            raise Unavailable(f"The journal cannot be written now. {outcome}") from None

    async def _within[T](self, seconds: float, attempt: Callable[[], Awaitable[T]]) -> T:
        """Wait up to `seconds` for an attempt, and then raise TimeoutError.

        A transaction cannot be interrupted, so it runs in a task that the visitor need not wait for.
        """
        outcome: Future[T] = Future()
        done = anyio.Event()

        async def run() -> None:
            with anyio.move_on_after(seconds):
                try:
                    outcome.set_result(await attempt())
                except Exception as error:
                    outcome.set_exception(error)
                done.set()

        self.tasks.start_soon(run)
        with anyio.move_on_after(seconds):
            await done.wait()
        return outcome.result(timeout=0)
