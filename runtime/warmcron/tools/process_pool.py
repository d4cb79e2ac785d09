"""Workers and server connections that outlive one call, and stop when they are left idle."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Protocol

import anyio
from anyio.abc import TaskGroup

from warmcron.clock import Clock
from warmcron.errors import WarmcronError

# Long enough to span a model's turn, short enough that a daemon between occurrences holds no process.
IDLE_TIME = timedelta(seconds=60)


class Reusable(Protocol):
    def usable(self) -> bool: ...


@dataclass(eq=False)
class _Member[K, T: Reusable]:
    """One pooled worker or connection."""

    key: K
    last_used: datetime
    users: int = 0
    value: T | None = None
    failure: Exception | None = None
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    settled: anyio.Event = field(default_factory=anyio.Event)  # it has started, or has failed to
    stopped: anyio.Event = field(default_factory=anyio.Event)

    def usable(self) -> bool:
        return not self.scope.cancel_called and (self.value is None or self.value.usable())

    async def stop(self) -> None:
        self.scope.cancel()
        with anyio.CancelScope(shield=True):
            await self.stopped.wait()


class ProcessPool[K, T: Reusable]:
    """Starts workers or connections on demand, and stops the idle ones.

    A member is started from its key alone, which holds its `ProcessSpec`, and serves only an equal key.
    """

    def __init__(
        self,
        start: Callable[[K], AbstractAsyncContextManager[T]],
        tasks: TaskGroup,
        clock: Clock,
        *,
        shared: bool,
    ) -> None:
        self._start = start
        self._tasks = tasks
        self._clock = clock
        self._shared = shared  # whether one member serves several calls at a time
        self._members: list[_Member[K, T]] = []

    @asynccontextmanager
    async def lease(self, key: K) -> AsyncIterator[T]:
        """Borrow a member for `key`, started if need be. A member that is unusable afterwards is stopped."""
        free = (each for each in self._members if self._shared or not each.users)
        member = next((each for each in free if each.key == key and each.usable()), None)
        if member is None:
            member = _Member(key, self._clock.now())
            self._members.append(member)
            self._tasks.start_soon(self._hold, member)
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

    async def stop_idle(self, chosen: Callable[[K], bool]) -> None:
        for member in self._members.copy():
            if chosen(member.key) and not member.users:
                await member.stop()

    async def _hold(self, member: _Member[K, T]) -> None:
        """Keep a member open until it is idle or stopped. Its users come and go, so this is a task."""
        try:
            with member.scope:
                async with self._start(member.key) as member.value:
                    member.settled.set()
                    # The distance counts either way, so that a clock set back does not keep a process alive.
                    while member.users or abs(self._clock.now() - member.last_used) < IDLE_TIME:  # noqa: ASYNC110
                        await anyio.sleep(self._clock.poll_seconds)
                    member.scope.cancel()
        except Exception as error:  # its users report it; it must not take the daemon down
            member.failure = error
        finally:
            self._members.remove(member)
            member.scope.cancel()
            member.settled.set()
            member.stopped.set()
