"""The overhead benchmark's Messages API, with a note of when each request arrives."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from aiohttp import web
from anyio.from_thread import start_blocking_portal

from benchmarks.overhead.server import messages

_SENDER = re.compile(rb"Do the work of (job\d+)")


@dataclass
class Provider:
    address: str = ""
    arrivals: list[tuple[str, float]] = field(default_factory=list)  # the schedule, and the time

    async def answer(self, request: web.Request) -> web.StreamResponse:
        if sender := _SENDER.search(await request.read()):
            self.arrivals.append((sender[1].decode(), time.time()))
        return await messages(request)


@contextmanager
def serving() -> Iterator[Provider]:
    provider, app = Provider(), web.Application()
    app.router.add_post("/{calls}/{deltas}/{pause}/v1/messages", provider.answer)

    async def start() -> web.AppRunner:
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        return runner

    with start_blocking_portal() as portal:
        runner = portal.call(start)
        provider.address = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield provider
        finally:
            portal.call(runner.cleanup)
