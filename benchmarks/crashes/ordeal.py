"""Starts the daemon, kills it at a seeded point, and starts it again."""

import multiprocessing
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing
from datetime import timedelta
from multiprocessing.process import BaseProcess
from pathlib import Path

import anyio

from benchmarks.crashes import victim
from benchmarks.crashes.audit import Audit, audit
from benchmarks.crashes.outside import PERIODS, Moment, Outside
from warmcron.runs.tools import waits
from warmcron.store.records import Delivery, ScheduleState, Session, Wait
from warmcron.store.schema import deliveries, sessions
from warmcron.store.states import LIVE, WaitState
from warmcron.store.store import Store
from warmcron.store.transaction import Tx

_APPROVAL_TAKES = timedelta(minutes=6)  # long enough for a keep-alive
_PATIENCE_SECONDS = 120  # only a hang takes this long
_AIM_SECONDS = 15  # for the moment that a kill is aimed at

# Each life is forked with its imports done, or most of the time would go to starting Python.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([victim.__name__, "warmcron.providers.anthropic.client"])


class Ordeal:
    def __init__(self, root: Path, seed: int) -> None:
        self._root = root
        self._random = random.Random(seed)
        self._time = victim.FastTime(time.time())
        self._outside = Outside(root, self._time.clock)

    async def undergo(self, kills: int) -> Audit:
        """Of each six kills, two come at any time and the others around one moment each."""
        async with self._outside.serving():
            self._outside.configure(enabled=True)
            async with self._life():
                await self._until(lambda tx: len(tx.where(ScheduleState)) == len(PERIODS))
                since = self._time.clock.now()
                await self._aim(None)
            for kill in range(1, kills):
                await anyio.sleep(self._random.choice([0, 0, 0, 0, 0, 2]))
                async with self._life():
                    await self._aim([None, *Moment, None][kill % 6])
            until = self._time.clock.now()
            async with self._life() as daemon:
                await self._until(
                    lambda tx: all(
                        each.accounted_until + PERIODS[each.id] > until for each in tx.where(ScheduleState)
                    )
                )
                self._outside.configure(enabled=False)
                await self._until(_at_rest)
                daemon.terminate()
                await anyio.to_thread.run_sync(daemon.join, _PATIENCE_SECONDS)
        return await self._look(lambda tx: audit(tx, self._outside, since, until))

    @asynccontextmanager
    async def _life(self) -> AsyncIterator[BaseProcess]:
        daemon = _PROCESSES.Process(target=victim.live, args=(self._root, self._outside.environ, self._time))
        await anyio.to_thread.run_sync(daemon.start)
        async with anyio.create_task_group() as group:
            group.start_soon(self._approve)
            try:
                yield daemon
            finally:
                ended_by_itself = daemon.exitcode
                daemon.kill()
                daemon.join()
            group.cancel_scope.cancel()
        if ended_by_itself:
            raise RuntimeError(f"The daemon ended by itself, with status {ended_by_itself}.")

    async def _aim(self, moment: Moment | None) -> None:
        delay = self._random.uniform(0, 0.12 if moment else 2)
        if moment:
            with anyio.move_on_after(_AIM_SECONDS):
                await self._outside.next(moment)
        await anyio.sleep(delay)

    async def _approve(self) -> None:
        def approve(tx: Tx) -> None:
            for wait in tx.find_by(Wait, state=WaitState.OPEN):
                if wait.opened_at + _APPROVAL_TAKES < tx.now < wait.expires_at:
                    waits.answer(tx, wait, WaitState.APPROVED)

        while True:
            await anyio.sleep(0.5)
            await self._look(approve)

    async def _until(self, holds: Callable[[Tx], bool]) -> None:
        with anyio.fail_after(_PATIENCE_SECONDS):
            while not await self._look(holds):  # noqa: ASYNC110 (another process brings it about)
                await anyio.sleep(0.2)

    async def _look[T](self, work: Callable[[Tx], T]) -> T:
        """No connection stays open, so that recovery after a kill is the next daemon's own."""

        def transact() -> T:
            with closing(Store(self._root / ".warmcron", self._time.clock)) as store:
                return store.transact(work)

        return await anyio.to_thread.run_sync(transact)


def _at_rest(tx: Tx) -> bool:
    firing = any(each.timetable for each in tx.where(ScheduleState))
    live = tx.where(Session, sessions.c.status.in_(LIVE))
    return not (firing or live or tx.where(Delivery, deliveries.c.due_at.is_not(None)))
