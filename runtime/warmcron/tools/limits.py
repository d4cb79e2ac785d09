"""The limits on tool calls: how long one may take, and how many may run at once."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import timedelta

import anyio

from warmcron.clock import Clock
from warmcron.errors import WarmcronError


async def within[T](clock: Clock, time: timedelta, work: Callable[[], Awaitable[T]]) -> T:
    """Do the work, or stop it and raise once the time has passed on the wall clock."""
    with clock.move_on_at(clock.now() + time):
        return await work()
    raise WarmcronError(f"It timed out after {time.total_seconds():g} s and was stopped.")


class Slots:
    """A semaphore that no schedule can use up for the others.

    A schedule that holds no slot gets one at once, even past the limit. A slot that comes free goes to
    the waiting schedule that holds fewest.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held: Counter[str] = Counter()
        self._waiting: list[tuple[str, anyio.Event]] = []

    @asynccontextmanager
    async def take(self, schedule_id: str) -> AsyncIterator[None]:
        granted = anyio.Event()
        self._waiting.append((schedule_id, granted))
        self._grant()
        try:
            await granted.wait()
            yield
        finally:
            if granted.is_set():
                self._held -= Counter([schedule_id])
            else:
                self._waiting.remove((schedule_id, granted))
            self._grant()

    def _grant(self) -> None:
        while self._waiting:
            schedule_id, granted = min(self._waiting, key=lambda waiter: self._held[waiter[0]])
            if self._held[schedule_id] and self._held.total() >= self._limit:
                return
            self._waiting.remove((schedule_id, granted))
            self._held[schedule_id] += 1
            granted.set()
