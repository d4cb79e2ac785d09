"""Runs one workload through the real daemon and the simulator, from an empty store, and checks the run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import anyio
from anyio.abc import TaskGroup

from benchmarks.cost.actor import Actor
from benchmarks.cost.setting import Setting, config_text
from benchmarks.cost.workloads import MONDAY, Run, Workload
from warmcron.config.schedule import CachePolicy
from warmcron.config.timetable import EPOCH
from warmcron.daemon import service
from warmcron.daemon.service import Daemon
from warmcron.daemon.wiring import Dependencies
from warmcron.errors import WarmcronError
from warmcron.runs.definition import Catalog
from warmcron.runs.tools import waits
from warmcron.runs.validation import load_catalog
from warmcron.scheduling import control
from warmcron.simulator.script import Asked, Say
from warmcron.simulator.server import Batching, Billed, Simulator
from warmcron.simulator.tokens import text_of
from warmcron.simulator.virtual_time import VirtualTime, run_in_virtual_time
from warmcron.store.records import Attempt, Event, Occurrence, Wait
from warmcron.store.states import Reason, Source, Status, WaitState
from warmcron.tools.tool import Output, Tool
from warmcron.tools.toolbox import Toolbox
from warmcron.tools.toolset import Toolset

Listener = Callable[[datetime, Asked, Say], None]

_LEAD = timedelta(seconds=1)  # a config is edited this long before its due time, so pings cannot foresee it
_POLL_SECONDS = 6 * 3600  # nothing outside the loop needs noticing
_SIZE_TOLERANCE = 0.02
_ENDINGS = ("occurrence.finished", "occurrence.skipped", "occurrence.missed")


@dataclass(frozen=True)
class Played:
    billed: Billed
    bill: Decimal
    pings_in_runs: int
    pings_between_runs: int
    batched_calls: int
    late_results: int  # past their `ready_within`


def play(
    workload: Workload,
    setting: Setting,
    policy: CachePolicy,
    listener: Listener | None = None,
    batching: Batching | None = None,
) -> Played:
    """`batching` gives each job of a fleet its `ready_within`, and says how the provider's batches behave."""
    period = timedelta(seconds=workload.period_seconds)
    first_due = MONDAY if workload.jobs else MONDAY + (EPOCH - MONDAY) % period
    with TemporaryDirectory() as folder:

        async def main(virtual: VirtualTime) -> Played:
            stage = _Stage(workload, setting, policy, listener, batching, Path(folder), virtual)
            return await stage.perform(first_due)

        return run_in_virtual_time(main, start=first_due - _LEAD / 2)


class _Stage:
    def __init__(
        self,
        workload: Workload,
        setting: Setting,
        policy: CachePolicy,
        listener: Listener | None,
        batching: Batching | None,
        folder: Path,
        virtual: VirtualTime,
    ) -> None:
        self._workload, self._setting, self._policy, self._listener = workload, setting, policy, listener
        self._config = folder / "config.toml"
        self._clock = replace(virtual.clock, poll_seconds=_POLL_SECONDS)
        self._actor = Actor(workload.jobs)
        self._sim = Simulator(self._answer, clock=self._clock, rules=setting.refresh.rules, keep_bodies=False)
        self._sim.batching, self._batches = batching or Batching(), batching is not None
        self._unfinished = len(workload.runs) * workload.schedules
        self._finished, self._stop = anyio.Event(), anyio.Event()

    async def perform(self, first_due: datetime) -> Played:
        async with self._sim.serve() as url, anyio.create_task_group() as people:
            self._environ = {"ANTHROPIC_API_KEY": "simulated-key", "ANTHROPIC_BASE_URL": url}
            dependencies = Dependencies(self._clock, partial(self._hear, people), self._toolbox())
            catalog = self._configure(self._workload.runs[0])
            await service.serve(catalog, dependencies, self._stop, [partial(self._direct, first_due)])
        self._check()
        sources = [attempt.source for attempt in self._attempts]
        allowed = {each.id: each.ready_within or timedelta.max for each in catalog.config.schedules.values()}
        return Played(
            self._sim.billed,
            self._sim.bill(self._setting.prices),
            *map(sources.count, (Source.RUN_KEEPALIVE, Source.PREFIX_KEEPALIVE)),
            batched_calls=sum(each.is_batched for each in self._sim.exchanges),
            late_results=sum(
                each.ended_at - each.scheduled_for > allowed[each.schedule_id] for each in self._succeeded
            ),
        )

    def _configure(self, run: Run) -> Catalog:
        self._actor.learn(run)
        text = config_text(self._workload, run, self._setting.prices, self._policy, batches=self._batches)
        self._config.write_text(text)
        return load_catalog(self._config, self._environ)

    async def _direct(self, first_due: datetime, daemon: Daemon) -> None:
        self._store = daemon.services.store
        async with anyio.create_task_group() as group:
            group.start_soon(self._end_fleet if self._workload.jobs else self._edit, first_due, daemon)
            await self._finished.wait()
            group.cancel_scope.cancel()
        self._attempts = await self._store.read(lambda tx: tx.where(Attempt))
        self._succeeded = await self._store.read(lambda tx: tx.find_by(Occurrence, status=Status.SUCCEEDED))
        self._stop.set()

    async def _end_fleet(self, first_due: datetime, daemon: Daemon) -> None:
        """Start no more runs after the fleet's last day, while its batches finish."""
        await self._clock.sleep_until(first_due + timedelta(seconds=self._workload.period_seconds) - _LEAD)
        for name in daemon.services.catalog.config.schedules:
            await self._store.write(partial(control.pause, schedule_id=name))

    async def _edit(self, first_due: datetime, daemon: Daemon) -> None:
        runs = self._workload.runs
        for number in range(1, len(runs)):
            if runs[number] != runs[number - 1]:
                due = first_due + timedelta(seconds=number * self._workload.period_seconds)
                await self._clock.sleep_until(due - _LEAD)
                daemon.adopt(self._configure(runs[number]))

    def _answer(self, asked: Asked) -> Say:
        say = self._actor.answer(asked, _prompt_tokens(self._sim.exchanges[-1].billed))
        if self._listener:
            self._listener(self._clock.now(), asked, say)
        return say

    def _toolbox(self) -> type[Toolbox]:
        errands = self._actor.errands

        class Scripted(Toolbox):
            async def call(self, toolset: Toolset, tool: Tool, input: dict[str, Any]) -> Output:  # noqa: A002
                errand = errands.pop(input["id"])
                await anyio.sleep(errand.tool_seconds)
                return Output(text_of(errand.tokens, input["id"]))

        return Scripted

    def _hear(self, people: TaskGroup, event: Event) -> None:
        if event.event == "approval.requested":
            people.start_soon(self._approve, event.fields["approval_id"])
        elif event.event in _ENDINGS and event.fields["reason"] != Reason.PAUSED:
            self._unfinished -= 1
            if not self._unfinished:
                self._finished.set()

    async def _approve(self, wait_id: str) -> None:
        wait = await self._store.read(lambda tx: tx.get(Wait, wait_id))
        await anyio.sleep(self._actor.errands[wait.input["id"]].approval_seconds)
        await self._store.write(lambda tx: waits.answer(tx, tx.get(Wait, wait_id), WaitState.APPROVED))

    def _check(self) -> None:
        name, scripted = self._workload.name, self._workload.model_calls
        calls = [each for each in self._sim.exchanges if not each.is_ping]
        if len(calls) != scripted or self._actor.errands or any(each.error for each in self._sim.exchanges):
            raise WarmcronError(f"{name}: {len(calls)} calls were sent, not the {scripted} of its script.")
        tokens, due = sum(_prompt_tokens(each.billed) for each in calls), self._actor.scripted_tokens
        if abs(tokens - due) > _SIZE_TOLERANCE * due:
            raise WarmcronError(f"{name}: its calls had {tokens} input tokens, not the {due} of its script.")
        ledger, bill = sum(each.cost_usd for each in self._attempts), self._sim.bill(self._setting.prices)
        if ledger != bill:
            raise WarmcronError(f"{name}: the ledger says ${ledger}, and the simulator's bill ${bill}.")


def _prompt_tokens(billed: Billed) -> int:
    return billed.input + billed.cache_read + billed.cache_write_5m + billed.cache_write_1h
