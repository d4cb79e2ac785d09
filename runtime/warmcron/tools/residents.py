"""Workers and server connections that outlive one call, and stop when they are left idle."""

from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import timedelta
from typing import Generic, Protocol, TypeVar

import anyio
from anyio.abc import TaskGroup

from warmcron.clock import Clock
from warmcron.errors import WarmcronError

# Long enough to span a model's turn, short enough that a daemon between occurrences holds no process.
IDLE_TIME = timedelta(seconds=60)


class Stale(WarmcronError):
    """The other end has restarted and turned a call away without running it, so it is safe to repeat."""


class Reusable(Protocol):
    def usable(self) -> bool: ...


T = TypeVar("T", bound=Reusable)


class _Resident(Generic[T]):
    """Holds a context open in a task of its own, since its users come and go."""

    def __init__(self, key: Hashable, clock: Clock) -> None:
        self.key = key
        self.users = 0
        self.last_used = clock.now()
        self.value: T | None = None
        self.failure: Exception | None = None
        self.settled = anyio.Event()
        self._clock = clock
        self._scope = anyio.CancelScope()
        self._gone = anyio.Event()

    async def live(self, start: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        try:
            with self._scope:
                async with start() as self.value:
                    self.settled.set()
                    await self._until_idle()
                    self._scope.cancel()
        except Exception as error:  # its users report it; it must not take the daemon down
            self.failure = error
        finally:
            self._scope.cancel()
            self.settled.set()
            self._gone.set()

    async def _until_idle(self) -> None:
        # The distance counts either way, so that a clock set back does not keep a process alive.
        while self.users or abs(self._clock.now() - self.last_used) < IDLE_TIME:  # noqa: ASYNC110
            await anyio.sleep(self._clock.glance_seconds)

    def usable(self) -> bool:
        return not self._scope.cancel_called and (self.value is None or self.value.usable())

    async def stop(self) -> None:
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await self._gone.wait()


class Residents(Generic[T]):
    def __init__(self, tasks: TaskGroup, clock: Clock, *, shared: bool) -> None:
        self._tasks = tasks
        self._clock = clock
        self._shared = shared  # whether one resident serves several calls at a time
        self._living: list[_Resident[T]] = []

    @asynccontextmanager
    async def lease(
        self, key: Hashable, start: Callable[[], AbstractAsyncContextManager[T]]
    ) -> AsyncIterator[T]:
        """A resident for `key`, started if need be. One that is unusable afterwards is gone on return."""
        resident = self._find(key)
        if resident is None:
            resident = _Resident(key, self._clock)
            self._living.append(resident)
            self._tasks.start_soon(self._host, resident, start)
        resident.users += 1
        try:
            await resident.settled.wait()
            if resident.value is None:
                raise resident.failure or WarmcronError("It was stopped while it was starting.")
            yield resident.value
        finally:
            resident.users -= 1
            resident.last_used = self._clock.now()
            abandoned = resident.value is None and not resident.users
            if abandoned or not resident.usable():
                await resident.stop()

    async def stop_idle(self, chosen: Callable[[Hashable], bool]) -> None:
        for resident in self._living.copy():
            if chosen(resident.key) and not resident.users:
                await resident.stop()

    def _find(self, key: Hashable) -> _Resident[T] | None:
        for resident in self._living:
            if resident.key == key and (self._shared or not resident.users) and resident.usable():
                return resident
        return None

    async def _host(
        self, resident: _Resident[T], start: Callable[[], AbstractAsyncContextManager[T]]
    ) -> None:
        try:
            await resident.live(start)
        finally:
            self._living.remove(resident)
