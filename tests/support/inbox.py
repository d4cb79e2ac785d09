"""A webhook in the test's own loop, for which virtual time waits."""

from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.test_utils import RawTestServer


@dataclass
class Inbox:
    url: str = ""
    refusing: dict = field(default_factory=dict)  # a status by path
    received: list = field(default_factory=list)  # each request's path and JSON, whatever the answer was

    def at(self, path, kind=None):
        return [body for where, body in self.received if where == path and kind in (None, body.get("kind"))]

    def texts(self, path="/ops"):
        return [each["text"] for each in self.at(path)]


@asynccontextmanager
async def inbox():
    box = Inbox()

    async def take(request):
        box.received.append((request.path_qs, await request.json() if request.can_read_body else {}))
        return web.Response(status=box.refusing.get(request.path, 200))

    async with RawTestServer(take) as server:
        box.url = f"http://127.0.0.1:{server.port}"
        yield box
