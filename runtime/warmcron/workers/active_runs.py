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

# In the WHERE clause, the test would send SQLite by the index on `wake_at` through every ended session.
_MUST_STOP = sa.select(
    sessions.c.id,
    (sessions.c.status == Status.RUNNING) & sessions.c.outcome.is_not(None)
    | (sessions.c.owner != sa.bindparam("owner")) & sessions.c.wake_at.is_(None),
).where(sessions.c.id.in_(sa.bindparam("active")))


class ActiveRun:
    def __init__(self) -> None:
        self.scope = anyio.CancelScope()
        self.stopped = anyio.Event()
        self.returned = False

    async def wait(self) -> bool:
        """Wait for the run's task to end. Return False if `advance` was stopped or raised an error."""
        await self.stopped.wait()
        return self.returned


class ActiveRuns:
    def __init__(self, services: Services, tasks: TaskGroup) -> None:
        self.services = services
        self.runs: dict[str, ActiveRun] = {}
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

    def start(self, run_id: str) -> ActiveRun:
        run = self.runs[run_id] = ActiveRun()
        self._tasks.start_soon(self._work_on, run_id, run)
        return run

    def to_stop(self, tx: Tx) -> list[str]:
        """List the active runs that were cancelled, or that another process has taken over."""
        values = {"active": list(self.runs), "owner": self.services.owner}
        rows = tx.connection.execute(_MUST_STOP, values) if self.runs else ()
        return [run_id for run_id, must_stop in rows if must_stop]

    def stop(self, run_ids: list[str]) -> None:
        for run_id in run_ids:
            if run_id in self.runs:
                self.runs[run_id].scope.cancel()

    async def stop_all_after(self, grace: timedelta) -> None:
        await anyio.sleep(grace.total_seconds())
        self.stop(list(self.runs))

    async def stop_all_after_a_freeze(self) -> None:
        """Stop every run whenever this process was frozen for long enough to lose its runs to another node.

        The database is not asked, since a request that was about to leave would not wait for the answer.
        """
        store = self.services.store
        while True:
            before = anyio.current_time()
            await anyio.sleep(store.clock.poll_seconds)
            if anyio.current_time() - before > store.timings.node_timeout.total_seconds():
                self.stop(list(self.runs))

    async def _work_on(self, run_id: str, run: ActiveRun) -> None:
        services, crash = self.services, None
        try:
            with run.scope:
                try:
                    await advance(services, run_id)
                    run.returned = True
                except Exception:  # a fault in one run must not take the others down
                    crash = f"It hit a fault in warmcron.\n{traceback.format_exc()}"
            if crash or run.scope.cancel_called:
                await services.store.write(lambda tx: ownership.interrupt(tx, run_id, services.owner, crash))
        finally:
            del self.runs[run_id]
            run.stopped.set()
            services.store.notify(Topic.RUNS)
