"""Holds the web port beside the daemon. Whatever goes wrong here, the schedules still run."""

import socket
from contextlib import suppress
from importlib import import_module
from ipaddress import ip_address
from urllib.parse import urlsplit

import anyio

from warmcron.daemon.service import Daemon
from warmcron.errors import WarmcronError
from warmcron.web import access
from warmcron.web.site import Site
from warmcron.web.tally import Tally

_POLLS = 20  # between two tries at a port that is taken


async def web(daemon: Daemon, simulated: bool = False) -> None:
    """Serve the page for as long as the daemon runs, and try again after any failure."""
    store, settings = daemon.services.store, daemon.services.catalog.config.settings.web
    with suppress(OSError):
        access.withdraw(store.state_dir)  # after a crash, the port in it may be another program's
    if not settings.enabled:
        return
    store.announce = tally = Tally(store.announce)
    told = None
    while True:
        try:
            await _listen_and_serve(daemon, settings.listen, tally, simulated)
        except Exception as error:
            cause = str(error) if isinstance(error, OSError | WarmcronError) else repr(error)
            if cause != told:
                advice = "The schedules still run. The page comes up once this is mended; see web.listen."
                store.report("warning", "web.unavailable", listen=settings.listen, error=cause, detail=advice)
            told = cause
        await anyio.sleep(store.clock.poll_seconds * _POLLS)


async def _listen_and_serve(daemon: Daemon, listen: str, tally: Tally, simulated: bool) -> None:
    store = daemon.services.store
    with await anyio.to_thread.run_sync(_bind, listen) as listener:
        try:
            opened = await anyio.to_thread.run_sync(access.publish, store.state_dir, _address(listener))
            daemon.mask_too(opened.token)
            store.report("info", "web.listening", address=opened.address)
            # The web libraries take a third of a second to load, so they wait for the first visitor.
            await anyio.wait_readable(listener)
            server = await anyio.to_thread.run_sync(import_module, "warmcron.web.server")
            async with anyio.create_task_group() as tasks:
                await server.serve(Site(daemon, opened, tally, tasks, simulated), listener)
        finally:
            with suppress(OSError):
                access.withdraw(store.state_dir)


def _bind(listen: str) -> socket.socket:
    place = urlsplit(f"//{listen}")
    family = socket.AF_INET6 if listen.startswith("[") else socket.AF_INET
    return socket.create_server((place.hostname, place.port), family=family)


def _address(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    everywhere = ip_address(host).is_unspecified
    if listener.family == socket.AF_INET6:
        return f"http://[{'::1' if everywhere else host}]:{port}"
    return f"http://{'127.0.0.1' if everywhere else host}:{port}"
