"""`demo --serve`: the real daemon lives through the past week on virtual time, then serves its page."""

import shlex
import shutil
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from warmcron.cli.demo.stage import KEY, environment
from warmcron.cli.demo.week_cast import Cast
from warmcron.cli.invocation import Invocation
from warmcron.cli.signals import stop_on_signal, until_signalled
from warmcron.clock import Clock
from warmcron.config.location import CONFIG_NAME, DEFAULT_STATE_DIR
from warmcron.daemon import foreground, service
from warmcron.daemon.wiring import Dependencies
from warmcron.runs.tools import waits
from warmcron.runs.validation import load_catalog
from warmcron.simulator.server import Simulator
from warmcron.simulator.tokens import text_of
from warmcron.simulator.virtual_time import VirtualTime, run_in_virtual_time
from warmcron.store.records import Event, Wait
from warmcron.store.states import WaitState
from warmcron.store.transaction import Tx
from warmcron.views.approvals import open_approvals
from warmcron.web.access import Access, published
from warmcron.web.sidecar import web

_WEEK = timedelta(days=7)
_POLL_SECONDS = 3600  # nothing outside the process needs noticing, and each poll costs real time
_HANDBOOK_TOKENS = 14_000
_OPERATOR_SECONDS = 1000  # between two looks at the open requests
_LIVE_PACE = 0.02  # a visitor who starts a run sees it end within seconds


def serve_week(cli: Invocation) -> None:
    def invite(config: Path, access: Access) -> None:
        if cli.json:
            cli.emit({"link": access.link, **vars(access), "config": str(config), "simulated": True})
        else:
            commands = f"To inspect it in a terminal: warmcron --config {shlex.quote(str(config))} status"
            print(access.link, commands, "It stays up until Ctrl-C.", sep="\n", flush=True)

    cli.err.say("Living through a week against a ", ("simulated", "bold"), " provider. Nothing is spent.")
    with TemporaryDirectory(prefix="warmcron-demo-") as folder:
        week = _Week(Path(folder))
        run_in_virtual_time(
            lambda virtual: until_signalled(partial(week.live_through, virtual), "The demo was stopped."),
            start=Clock().now() - _WEEK,
        )
        anyio.run(week.stay_up, partial(invite, Path(folder) / CONFIG_NAME))


class _Week:
    def __init__(self, root: Path) -> None:
        shutil.copyfile(Path(__file__).with_suffix(".toml"), root / CONFIG_NAME)
        (root / "handbook.txt").write_text(text_of(_HANDBOOK_TOKENS), encoding="utf-8")
        self._root, self._cast, self._clock = root, Cast(), Clock()
        # One simulator for both parts, so that what it has cached carries over.
        self._simulator = Simulator(
            self._cast.answer, clock=Clock(lambda: self._clock.now()), api_key=KEY, keep_bodies=False
        )

    async def live_through(self, virtual: VirtualTime) -> None:
        self._clock = replace(virtual.clock, poll_seconds=_POLL_SECONDS)
        stop, end = anyio.Event(), self._clock.now() + _WEEK

        async def operator(daemon: service.Daemon) -> None:
            while (left := self._clock.seconds_until(end)) > 0:
                await anyio.sleep(min(left, _OPERATOR_SECONDS))
                await daemon.services.store.write(_approve_all)
            stop.set()

        await self._daemon(stop, [operator])

    async def stay_up(self, invite: Callable[[Access], None]) -> None:
        self._clock, self._cast.pace = Clock(), _LIVE_PACE

        async def ask_the_visitor(daemon: service.Daemon) -> None:
            store, catalog = daemon.services.store, daemon.services.catalog
            await foreground.start_by_hand(store, catalog, catalog.config.schedule("prune-backups"))

        def announce(event: Event) -> None:
            if event.event == "web.listening" and (access := published(self._root / DEFAULT_STATE_DIR)):
                invite(access)

        async with stop_on_signal() as stop:
            await self._daemon(stop, [partial(web, simulated=True), ask_the_visitor], announce)

    async def _daemon(
        self,
        stop: anyio.Event,
        sidecars: list[service.Sidecar],
        announce: Callable[[Event], None] = lambda event: None,
    ) -> None:
        async with self._simulator.serve() as base_url:
            catalog = load_catalog(self._root / CONFIG_NAME, environment(base_url))
            await service.serve(
                catalog, Dependencies(self._clock, announce, self._cast.toolbox), stop, sidecars
            )


def _approve_all(tx: Tx) -> None:
    for request in open_approvals(tx):
        waits.answer(tx, tx.get(Wait, request.approval_id), WaitState.APPROVED)
