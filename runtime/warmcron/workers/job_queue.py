"""The dispatcher on PostgreSQL: a Procrastinate worker, which also sends the node's heartbeats.

Every due run has a job. The job commits with the row that makes the run due, and is closed only after
`advance` has claimed the run or found it no longer due. That holds whichever node closes it, so a job
may safely be retried, or run twice.
"""

import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from typing import Any

import anyio
import psycopg
from procrastinate import App, PsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job
from procrastinate.manager import JobManager
from procrastinate.worker import Worker

from warmcron.store.connections import Pool, queue_pool
from warmcron.store.jobs import ADVANCE, defer_missing
from warmcron.store.store import Store
from warmcron.store.transaction import Topic
from warmcron.workers.active_runs import ActiveRuns

_POLL_SECONDS = 0.5  # a job is announced when it is made, but not when it falls due or is retried
_DAY_SECONDS = timedelta(days=1).total_seconds()
_FAILURES_BEFORE_REPORTING = 6  # leaves the journal time to report an outage of the whole database


class _TryAgain(Exception):
    """The job's run may still be due, so Procrastinate must queue the job again."""


@asynccontextmanager
async def open_queue(store: Store) -> AsyncIterator[JobQueue]:
    """Run a worker for the block. It takes no job until `dispatch` is called."""
    assert store.url
    for name in ("procrastinate", "psycopg"):  # the store reports an outage once, and in its own format
        logging.getLogger(name).addHandler(logging.NullHandler())
    async with (
        queue_pool(store.url, store.timings) as pool,
        App(connector=PsycopgConnector()).open_async(pool) as app,
        anyio.create_task_group() as group,
    ):
        queue = JobQueue(app, pool, store)
        group.start_soon(queue.run_worker)
        while queue.worker.worker_id is None:  # noqa: ASYNC110 (Procrastinate has no event for it)
            await anyio.sleep(0.01)
        yield queue
        queue.is_closing = True
        queue.worker.stop()


class JobQueue(JobManager):
    """Procrastinate's job manager, changed so that its worker outlasts an outage, a drain and a reload."""

    def __init__(self, app: App, pool: Pool, store: Store) -> None:
        super().__init__(app.connector)
        self.is_closing = False
        self.may_have_lost_jobs = False  # a connection broke, perhaps while it fetched or closed one
        self._pool, self._store = pool, store
        self._active: ActiveRuns | None = None
        self._failures = 0  # since the last fetch, while the journal itself was in reach
        app.job_manager = self
        app.task(name=ADVANCE, retry=True)(self._advance)
        self.worker = Worker(
            app,
            concurrency=sys.maxsize,  # `fetch_job` keeps to the limit, which a reload can change
            fetch_job_polling_interval=_POLL_SECONDS,
            abort_job_polling_interval=_DAY_SECONDS,  # runs are cancelled in the journal
            update_heartbeat_interval=store.timings.heartbeat.total_seconds(),
            stalled_worker_timeout=_DAY_SECONDS,  # before a silent worker's row is deleted
            delete_jobs="always",
            install_signal_handlers=False,
        )

    async def run_worker(self) -> None:
        while not self.is_closing:
            async with self._tolerating_errors(pause=_POLL_SECONDS):
                await self.worker.run()

    async def replace_worker(self, announce: Callable[[int], Awaitable[None]]) -> None:
        """Go on under a new worker id. The jobs of the old one become stalled, and so are retried."""
        async with self._tolerating_errors():
            await announce(new := await self.register_worker())
            old, self.worker.worker_id, self.may_have_lost_jobs = self.worker.worker_id, new, False
            await self.unregister_worker(old or 0)

    async def dispatch(self, active: ActiveRuns) -> None:
        await self._store.write(defer_missing)
        self._active = active
        async with anyio.create_task_group() as group:
            group.start_soon(self._retry_stalled_jobs)
            group.start_soon(active.stop_all_after_a_freeze)
            while not active.is_drained:
                if active.runs:
                    active.stop(await self._store.read(active.to_stop))
                await anyio.sleep(self._store.clock.poll_seconds)
            group.cancel_scope.cancel()

    async def _advance(self, run_id: str, due_at: str | None = None) -> None:
        """The task of every job."""
        active, clock = self._active, self._store.clock
        assert active
        due = datetime.fromisoformat(due_at) if due_at else clock.now()
        if (early := clock.seconds_until(due)) > 0:
            await anyio.sleep(min(early, _POLL_SECONDS))  # this node's clock is behind
        if run := active.runs.get(run_id):  # the job may be for what follows the run's release
            await run.wait()
        if clock.now() < due or run_id in active.runs or not active.has_room:
            raise _TryAgain
        if not await active.start(run_id).wait() or clock.now() < due:  # a clock can step back
            raise _TryAgain

    async def _retry_stalled_jobs(self) -> None:
        timings = self._store.timings
        while True:
            async with self._tolerating_errors():
                silence = timings.node_timeout.total_seconds()
                for job in await self.get_stalled_jobs(seconds_since_heartbeat=silence):
                    await self.retry_job(job)
            await anyio.sleep(timings.heartbeat.total_seconds())

    # The worker calls these five, and would stop at an error in one of them.

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        """Wait for a free slot, and then fetch a job."""
        while self._active and not self._active.services.draining:
            if self._active.has_room:
                async with self._tolerating_errors():
                    job = await super().fetch_job(queues, self.worker.worker_id or worker_id)
                    if self._failures >= _FAILURES_BEFORE_REPORTING:
                        self._store.report("info", "store.recovered")
                    self._failures = 0
                    return job
                break
            await self._store.wait_for(Topic.RUNS, None)
        return None

    async def finish_job(self, *args: Any, **kwargs: Any) -> None:
        async with self._tolerating_errors():
            await super().finish_job(*args, **kwargs)

    async def retry_job(self, *args: Any, **kwargs: Any) -> None:
        async with self._tolerating_errors():
            await super().retry_job(*args, **kwargs)

    async def update_heartbeat(self, worker_id: int) -> None:
        async with self._tolerating_errors():
            await super().update_heartbeat(worker_id)

    async def listen_for_jobs(self, **kwargs: Any) -> None:
        while True:
            async with self._tolerating_errors(pause=_POLL_SECONDS):
                await super().listen_for_jobs(**kwargs)

    @asynccontextmanager
    async def _tolerating_errors(self, pause: float = 0) -> AsyncIterator[None]:
        """Suppress a database error, and report several in a row as an outage."""
        try:
            yield
        except ConnectorException as error:
            if isinstance(error.__cause__, psycopg.errors.RaiseException):
                return  # another node has closed or retried the job
            if isinstance(error.__cause__, psycopg.OperationalError):
                self.may_have_lost_jobs = True
                await self._pool.drain()  # trying each broken connection in turn would delay the heartbeat
            if self._store.trouble is None:
                self._failures += 1
                if self._failures == _FAILURES_BEFORE_REPORTING:
                    cause = str(error.__cause__ or error).partition("\n")[0]
                    text = f"The job queue cannot be used: {cause}."
                    self._store.report("error", "store.unavailable", error=text)
            await anyio.sleep(pause)
