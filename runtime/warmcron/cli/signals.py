"""SIGINT and SIGTERM: the first asks for an orderly end, and the second leaves at once."""

import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio


@asynccontextmanager
async def stop_on_signal() -> AsyncIterator[anyio.Event]:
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
