"""All that a kill cannot erase: the provider, a webhook, and the workloads' own records."""

import random
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
from aiohttp import web

from benchmarks.crashes.workloads.events import SECRET
from benchmarks.crashes.workloads.workload import SECONDS, Moment, Scene, Workload
from warmcron.atomic import replace_file
from warmcron.clock import Clock
from warmcron.simulator.script import Asked, Say
from warmcron.simulator.server import Simulator
from warmcron.simulator.tokens import text_of

_KEY = "dummy-key-for-the-simulator"
_JOB = re.compile(r"Do the ([a-z]+)")
_CONFIG = """
[context]
system = "{system}"
[budget]
daily_usd = 10_000
monthly_usd = 10_000
[web]
listen = "127.0.0.1:0"
[defaults]
enabled = {enabled}
timezone = "UTC"
deliver = {targets}
limits = {{ daily_usd = 10_000 }}

[tools.look]
command = ["sleep", "{seconds}"]
idempotent = true
"""


class Outside:
    def __init__(
        self, root: Path, clock: Clock, kinds: Iterable[type[Workload]], seed: int, *, delivers: bool = True
    ) -> None:
        self.delivers = delivers  # a delivery that a kill cuts short waits 40 seconds for its claim to lapse
        self.root = root
        self.sim = Simulator(self._answer, clock=clock, api_key=_KEY, on_ping=self._pong)
        self.scene = Scene(root, clock, self.sim, random.Random(seed))
        self.workloads = [kind(self.scene) for kind in kinds]
        self.periods = {name: period for each in self.workloads for name, period in each.periods.items()}
        self.posted: list[tuple[str, str]] = []  # each result's occurrence and idempotency key
        self.environ = {"ANTHROPIC_API_KEY": _KEY, "HOOK_SECRET": SECRET, "PATH": "/usr/bin:/bin"}

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        self.scene.app.router.add_post("/results", self._receive)
        runner = web.AppRunner(self.scene.app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.scene.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            async with self.sim.serve() as self.environ["ANTHROPIC_BASE_URL"]:
                yield
        finally:
            await runner.cleanup()

    def configure(self, enabled: bool, more: str = "") -> None:
        targets = [f"{self.scene.url}/results", "file://reports"] * self.delivers
        text = _CONFIG.format(
            system=text_of(3000), enabled=str(enabled).lower(), targets=targets, seconds=SECONDS
        )
        tables = [text, *(each.config() for each in self.workloads), more]
        replace_file(self.root / "config.toml", "".join(tables).encode(), 0o600)

    async def _answer(self, asked: Asked) -> Say:
        job = _JOB.findall(asked.first_text)[0]
        return await next(each for each in self.workloads if job in each.jobs).answer(job, asked)

    async def _pong(self, _: Asked) -> None:
        self.scene.notify(Moment.PING)
        await anyio.sleep(SECONDS)

    async def _receive(self, request: web.Request) -> web.Response:
        try:
            message = await request.json()
        except ConnectionError:
            return web.Response(status=400)
        if message["kind"] == "result":
            self.posted.append((message["occurrence_id"], request.headers["Idempotency-Key"]))
        self.scene.notify(Moment.DELIVERY)
        await anyio.sleep(SECONDS)
        return web.Response()
