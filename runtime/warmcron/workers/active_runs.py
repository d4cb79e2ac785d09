"""The runs that this process is advancing, each in its own task."""

import traceback
from datetime import timedelta

import anyio
import sqlalchemy as sa
from anyio.abc import TaskGroup

from warmcron.runs.lease import Services
from warmcron.runs.lifecycle import ownership
from warmcron.runs.loop import advance
from warmcron.store.schema import sessions
from warmcron.store.states import Status
from warmcron.store.transaction import Topic, Tx

_STOPPED = sa.select(sessions.c.id).where(
    sessions.c.status == Status.RUNNING, sessions.c.outcome.is_not(None)
)


class ActiveRuns:
    def __init__(self, services: Services, tasks: TaskGroup) -> None:
        self.services = services
        self.runs: dict[str, tuple[anyio.CancelScope, anyio.Event]] = {}
        self._tasks = tasks

    @property
    def slots(self) -> int:
        return self.services.catalog.config.settings.runtime.max_concurrent_runs

    @property
    def has_room(self) -> bool:
        return len(self.runs) < self.slots and not self.services.draining

    @property
    def is_drained(self) -> bool:
        return self.services.draining and not self.runs

    def take(self, run_id: str) -> anyio.Event:
        """Start advancing a run, unless it is active already. Return an event that is set when it stops."""
        if run_id not in self.runs:
            self.runs[run_id] = anyio.CancelScope(), anyio.Event()
            self._tasks.start_soon(self._work_on, run_id)
        return self.runs[run_id][1]

    def cancelled(self, tx: Tx) -> list[str]:
        """List the running sessions whose outcome was decided elsewhere, as by a cancel."""
        return list(tx.connection.scalars(_STOPPED)) if self.runs else []

    def stop(self, run_ids: list[str]) -> None:
        for run_id in run_ids:
            if run_id in self.runs:
                self.runs[run_id][0].cancel()

    async def stop_all_after(self, grace: timedelta) -> None:
        await anyio.sleep(grace.total_seconds())
        self.stop(list(self.runs))

    async def _work_on(self, run_id: str) -> None:
        services, crash = self.services, None
        scope, given_back = self.runs[run_id]
        try:
            with scope:
                try:
                    await advance(services, run_id)
                except Exception:  # a fault in one run must not take the others down
                    crash = f"It hit a fault in warmcron.\n{traceback.format_exc()}"
            if crash or scope.cancel_called:
                await services.store.write(lambda tx: ownership.interrupt(tx, run_id, services.owner, crash))
        finally:
            del self.runs[run_id]
            given_back.set()
            services.store.notify(Topic.RUNS)
