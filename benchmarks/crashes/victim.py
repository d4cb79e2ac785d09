"""The real daemon in a process of its own, on a fast clock so that keep-alives fall due within seconds."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import anyio

from warmcron.cli.signals import stop_on_signal
from warmcron.clock import Clock
from warmcron.daemon import service
from warmcron.daemon.housekeeping import housekeeping
from warmcron.daemon.reload import reloading
from warmcron.daemon.wiring import Dependencies
from warmcron.runs.validation import load_catalog
from warmcron.simulator.virtual_time import libraries_following
from warmcron.tools import process_pool
from warmcron.tools.fetch import fetcher
from warmcron.web.sidecar import web

_START = datetime(2027, 1, 4, tzinfo=UTC).timestamp()


@dataclass(frozen=True)
class FastTime:
    """Every process that is given the same one reads the same time."""

    origin: float
    speed: int = 60  # a minute in a second
    start: float = _START

    @property
    def clock(self) -> Clock:
        return Clock(self._now, poll_seconds=0.025)

    def _now(self) -> datetime:
        return datetime.fromtimestamp(self.start + (time.time() - self.origin) * self.speed, UTC)


def live(root: Path, environ: Mapping[str, str], fast: FastTime) -> None:
    async def serve() -> None:
        catalog, sidecars = load_catalog(root, environ), [reloading(environ), housekeeping, web]
        async with stop_on_signal() as stop:
            await service.serve(catalog, Dependencies(fast.clock), stop, sidecars)

    os.chdir(root)  # which marks every process that it starts
    os.environ.clear()
    os.environ.update(environ)
    # A worker starts and reads no faster for a fast clock, so its limits keep their real length.
    fetcher._READ_TIME *= fast.speed
    process_pool.IDLE_TIME *= fast.speed
    with libraries_following(fast.clock):
        anyio.run(serve)
