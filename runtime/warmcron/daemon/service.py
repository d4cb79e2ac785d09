"""The daemon: timers, a worker, keep-alives and the courier, until it is told to stop."""

from collections.abc import Callable, Coroutine, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import anyio

from warmcron import presence
from warmcron.config.masking import Masker
from warmcron.daemon.endpoints import check_endpoints
from warmcron.daemon.wiring import Dependencies, open_store, services_on
from warmcron.delivery.courier import Courier
from warmcron.errors import WarmcronError
from warmcron.runs.definition import Catalog
from warmcron.runs.lease import Services
from warmcron.scheduling import admission
from warmcron.scheduling.timers import Timers
from warmcron.store.store import Store
from warmcron.store.transaction import Topic
from warmcron.workers.worker import EVERY_OCCURRENCE, working

_TROUBLE_POLLS = 4


@dataclass(frozen=True)
class Daemon:
    """The parts of a running daemon that its sidecars can use."""

    services: Services
    timers: Timers

    def adopt(self, catalog: Catalog) -> None:
        """Switch to a reloaded config for new occurrences. Occurrences in flight keep theirs."""
        self.services.catalog = catalog
        self.services.store.mask = catalog.mask
        self.timers.nudge()
        self.services.store.notify(Topic.BACKLOG)

    def mask_too(self, secret: str) -> None:
        """Mask a secret that was made after the config was loaded."""
        catalog = self.services.catalog
        self.services.store.mask = catalog.mask = Masker([*catalog.mask.values, secret])


Sidecar = Callable[[Daemon], Coroutine[Any, Any, None]]
"""A task that runs beside the daemon, and is cancelled when the daemon stops."""


async def serve(
    catalog: Catalog, dependencies: Dependencies, stop: anyio.Event, sidecars: Sequence[Sidecar] = ()
) -> None:
    """Run the daemon and its sidecars until `stop` is set."""
    check_endpoints(catalog)
    store = open_store(catalog, dependencies)
    store.in_daemon = True
    with closing(store), presence.as_daemon(store.state_dir, exclusive=not store.url):
        async with services_on(store, catalog, dependencies) as services:
            enabled = sum(schedule.enabled for schedule in catalog.config.schedules.values())
            facts = {"schedules": enabled, "registry_version": catalog.registry.version}
            async with anyio.create_task_group() as watch:
                watch.start_soon(_exit_if_store_fails, services, stop)
                await store.write(lambda tx: tx.log("daemon.started", **facts))
                daemon = Daemon(services, Timers(store, lambda: services.catalog))
                await _work(daemon, stop, sidecars, dependencies.alone)
                await store.write(lambda tx: tx.log("daemon.stopped"))
                watch.cancel_scope.cancel()


async def _exit_if_store_fails(services: Services, stop: anyio.Event) -> None:
    """End a stopping daemon with an error if the store is failing after the shutdown grace.

    Writes are tried again for ever, so a full disk would otherwise keep the daemon alive.
    """
    await stop.wait()
    await anyio.sleep(services.catalog.config.settings.runtime.shutdown_grace.total_seconds())
    while not (trouble := services.store.trouble):  # noqa: ASYNC110
        await anyio.sleep(services.store.clock.poll_seconds)
    raise WarmcronError(trouble)


async def _show_store_trouble(store: Store) -> None:
    """Let `status` see that writes fail, which the journal cannot tell it."""
    pause = store.clock.poll_seconds * _TROUBLE_POLLS
    with presence.trouble_flag(store.state_dir) as show:
        had_trouble = False
        while True:
            # A nearly full disk takes a small write now and then, so one good poll is no recovery.
            show(bool(store.trouble) or had_trouble)
            had_trouble = bool(store.trouble)
            await anyio.sleep(pause)


async def _work(daemon: Daemon, stop: anyio.Event, sidecars: Sequence[Sidecar], alone: bool) -> None:
    services = daemon.services
    async with anyio.create_task_group() as background:
        background.start_soon(_show_store_trouble, services.store)
        background.start_soon(Courier(services.store, lambda: services.catalog.config).serve)
        for sidecar in sidecars:
            background.start_soon(sidecar, daemon)
        await daemon.timers.register()  # before a worker can start what a removed schedule had queued
        async with (
            working(services, EVERY_OCCURRENCE, is_daemon=True, alone=alone),
            anyio.create_task_group() as timers,
        ):
            timers.start_soon(daemon.timers.serve)
            timers.start_soon(admission.serve, services.store, lambda: services.catalog)
            await stop.wait()
            timers.cancel_scope.cancel()
        background.cancel_scope.cancel()
