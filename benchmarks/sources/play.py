"""Runs one job through the real daemon, from an empty store, against a site and the simulator on loopback."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import anyio
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from benchmarks.sources.jobs import Job
from warmcron.daemon import service
from warmcron.daemon.wiring import Dependencies
from warmcron.errors import WarmcronError
from warmcron.runs.validation import load_catalog
from warmcron.simulator.server import Billed, Simulator
from warmcron.simulator.virtual_time import VirtualTime, run_in_virtual_time
from warmcron.store.records import Attempt, Occurrence
from warmcron.store.states import DONE, Reason
from warmcron.tools.python import PythonWorkers
from warmcron.tools.tool import Output

_FIRST_DUE = datetime(2027, 1, 4, tzinfo=UTC)
_POLL_SECONDS = 6 * 3600  # nothing outside the loop needs noticing


@dataclass(frozen=True)
class Played:
    calls: int
    billed: Billed
    usd: Decimal
    reports: list[str]


def play(job: Job, *, with_sources: bool) -> Played:
    async def convert_here(_: object, target: str, arguments: dict[str, Any]) -> Output:
        return Output(resolve_name(target)(**arguments))

    # The same converters run, but not in a worker, whose life would hold virtual time to the real pace.
    with TemporaryDirectory() as folder, patch.object(PythonWorkers, "call_built_in", convert_here):
        return run_in_virtual_time(
            lambda virtual: _play(job, with_sources, Path(folder), virtual),
            start=_FIRST_DUE - timedelta(seconds=1),
        )


async def _play(job: Job, with_sources: bool, folder: Path, virtual: VirtualTime) -> Played:
    clock, stop = replace(virtual.clock, poll_seconds=_POLL_SECONDS), anyio.Event()
    simulator = Simulator(
        job.with_sources if with_sources else job.with_tools, clock=clock, keep_bodies=False
    )
    ended: list[Occurrence] = []
    attempts: list[Attempt] = []

    async def answer(request: web.BaseRequest) -> web.Response:
        return web.Response(text=job.document(request.path, (clock.now() - _FIRST_DUE) // job.period))

    async def wait_for_the_last_run(daemon: service.Daemon) -> None:
        await clock.sleep_until(_FIRST_DUE + job.period * (job.runs - 0.5))
        ended.extend(
            await daemon.services.store.read(lambda tx: tx.where(Occurrence, order=["scheduled_for"]))
        )
        attempts.extend(await daemon.services.store.read(lambda tx: tx.where(Attempt)))
        stop.set()

    async with simulator.serve() as url, RawTestServer(answer, host="127.0.0.1") as site:
        (folder / "config.toml").write_text(_config(job, f"127.0.0.1:{site.port}", with_sources))
        catalog = load_catalog(
            folder, {"ANTHROPIC_API_KEY": "simulated-key", "ANTHROPIC_BASE_URL": url, "TZ": "UTC"}
        )
        await service.serve(catalog, Dependencies(clock), stop, [wait_for_the_last_run])
    if sum(each.status in DONE or each.reason is Reason.UNCHANGED for each in ended) != job.runs:
        raise WarmcronError(f"{job.name}: not all of its {job.runs} runs ended well.")
    return Played(
        sum(each.model_calls for each in ended),
        simulator.billed,
        sum((each.cost_usd for each in attempts), Decimal()),
        [each.result for each in ended if each.result],
    )


def _config(job: Job, host: str, with_sources: bool) -> str:
    urls = [f"http://{host}{path}" for path in job.paths]
    listed = "".join(f"\\n- {url}" for url in urls)
    way = (
        f'sources = {urls}\nonly_on_change = true\nprompt = "{job.prompt}"'
        if with_sources
        else f'tools = ["fetch", "remember"]\nprompt = "{job.prompt} Remember what you report. Read:{listed}"'
    )
    seconds = round(job.period.total_seconds())
    return f'[schedules.job]\nevery = "{seconds}s"\noptions.fetch_hosts = ["{host}"]\n{way}'
