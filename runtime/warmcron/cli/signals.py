"""SIGINT and SIGTERM: the first asks for an orderly end, and the second leaves at once."""

import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import anyio

from warmcron.errors import WarmcronError


@asynccontextmanager
async def stop_on_signal() -> AsyncIterator[anyio.Event]:
    """Yield an event that the first signal sets. A second signal exits the process."""
    stop = anyio.Event()

    async def listen(received: AsyncIterator[signal.Signals]) -> None:
        async for _ in received:
            if stop.is_set():
                os._exit(1)  # as safe as a crash, which the journal is made for
            stop.set()

    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as received:
        async with anyio.create_task_group() as group:
            group.start_soon(listen, received)
            yield stop
            group.cancel_scope.cancel()


async def until_signalled[T](work: Callable[[], Awaitable[T]], message: str) -> T:
    """Run `work`. A signal cancels it, and raises a WarmcronError with `message`."""
    done: list[T] = []
    async with stop_on_signal() as stop, anyio.create_task_group() as group:

        async def do() -> None:
            done.append(await work())
            group.cancel_scope.cancel()

        group.start_soon(do)
        await stop.wait()
        group.cancel_scope.cancel()
    if not done:
        raise WarmcronError(message)
    return done[0]
