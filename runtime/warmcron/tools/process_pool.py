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


class _Member(Generic[T]):
    """One pooled worker or connection, held open by a task of its own, since its users come and go."""

    def __init__(self, key: Hashable, clock: Clock) -> None:
        self.key = key
        self.users = 0
        self.last_used = clock.now()
        self.value: T | None = None
        self.failure: Exception | None = None
        self.settled = anyio.Event()
        self._clock = clock
        self._scope = anyio.CancelScope()
        self._stopped = anyio.Event()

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
            self._stopped.set()

    async def _until_idle(self) -> None:
        # The distance counts either way, so that a clock set back does not keep a process alive.
        while self.users or abs(self._clock.now() - self.last_used) < IDLE_TIME:  # noqa: ASYNC110
            await anyio.sleep(self._clock.poll_seconds)

    def usable(self) -> bool:
        return not self._scope.cancel_called and (self.value is None or self.value.usable())

    async def stop(self) -> None:
        self._scope.cancel()
        with anyio.CancelScope(shield=True):
            await self._stopped.wait()


class ProcessPool(Generic[T]):
    """Starts workers or connections on demand, reuses them by key, and stops the idle ones."""

    def __init__(self, tasks: TaskGroup, clock: Clock, *, shared: bool) -> None:
        self._tasks = tasks
        self._clock = clock
        self._shared = shared  # whether one member serves several calls at a time
        self._members: list[_Member[T]] = []

    @asynccontextmanager
    async def lease(
        self, key: Hashable, start: Callable[[], AbstractAsyncContextManager[T]]
    ) -> AsyncIterator[T]:
        """Borrow a member for `key`, started if need be. A member that is unusable afterwards is stopped."""
        member = self._find(key)
        if member is None:
            member = _Member(key, self._clock)
            self._members.append(member)
            self._tasks.start_soon(self._run, member, start)
        member.users += 1
        try:
            await member.settled.wait()
            if member.value is None:
                raise member.failure or WarmcronError("It was stopped while it was starting.")
            yield member.value
        finally:
            member.users -= 1
            member.last_used = self._clock.now()
            abandoned = member.value is None and not member.users
            if abandoned or not member.usable():
                await member.stop()

    async def stop_idle(self, chosen: Callable[[Hashable], bool]) -> None:
        for member in self._members.copy():
            if chosen(member.key) and not member.users:
                await member.stop()

    def _find(self, key: Hashable) -> _Member[T] | None:
        for member in self._members:
            if member.key == key and (self._shared or not member.users) and member.usable():
                return member
        return None

    async def _run(self, member: _Member[T], start: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        try:
            await member.live(start)
        finally:
            self._members.remove(member)
