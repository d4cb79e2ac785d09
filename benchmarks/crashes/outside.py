"""The workload, and all that a kill cannot erase: the provider, a webhook, and the record of a tool."""

import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from enum import StrEnum
from pathlib import Path

import anyio
from aiohttp import web

from warmcron.clock import Clock
from warmcron.simulator.script import Asked, Say, finish, thinking, tool_use
from warmcron.simulator.server import Simulator
from warmcron.simulator.tokens import Json, text_of

PERIODS = {
    "work": timedelta(minutes=2),
    "team": timedelta(minutes=5),
    "deploy-a": timedelta(minutes=9),
    "deploy-b": timedelta(minutes=11),
    "deploy-c": timedelta(minutes=13),
}
_KEY = "dummy-key-for-the-simulator"
_SECONDS = 0.08  # that each outside party takes to answer, which is the window for a kill

_CONFIG = """
[context]
system = "{system}"
[budget]
daily_usd = 10_000
monthly_usd = 10_000
[web]
enabled = false
[defaults]
enabled = {enabled}
timezone = "UTC"
tools = ["record", "deploy", "look", "delegate"]
deliver = ["{webhook}", "file://reports"]
limits = {{ daily_usd = 10_000 }}

[tools.look]
command = ["sleep", "{seconds}"]
idempotent = true
"""
_TOOL = """
[tools.{name}]
command = ["sh", "-c", 'echo "$0" >> executed; sleep {seconds}', "{{token}}"]
parameters = {{ token = {{ type = "string" }} }}
approval = {approval}
"""


class Moment(StrEnum):
    """What a kill can be aimed at."""

    CALL = "a model call"
    TOOL = "a tool"
    PING = "a keep-alive"
    DELIVERY = "a delivery"


class Outside:
    def __init__(self, root: Path, clock: Clock) -> None:
        self.root = root
        self.sim = Simulator(self._answer, clock=clock, api_key=_KEY, on_ping=self._pong)
        self.posted: list[tuple[str, str]] = []  # each result's occurrence and idempotency key
        self.environ = {"ANTHROPIC_API_KEY": _KEY, "PATH": "/usr/bin:/bin"}
        self._webhook = ""
        self._serials = itertools.count()
        self._notices: dict[Moment, anyio.Event] = {}

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        app = web.Application()
        app.router.add_post("/", self._receive)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self._webhook = f"http://127.0.0.1:{runner.addresses[0][1]}/"
            async with self.sim.serve() as self.environ["ANTHROPIC_BASE_URL"]:
                yield
        finally:
            await runner.cleanup()

    def configure(self, enabled: bool) -> None:
        text = _CONFIG.format(
            system=text_of(3000), enabled=str(enabled).lower(), webhook=self._webhook, seconds=_SECONDS
        )
        for name, approval in (("record", "false"), ("deploy", "true")):
            text += _TOOL.format(name=name, approval=approval, seconds=_SECONDS)
        for name, period in PERIODS.items():
            text += f'[schedules.{name}]\nevery = "{period.seconds}s"\nprompt = "Do the {name}."\n'
        (self.root / "config.toml").write_text(text)

    @property
    def executed(self) -> list[str]:
        """A token for each time that a tool which is not idempotent ran. No two calls share one."""
        record = self.root / "executed"
        return record.read_text().split() if record.exists() else []

    async def next(self, moment: Moment) -> None:
        self._notices[moment] = anyio.Event()
        await self._notices[moment].wait()

    def _ring(self, moment: Moment) -> None:
        if moment in self._notices:
            self._notices.pop(moment).set()

    async def _answer(self, asked: Asked) -> Say:
        self._ring(Moment.CALL)
        await anyio.sleep(_SECONDS / 2)
        calls = self._calls(asked.first_text, asked.turn)
        if any(call["name"] == "record" for call in calls):
            self._ring(Moment.TOOL)
        # A long history is worth keeping warm while an approval waits.
        return Say(thinking("Hm."), text_of(1500), *(calls or [finish("Done.")]), seconds=_SECONDS / 2)

    def _calls(self, task: str, turn: int) -> list[Json]:
        def effect(tool: str = "record") -> Json:
            return tool_use(tool, token=f"{tool}-{next(self._serials)}.")

        if "Do the work" in task:
            script = [[effect(), tool_use("look")], [effect(), effect()]]
        elif "Do the team" in task:
            tasks = [{"objective": f"Part {next(self._serials)}."} for _ in range(3)]
            script = [[tool_use("delegate", tasks=tasks)], [effect()]]
        elif "Do the deploy" in task:
            script = [[tool_use("look")], [effect("deploy")]]
        else:
            script = [[effect()]]
        return script[turn] if turn < len(script) else []

    async def _pong(self, _: Asked) -> None:
        self._ring(Moment.PING)
        await anyio.sleep(_SECONDS)

    async def _receive(self, request: web.Request) -> web.Response:
        try:
            message = await request.json()
        except ConnectionError:
            return web.Response(status=400)
        if message["kind"] == "result":
            self.posted.append((message["occurrence_id"], request.headers["Idempotency-Key"]))
        self._ring(Moment.DELIVERY)
        await anyio.sleep(_SECONDS)
        return web.Response()
