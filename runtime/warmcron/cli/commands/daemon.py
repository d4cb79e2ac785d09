"""`warmcron daemon`."""

import gc
import os

import anyio
import typer

from warmcron.cli.event_log import event_log
from warmcron.cli.invocation import Invocation
from warmcron.cli.signals import stop_on_signal
from warmcron.daemon import service
from warmcron.daemon.housekeeping import housekeeping
from warmcron.daemon.loading import callable_part, sound_part
from warmcron.daemon.relay import relay
from warmcron.daemon.reload import reloading
from warmcron.daemon.wiring import Dependencies
from warmcron.runs.definition import Catalog
from warmcron.web.sidecar import web


async def _freeze_heap(daemon: service.Daemon) -> None:
    """Exempt what is loaded by now from garbage collection, since a full pass would delay due runs."""
    gc.freeze()


SIDECARS: list[service.Sidecar] = [_freeze_heap, reloading(os.environ), relay, housekeeping, web]


def daemon_command(ctx: typer.Context) -> None:
    """SIGTERM or Ctrl-C lets work in flight finish first. A second signal leaves at once."""
    cli = Invocation(ctx)
    catalog = callable_part(sound_part(cli.config_file, os.environ))
    with event_log(cli.json) as announce:
        anyio.run(_serve, catalog, Dependencies(announce=announce))


async def _serve(catalog: Catalog, dependencies: Dependencies) -> None:
    async with stop_on_signal() as stop:
        await service.serve(catalog, dependencies, stop, SIDECARS)
