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

SPEED = 60  # a minute in a second
_START = datetime(2027, 1, 4, tzinfo=UTC).timestamp()


@dataclass(frozen=True)
class FastTime:
    """Every process that is given the same one reads the same time."""

    origin: float

    @property
    def clock(self) -> Clock:
        return Clock(self._now, poll_seconds=0.025)

    def _now(self) -> datetime:
        return datetime.fromtimestamp(_START + (time.time() - self.origin) * SPEED, UTC)


def live(root: Path, environ: Mapping[str, str], fast: FastTime) -> None:
    async def serve() -> None:
        catalog = load_catalog(root, environ)
        async with stop_on_signal() as stop:
            await service.serve(catalog, Dependencies(fast.clock), stop, [reloading(environ), housekeeping])

    os.environ.clear()
    os.environ.update(environ)
    with libraries_following(fast.clock):
        anyio.run(serve)
