"""The dispatcher that takes due runs from Procrastinate, which gives each job to one node."""

import logging
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from datetime import timedelta
from functools import partial

import anyio
import sqlalchemy as sa
from procrastinate import App, PsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Job
from procrastinate.jobs import Status as JobStatus
from procrastinate.manager import JobManager
from procrastinate.worker import Worker
from psycopg_pool import AsyncConnectionPool

from warmcron.store.connections import WatchedAsyncConnection, connection_options
from warmcron.store.jobs import ADVANCE, defer_wake_ups
from warmcron.store.records import Session
from warmcron.store.schema import sessions
from warmcron.store.states import Source
from warmcron.store.store import Store
from warmcron.store.transaction import Topic, Tx
from warmcron.workers.active_runs import ActiveRuns

_POLL_SECONDS = 0.5  # a timer's job is announced when it is made, not when it falls due
_RECONNECT_SECONDS = 1
_FORGET_AFTER = timedelta(days=1)  # a silent worker's row; longer than an outage that it could outlive
_FAILURES_BEFORE_REPORTING = 6  # more than the pool can have of connections that a restart has broken
_OVERDUE = timedelta(seconds=2)
_jobs = sa.table("procrastinate_jobs", sa.column("args"), sa.column("status"), sa.column("scheduled_at"))


@asynccontextmanager
async def open_queue(store: Store) -> AsyncIterator["JobQueue"]:
    assert store.url
    for name in ("procrastinate", "psycopg"):  # the store reports an outage once, and in its own format
        logging.getLogger(name).addHandler(logging.NullHandler())
    # Procrastinate's own pool backs off for minutes, which would silence the heartbeat after an outage.
    pool = AsyncConnectionPool(
        connection_class=WatchedAsyncConnection,
        kwargs=connection_options(store.url),
        configure=partial(_configure, store.timings.connection_silence),
        min_size=2,
        max_size=4,
        timeout=store.timings.heartbeat.total_seconds(),
        reconnect_timeout=_RECONNECT_SECONDS,
        open=False,
    )
    async with pool, App(connector=PsycopgConnector()).open_async(pool) as app:
        yield JobQueue(app, store)


async def _configure(silence: timedelta, connection: WatchedAsyncConnection) -> None:
    """Turn on autocommit, so that a frozen node holds no lock on a job."""
    connection.silence = silence
    await connection.set_autocommit(True)


class _Jobs(JobManager):
    def __init__(self, app: App, store: Store) -> None:
        super().__init__(app.connector)
        self._store = store
        self._failures = 0  # in a row, while the journal itself was in reach

    @contextmanager
    def trying(self) -> Iterator[None]:
        """Suppress a queue error that the caller will retry, and report several in a row as an outage."""
        try:
            yield
        except ConnectorException as error:
            self._failures += self._store.trouble is None
            if self._failures == _FAILURES_BEFORE_REPORTING and self._store.trouble is None:
                cause = str(error.__cause__ or error).partition("\n")[0]
                self._store.report(
                    "error", "store.unavailable", error=f"The job queue cannot be used: {cause}."
                )

    async def fetch_job(self, queues: Iterable[str] | None, worker_id: int) -> Job | None:
        job = await super().fetch_job(queues, worker_id)
        if self._failures >= _FAILURES_BEFORE_REPORTING:
            self._store.report("info", "store.recovered")
        self._failures = 0
        return job

    async def finish_job(self, job: Job, status: JobStatus, delete_job: bool) -> None:
        # Another node has cleared it away, or will. Nothing waits for a job to be closed.
        with suppress(ConnectorException):
            await super().finish_job(job, status, delete_job)


class JobQueue:
    def __init__(self, app: App, store: Store) -> None:
        self.jobs = app.job_manager = _Jobs(app, store)
        self._app = app
        self._worker: Worker | None = None

    async def dispatch(self, active: ActiveRuns) -> None:
        """Start a run for each job from the queue, until this process has drained."""
        services, poll = active.services, active.services.store.clock.poll_seconds

        # A job only waits for its run, so that losing the queue's connection drops no reply in flight.
        @self._app.task(name=ADVANCE)
        async def advance(run_id: str) -> None:
            while not services.draining:
                if run_id in active.runs:
                    # Unless this job is for what comes after the run is given back, it only blocks a slot.
                    if not await services.store.read(partial(_is_due, run_id)):
                        return
                elif active.has_room:  # runs outlive a worker that was restarted
                    await active.take(run_id).wait()
                    return
                await services.store.wait_for(Topic.RUNS, None)

        async with anyio.create_task_group() as mending:
            mending.start_soon(self._mend, services.store)
            mending.start_soon(_drop_all_after_a_freeze, active)
            async with anyio.create_task_group() as fetching:
                fetching.start_soon(self._fetch, active)
                while self._worker or not active.is_drained:
                    if active.runs:
                        active.stop(await services.store.read(partial(_to_stop, active, list(active.runs))))
                    if self._worker and (services.draining or self._worker.concurrency != active.slots):
                        self._worker.stop()
                    await anyio.sleep(poll)
            mending.cancel_scope.cancel()

    async def _fetch(self, active: ActiveRuns) -> None:
        """Run Procrastinate's worker, and restart it when a broken connection ends it."""
        while not active.services.draining:
            self._worker = Worker(
                self._app,
                concurrency=active.slots,
                fetch_job_polling_interval=_POLL_SECONDS,
                stalled_worker_timeout=_FORGET_AFTER.total_seconds(),
                shutdown_graceful_timeout=0,
                delete_jobs="always",
                install_signal_handlers=False,
            )
            with self.jobs.trying():
                await self._worker.run()
            self._worker = None
            if not active.services.draining:
                await anyio.sleep(_RECONNECT_SECONDS)

    async def _mend(self, store: Store) -> None:
        while True:
            if await store.read(_due_without_a_job):
                await store.write(lambda tx: defer_wake_ups(tx, _due_without_a_job(tx)))
            # Deleted, not retried: a thawed node would close a retried job under its new owner.
            with suppress(ConnectorException):
                for job in await self.jobs.get_stalled_jobs():
                    await self.jobs.finish_job(job, JobStatus.FAILED, delete_job=True)
            await anyio.sleep(_OVERDUE.total_seconds())


async def _drop_all_after_a_freeze(active: ActiveRuns) -> None:
    """Stop every active run if this process was frozen for long enough to lose them.

    The database is not asked, since a request that was about to leave would not wait for the answer.
    """
    while True:
        before = anyio.current_time()
        await anyio.sleep(_POLL_SECONDS)
        if anyio.current_time() - before > active.services.store.timings.node_timeout.total_seconds():
            active.stop(list(active.runs))


def _is_due(run_id: str, tx: Tx) -> bool:
    return bool(tx.where(Session, sessions.c.id == run_id, sessions.c.wake_at <= tx.now))


def _to_stop(active: ActiveRuns, in_hand: list[str], tx: Tx) -> list[str]:
    """List the active runs that were cancelled, or that another node has taken over."""
    taken = sa.select(sessions.c.id).where(
        sessions.c.id.in_(in_hand), sessions.c.owner != active.services.owner, sessions.c.wake_at.is_(None)
    )
    return [*active.cancelled(tx), *tx.connection.scalars(taken)]


def _due_without_a_job(tx: Tx) -> list[Session]:
    """List the overdue sessions that have no job in the queue.

    The job went to a node that was full, stopping or dying, or came early by that node's clock.
    """
    queued = sa.select(_jobs.c.args.op("->>")(sa.literal_column("'run_id'"))).where(
        _jobs.c.status == sa.literal_column("'todo'"),
        _jobs.c.scheduled_at.is_(None) | (_jobs.c.scheduled_at <= sa.func.now()),
    )
    overdue = sessions.c.wake_at <= tx.now - _OVERDUE
    return tx.where(Session, overdue, sessions.c.source != Source.FOLLOW_UP, sessions.c.id.not_in(queued))
