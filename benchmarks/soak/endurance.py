"""Runs the daemon and its sidecars on virtual time, and measures this process each day. Needs /proc."""

import gc
import os
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any, Self

import anyio
from anyio.from_thread import start_blocking_portal

from benchmarks.crashes.bill import PRICES
from benchmarks.soak import workload
from warmcron.clock import Clock
from warmcron.daemon import service
from warmcron.daemon.housekeeping import housekeeping
from warmcron.daemon.reload import reloading
from warmcron.daemon.wiring import Dependencies
from warmcron.runs.validation import load_catalog
from warmcron.simulator.server import Simulator
from warmcron.simulator.virtual_time import VirtualTime, run_in_virtual_time
from warmcron.store.records import Account, Event
from warmcron.store.store import Store
from warmcron.tools.tool import Output, Tool
from warmcron.tools.toolbox import Toolbox
from warmcron.tools.toolset import Toolset

_START = datetime(2027, 1, 1, 5, tzinfo=UTC)  # each day is measured at an hour when little is in flight
_KEY = "dummy-key-for-the-simulator"


@dataclass(frozen=True)
class Sample:
    day: int
    runs: int
    memory_mb: float
    objects: int
    open_files: int
    threads: int
    processes: int
    journal_mb: float
    log_mb: float


@dataclass(frozen=True)
class Soaked:
    samples: list[Sample]
    events: Counter[str]
    endings: Counter[str]
    faults: Counter[str]
    ledger: Decimal
    bill: Decimal


class _ToolboxOnRealTime(Toolbox):
    """Calls go to a toolbox in another thread, whose idle processes cannot hold virtual time back."""

    def __init__(self, environment: Callable[[], Mapping[str, str]], clock: Clock) -> None:
        super().__init__(environment, clock)
        self._real = Toolbox(environment, Clock())

    async def __aenter__(self) -> Self:
        self._portal = self._stack.enter_context(start_blocking_portal())
        self._stack.enter_context(self._portal.wrap_async_context_manager(self._real))
        return await super().__aenter__()

    async def call(self, toolset: Toolset, tool: Tool, input: dict[str, Any]) -> Output:  # noqa: A002
        return await anyio.to_thread.run_sync(self._portal.call, self._real.call, toolset, tool, input)


def soak(root: Path, days: int, retention: str, report: Callable[[Sample], None]) -> Soaked:
    """`root` holds the schedules."""
    return run_in_virtual_time(partial(_soak, root, days, retention, report), start=_START)


async def _soak(
    root: Path, days: int, retention: str, report: Callable[[Sample], None], virtual: VirtualTime
) -> Soaked:
    clock, model = replace(virtual.clock, poll_seconds=300), workload.FaultyModel(seed=1)
    sim = Simulator(model, clock=clock, api_key=_KEY, keep_bodies=False)
    events: Counter[str] = Counter()
    endings: Counter[str] = Counter()
    samples, stop = [], anyio.Event()

    def count(event: Event) -> None:
        events[event.event] += 1
        if event.event == "occurrence.finished":
            endings[" ".join(filter(None, (event.fields["status"], event.fields["reason"])))] += 1

    workload.write_config(root, retention, edition=0)
    async with sim.serve() as url, anyio.create_task_group() as group:
        environ = {"ANTHROPIC_API_KEY": _KEY, "ANTHROPIC_BASE_URL": url, "PATH": os.defpath}
        dependencies = Dependencies(clock, count, _ToolboxOnRealTime)
        sidecars = [reloading(environ), housekeeping]
        group.start_soon(service.serve, load_catalog(root, environ), dependencies, stop, sidecars)
        for day in range(1, days + 1):
            await anyio.sleep(timedelta(days=1).total_seconds())
            sim.exchanges.clear()
            samples.append(_sample(root, day, endings.total()))
            report(samples[-1])
            workload.write_config(root, retention, edition=day)
        stop.set()
    with closing(Store(root / ".warmcron")) as store:
        accounts = store.query(lambda tx: tx.where(Account))
    months = (each.spent for each in accounts if each.id.startswith("all/") and each.id.count("-") == 1)
    return Soaked(samples, events, endings, model.faults, sum(months, Decimal(0)), sim.bill(PRICES))


def _sample(root: Path, day: int, runs: int) -> Sample:
    gc.collect()
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return Sample(
        day=day,
        runs=runs,
        memory_mb=int(status["VmRSS"].split()[0]) / 1000,
        objects=len(gc.get_objects()),
        open_files=len(list(Path("/proc/self/fd").iterdir())),
        threads=int(status["Threads"]),
        processes=sum(_is_ours(each, root) for each in Path("/proc").glob("[0-9]*")),
        journal_mb=(root / ".warmcron/journal.db").stat().st_size / 1e6,
        log_mb=(root / ".warmcron/journal.db-wal").stat().st_size / 1e6,
    )


def _is_ours(process: Path, root: Path) -> bool:
    """A child, even a zombie, or an orphan that a tool left in the soak's folder."""
    with suppress(OSError):
        parent = int((process / "stat").read_text().rpartition(")")[2].split()[1])
        return parent == os.getpid() or (process / "cwd").readlink() == root
    return False
