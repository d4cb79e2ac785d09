"""What happens in the demo, scene by scene, with the real daemon doing the work."""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing, closing
from dataclasses import dataclass
from pathlib import Path

import anyio
import httpx2

from warmcron.cli.demo import model, samples
from warmcron.cli.demo.stage import ALERT_TOKEN, KEY, lines_of, stage
from warmcron.daemon import foreground, service
from warmcron.daemon.wiring import Dependencies, open_store
from warmcron.runs.validation import all_runnable
from warmcron.scheduling.by_hand import Options, varied
from warmcron.simulator.server import Simulator
from warmcron.store.records import Occurrence
from warmcron.store.states import LIVE
from warmcron.store.transaction import Topic
from warmcron.views.advice.advice import Advice
from warmcron.views.advice.report import advise
from warmcron.views.details import Details, details
from warmcron.web.access import published
from warmcron.web.sidecar import web

_CHEAPER_MODEL = "claude-haiku-5-5"
_RUNS_FOR_ADVICE = 10


@dataclass(frozen=True)
class Scene:
    title: str
    caption: str
    typed: Sequence[str]  # the lines of config, or the command, that bring it about
    played: Sequence[Details]
    labels: Sequence[str] = ()  # one for each occurrence; with none, a lone one is shown as a timeline
    advice: Sequence[Advice] = ()


async def perform(root: Path, show: Callable[[Scene], None]) -> None:
    """Play each scene on a real daemon against the simulator, and pass it to `show`."""
    stop = anyio.Event()

    async def direct(daemon: service.Daemon) -> None:
        async with aclosing(_scenes(_Shop(daemon, root))) as scenes:
            async for scene in scenes:
                show(scene)
        stop.set()

    async with Simulator(model.answer, api_key=KEY).serve() as base_url:
        await service.serve(stage(root, base_url), Dependencies(), stop, [web, direct])


async def _scenes(shop: _Shop) -> AsyncGenerator[Scene]:
    watched = [await shop.watch(lines) for lines in (samples.HICCUP, samples.ROUTINE, samples.OUTAGE)]
    yield Scene(
        "Sources",
        "The model sees only what is new, and no news costs nothing.",
        lines_of("log-watch", "sources", "only_on_change"),
        watched,
        ("a harmless error", f"{len(samples.ROUTINE)} routine lines", "an outage"),
    )
    yield Scene(
        "A trial",
        "A cheaper model gets the same news, and nothing is delivered.",
        [f"$ warmcron rerun log-watch --trial --model {_CHEAPER_MODEL}"],
        [await shop.trial(watched[-1])],
        ["the outage again"],
    )
    yield Scene(
        "A webhook",
        "An alert starts a run, whose children read its cached prefix.",
        lines_of("on-call", "webhook", "tools"),
        [await shop.alert()],
    )
    members = await shop.run("usage")
    customers = [each.inputs["name"] for each in members]
    yield Scene(
        "A fleet",
        "All members share one cached prefix. Each gives data and a file.",
        lines_of("usage", "for_each", "sources", "result_schema"),
        members,
        customers,
    )
    yield Scene(
        "A pipeline",
        "Each of those results starts the next step.",
        lines_of("note", "after"),
        [await shop.ended(follows=each.occurrence_id) for each in members],
        customers,
    )
    checks = [each for _ in range(_RUNS_FOR_ADVICE) for each in await shop.run("stock")]
    yield Scene(
        "Advice",
        f"After {len(checks)} runs of an hourly job, the record shows what to change.",
        ["$ warmcron costs stock"],
        checks,
        advice=await shop.advice("stock"),
    )


class _Shop:
    """What the shop's operator, its service and its monitoring do to the daemon."""

    def __init__(self, daemon: service.Daemon, root: Path) -> None:
        self._store, self._catalog, self._root = daemon.services.store, daemon.services.catalog, root

    async def run(self, name: str) -> list[Details]:
        schedules = all_runnable(self._catalog, name)
        started = await foreground.start_all(self._store, self._catalog, schedules, Options())
        return [await self.ended(id=each.id) for each in started]

    async def watch(self, logged: tuple[str, ...]) -> Details:
        samples.add_to_log(self._root, logged, self._store.clock.now().astimezone())
        return (await self.run("log-watch"))[0]

    async def trial(self, original: Details) -> Details:
        name, options = original.schedule_id, Options(trial=True, repeats=original.occurrence_id)
        catalog = varied(self._catalog, self._catalog.config.schedule(name), _CHEAPER_MODEL, None)
        # A store of its own, as the process of a trial has.
        with closing(open_store(catalog, Dependencies())) as store:
            tried = await foreground.run(
                store, catalog, Dependencies(), catalog.config.schedule(name), options
            )
        return await self.ended(id=tried.id)

    async def alert(self) -> Details:
        while not (access := published(self._store.state_dir)):  # noqa: ASYNC110
            await anyio.sleep(self._store.clock.poll_seconds)
        async with httpx2.AsyncClient(base_url=access.address, trust_env=False, timeout=None) as client:
            bearer = {"Authorization": f"Bearer {ALERT_TOKEN}"}
            answer = await client.post("/hooks/on-call", json=samples.ALERT, headers=bearer)
        return await self.ended(id=answer.raise_for_status().json()["occurrence_id"])

    async def advice(self, name: str) -> Sequence[Advice]:
        return (await self._store.read(lambda tx: advise(tx, self._catalog, name))).advice

    async def ended(self, **fields: str) -> Details:
        """Wait for the end of the stored occurrence that has these fields."""
        while (
            found := (await self._store.read(lambda tx: tx.find_by(Occurrence, **fields)))[0]
        ).status in LIVE:
            await self._store.wait_for(Topic.ENDINGS, None)
        return await self._store.read(lambda tx: details(tx, found.id))
