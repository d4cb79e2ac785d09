"""Starts the daemons, kills one at a seeded point, and starts it again."""

import multiprocessing
import random
import time
from collections.abc import Callable, Iterable
from contextlib import closing
from datetime import datetime
from itertools import cycle, islice
from multiprocessing.process import BaseProcess
from pathlib import Path

import anyio

from benchmarks.crashes import victim
from benchmarks.crashes.audit import Audit, audit
from benchmarks.crashes.outside import Outside
from benchmarks.crashes.strays import end_strays
from benchmarks.crashes.workloads.workload import Moment, Workload
from warmcron.store.records import Delivery, ScheduleState, Session
from warmcron.store.schema import deliveries, sessions
from warmcron.store.states import LIVE
from warmcron.store.store import Store
from warmcron.store.transaction import Tx
from warmcron.web import access

_PATIENCE_SECONDS = 300  # only a hang takes this long
_AIM_SECONDS = 6  # for the moment that a kill is aimed at

# Each life is forked with its imports done, or most of the time would go to starting Python.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [victim.__name__, "warmcron.providers.anthropic.client", "warmcron.web.server"]
)


class Ordeal:
    """One daemon on SQLite, or with `url` any number of nodes on PostgreSQL."""

    def __init__(
        self,
        root: Path,
        kinds: Iterable[type[Workload]],
        seed: int,
        url: str | None = None,
        nodes: int = 1,
        *,
        delivers: bool = True,
    ) -> None:
        self._root, self._url = root, url
        self._random = random.Random(seed)
        now = time.time()
        # PostgreSQL times its jobs by its own clock.
        self._time = victim.FastTime(now, speed=1, start=now) if url else victim.FastTime(now)
        self._outside = Outside(root, self._time.clock, kinds, seed, delivers=delivers)
        self._scene, self._workloads = self._outside.scene, self._outside.workloads
        self._scene.state_dirs = [root / f"node-{each}" for each in range(nodes)]
        self._daemons: dict[Path, BaseProcess] = {}  # by state folder

    async def undergo(self, kills: int) -> Audit:
        async with self._outside.serving():
            self._outside.configure(enabled=True)
            try:
                since, until = await self._live_through(kills)
            finally:
                for daemon in self._daemons.values():
                    daemon.kill()
                    daemon.join()
                strays = await end_strays(self._root)
        return await self._look(lambda tx: audit(tx, self._outside, since, until, strays))

    async def _live_through(self, kills: int) -> tuple[datetime, datetime]:
        """Kill, and then let the work come to rest. Returns the span whose due times are owed."""
        periods = self._outside.periods
        for state_dir in self._scene.state_dirs:
            await self._start(state_dir)
        await self._until_listening()
        await self._until(lambda tx: len(tx.get_many(ScheduleState, list(periods))) == len(periods))
        since = self._time.clock.now()
        async with anyio.create_task_group() as operator:
            operator.start_soon(self._attend)
            async with anyio.create_task_group() as drivers:
                for each in self._workloads:
                    drivers.start_soon(each.drive)
                for moment in islice(cycle(self._aims()), kills):
                    await self._until(_can_take_a_crash)
                    await self._aim(moment)
                    await self._kill_and_restart(self._random.choice(self._scene.state_dirs))
                self._scene.is_over, until = True, self._time.clock.now()

            def has_caught_up(tx: Tx) -> bool:
                states = tx.get_many(ScheduleState, list(periods))
                return all(each.accounted_until + periods[each.id] > until for each in states) and all(
                    each.is_done(tx) for each in self._workloads
                )

            await self._until(has_caught_up)
            self._outside.configure(enabled=False)
            await self._until(_at_rest)
            operator.cancel_scope.cancel()
        return since, until

    def _aims(self) -> list[Moment | None]:
        """One kill around each moment of the work, and half as many again at any time."""
        moments = [moment for each in self._workloads for moment in each.moments]
        aims = [*moments, *[None] * ((len(moments) + 1) // 2)]
        self._random.shuffle(aims)
        return aims

    async def _aim(self, moment: Moment | None) -> None:
        delay = self._random.uniform(0, 0.12 if moment else 2)
        if moment:
            with anyio.move_on_after(_AIM_SECONDS):
                await self._scene.next(moment)
        await anyio.sleep(delay)

    async def _kill_and_restart(self, state_dir: Path) -> None:
        self._check_alive()
        daemon = self._daemons.pop(state_dir)
        daemon.kill()
        daemon.join()
        access.withdraw(state_dir)  # its port may be another program's by the next event
        await anyio.sleep(self._random.choice([0, 0, 0, 0, 0, 2]))
        await self._start(state_dir)

    async def _start(self, state_dir: Path) -> None:
        environ = self._outside.environ | {"WARMCRON_RUNTIME__STATE_DIR": state_dir.name}
        if self._url:
            environ |= {"WARMCRON_RUNTIME__DATABASE_URL": self._url, "WARMCRON_RUNTIME__NODE_TIMEOUT": "3s"}
        daemon = _PROCESSES.Process(target=victim.live, args=(self._root, environ, self._time))
        await anyio.to_thread.run_sync(daemon.start)
        self._daemons[state_dir] = daemon

    def _check_alive(self) -> None:
        for daemon in self._daemons.values():
            if daemon.exitcode is not None:
                raise RuntimeError(f"A daemon ended by itself, with status {daemon.exitcode}.")

    async def _attend(self) -> None:
        def attend(tx: Tx) -> None:
            for each in self._workloads:
                each.attend(tx)

        while True:
            await anyio.sleep(0.5)
            await self._look(attend)

    async def _until_listening(self) -> None:
        with anyio.fail_after(_PATIENCE_SECONDS):
            while not all(map(access.published, self._daemons)):
                self._check_alive()
                await anyio.sleep(0.05)

    async def _until(self, holds: Callable[[Tx], bool]) -> None:
        with anyio.fail_after(_PATIENCE_SECONDS):
            while not await self._look(holds):
                self._check_alive()
                await anyio.sleep(0.2)

    async def _look[T](self, work: Callable[[Tx], T]) -> T:
        """No connection stays open, so that recovery after a kill is the next daemon's own."""
        state_dir = self._root / "observer" if self._url else self._scene.state_dirs[0]

        def transact() -> T:
            with closing(Store(state_dir, self._time.clock, url=self._url)) as store:
                return store.transact(work)

        return await anyio.to_thread.run_sync(transact)


def _can_take_a_crash(tx: Tx) -> bool:
    """Five crashes with no reply between them fail a run. Only a busy machine comes near that."""
    return all(each.streaks.crashes < 3 for each in tx.find_by(Session, status=LIVE))


def _at_rest(tx: Tx) -> bool:
    firing = any(each.timetable for each in tx.where(ScheduleState))
    live = tx.where(Session, sessions.c.status.in_(LIVE))
    return not (firing or live or tx.where(Delivery, deliveries.c.due_at.is_not(None)))
