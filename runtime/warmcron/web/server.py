"""Runs the application on uvicorn, inside the daemon's own loop."""

import socket
from collections.abc import Generator
from contextlib import contextmanager

import anyio
import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from uvicorn.protocols.http.h11_impl import H11Protocol

from warmcron.web.answers import Answers
from warmcron.web.api import Api
from warmcron.web.downloads import BYTES_SENT, Downloads
from warmcron.web.guard import Guard
from warmcron.web.health import Health
from warmcron.web.hooks import Hooks
from warmcron.web.metrics import Metrics
from warmcron.web.pages import Pages
from warmcron.web.records import Records
from warmcron.web.responses import Responses
from warmcron.web.site import Site

_MOST_CONNECTIONS = 200  # past this many, a request is answered with 503 at once
_STALLED_SECONDS = 30  # longer than a request may take to arrive, or a download's chunk to leave
_SHUTDOWN_SECONDS = 1  # how long open requests can delay the daemon's exit


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Generator[None]:
        yield  # the daemon handles signals

    async def main_loop(self) -> None:
        """Drops connections that stall. uvicorn would keep a silent one for ever, until there is no room."""
        before: set[tuple[H11Protocol, object, object]] = set()
        while True:
            await anyio.sleep(_STALLED_SECONDS)
            now = {
                (each, each.cycle, each.cycle and each.cycle.scope.get(BYTES_SENT))
                for each in self.server_state.connections
                if isinstance(each, H11Protocol) and not _awaits_us(each)
            }
            for connection, *_ in now & before:
                connection.transport.abort()
            before = set(now)


def _awaits_us(connection: H11Protocol) -> bool:
    """Whether its request has come whole and is being worked on, which for a large fleet can take long."""
    cycle = connection.cycle
    return bool(cycle and not (cycle.more_body or cycle.response_started or connection.flow.write_paused))


async def serve(site: Site, listener: socket.socket) -> None:
    """Serve the application on a bound socket until cancelled."""
    responses = Responses(site)
    app = Starlette(
        routes=[
            *Records(site, responses).routes(),
            *Pages(site, responses).routes(),
            *Api(site, responses).routes(),
            *Answers(site, responses).routes(),
            *Hooks(site, responses).routes(),
            *Downloads(site).routes(),
            *Health(site).routes(),
            *Metrics(site).routes(),
            Mount("/static", StaticFiles(packages=[("warmcron.web", "static")])),
        ],
        middleware=[Middleware(Guard, site, responses)],
        exception_handlers=responses.handlers(),
    )
    config = uvicorn.Config(
        app,
        http=H11Protocol,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="critical",
        access_log=False,  # it would print the token in a link
        proxy_headers=False,
        limit_concurrency=_MOST_CONNECTIONS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    server = _Server(config)
    try:
        await server.serve([listener])
    finally:
        if server.started:
            with anyio.CancelScope(shield=True):
                await server.shutdown()
