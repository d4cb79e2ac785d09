"""Calls advance for each run that is due, up to a number at once, in this process."""

import traceback
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

import anyio
import sqlalchemy as sa

from warmcron import presence
from warmcron.runs import ownership
from warmcron.runs.journal import Services
from warmcron.runs.loop import advance
from warmcron.runs.warmth.keeper import Keeper
from warmcron.store.schema import sessions
from warmcron.store.states import Source, Status
from warmcron.store.transaction import Topic, Tx
from warmcron.workers.recovery import sweep

Scope = Sequence[sa.ColumnElement[bool]]
EVERY_OCCURRENCE: Scope = (sessions.c.source != Source.FOLLOW_UP,)  # a question stays with its asker


@asynccontextmanager
async def working(services: Services, scope: Scope, between_runs: bool = False) -> AsyncIterator[None]:
    """Advance runs and keep them warm. On leaving, what is in flight gets a grace period to finish."""
    worker = _Worker(services, scope)
    async with anyio.create_task_group() as countdown:
        async with anyio.create_task_group() as paid_work:
            paid_work.start_soon(worker.serve)
            paid_work.start_soon(Keeper(services, scope, between_runs).serve)
            yield
            services.draining = True
            services.store.ring(Topic.RUNS)
            services.store.ring(Topic.PINGS)
            countdown.start_soon(worker.stop_after, services.catalog.config.settings.runtime.shutdown_grace)
        countdown.cancel_scope.cancel()


@dataclass(frozen=True)
class _Outlook:
    due: Sequence[str]
    stopped: Sequence[str]
    next_due: datetime | None


class _Worker:
    def __init__(self, services: Services, scope: Scope) -> None:
        self._services = services
        self._active: dict[str, anyio.CancelScope] = {}
        ready = sa.select(sessions.c.id).where(sessions.c.wake_at <= sa.bindparam("now"), *scope)
        # Work under way goes before work not yet begun: it has money reserved and a cache that is cooling.
        begun = sessions.c.started_at.is_not(None) | sessions.c.parent_id.is_not(None)
        self._due = ready.order_by(begun.desc(), sessions.c.wake_at).limit(sa.bindparam("limit"))
        self._next = sa.select(sa.func.min(sessions.c.wake_at)).where(
            sessions.c.wake_at > sa.bindparam("now"), *scope
        )
        self._stopped = sa.select(sessions.c.id).where(
            sessions.c.status == Status.RUNNING, sessions.c.outcome.is_not(None)
        )

    async def serve(self) -> None:
        """Returns once the services are draining and every run has been given back."""
        services, store = self._services, self._services.store
        await sweep(store)
        async with anyio.create_task_group() as group:
            while self._active or not services.draining:
                if presence.dead_workers(store.state_dir):
                    await sweep(store)
                outlook = await store.read(self._look)
                for run_id in outlook.stopped:
                    if scope := self._active.get(run_id):
                        scope.cancel()
                for run_id in outlook.due:
                    if run_id not in self._active and self._has_room() and not services.draining:
                        self._active[run_id] = anyio.CancelScope()
                        group.start_soon(self._work_on, run_id)
                await store.wait_for(Topic.RUNS, outlook.next_due)

    async def stop_after(self, grace: timedelta) -> None:
        await anyio.sleep(grace.total_seconds())
        for scope in self._active.values():
            scope.cancel()

    @property
    def _slots(self) -> int:
        return self._services.catalog.config.settings.runtime.max_concurrent_runs

    def _has_room(self) -> bool:
        return len(self._active) < self._slots

    def _look(self, tx: Tx) -> _Outlook:
        select = tx.connection.scalars
        # A run that was handed out a moment ago still looks due, so ask for more than there is room for.
        return _Outlook(
            due=select(self._due, {"now": tx.now, "limit": self._slots}).all() if self._has_room() else (),
            stopped=select(self._stopped).all() if self._active else (),
            next_due=tx.scalar(self._next, now=tx.now),
        )

    async def _work_on(self, run_id: str) -> None:
        services, crash = self._services, None
        try:
            with self._active[run_id] as scope:
                try:
                    await advance(services, run_id)
                except Exception:  # a fault in one run must not take the others down
                    crash = f"It hit a fault in warmcron.\n{traceback.format_exc()}"
            if crash or scope.cancel_called:
                await services.store.write(lambda tx: ownership.interrupt(tx, run_id, services.owner, crash))
        finally:
            del self._active[run_id]
            services.store.ring(Topic.RUNS)
