"""The time limit on a tool's work."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TypeVar

from warmcron.clock import Clock
from warmcron.errors import WarmcronError

T = TypeVar("T")


async def within(clock: Clock, time: timedelta, work: Callable[[], Awaitable[T]]) -> T:
    """Do the work, or stop it and raise once the time has passed on the wall clock."""
    with clock.move_on_at(clock.now() + time):
        return await work()
    raise WarmcronError(f"It timed out after {time.total_seconds():g} s and was stopped.")
