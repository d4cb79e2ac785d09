"""Wall time, passed in so that tests and benchmarks can run on virtual time."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import anyio


def _system_time() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Clock:
    """The wall clock, with sleeps and timeouts that follow it."""

    now: Callable[[], datetime] = _system_time
    # Timers are monotonic, so they notice neither a suspend nor a write by another process.
    # No sleep lasts longer than this before the clock is read again.
    poll_seconds: float = 0.25

    def seconds_until(self, moment: datetime) -> float:
        return (moment - self.now()).total_seconds()

    async def sleep_until(self, moment: datetime) -> None:
        with self.move_on_at(moment):
            await anyio.sleep_forever()

    @contextmanager
    def move_on_at(self, moment: datetime) -> Iterator[anyio.CancelScope]:
        """Cancel the block once the wall clock reaches `moment`, even across a suspend."""
        loop = asyncio.get_running_loop()
        timer: asyncio.Handle

        def check() -> None:
            nonlocal timer
            left = self.seconds_until(moment)
            if left <= 0:
                scope.cancel()
            else:
                timer = loop.call_later(min(left, self.poll_seconds), check)

        with anyio.CancelScope() as scope:
            timer = loop.call_soon(check)
            try:
                yield scope
            finally:
                timer.cancel()
