"""A process among others on PostgreSQL: it shows that it is alive, and takes over from those that are not."""

import logging
import os
import socket
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial

import anyio
import sqlalchemy as sa
from procrastinate import App, PsycopgConnector
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Status as JobStatus

from warmcron.delivery.outbox import FINE, Audience, alert_on_change
from warmcron.runs import ownership
from warmcron.runs.journal import Services
from warmcron.store.nodes import HEARTBEAT, live_nodes
from warmcron.store.postgres import CONNECTION, defer_wake_ups
from warmcron.store.records import Node, Session
from warmcron.store.schema import sessions
from warmcron.store.transaction import Tx
from warmcron.workers.job_queue import JobQueue

# Counted in looks that reached the database, so that its own outage gets no node taken for dead.
_SILENT_LOOKS = 4
_STALLED_SECONDS = 10
_OVERDUE = timedelta(seconds=2)
_jobs = sa.table("procrastinate_jobs", sa.column("args"), sa.column("scheduled_at"))


@asynccontextmanager
async def joined(services: Services, is_daemon: bool) -> AsyncIterator[JobQueue]:
    for name in ("procrastinate", "psycopg"):  # the store reports an outage once, and in its own format
        logging.getLogger(name).addHandler(logging.NullHandler())
    connector = PsycopgConnector(
        conninfo=services.store.url, kwargs=CONNECTION, min_size=2, max_size=4, timeout=5
    )
    async with App(connector=connector).open_async() as app, anyio.create_task_group() as group:
        member = _Member(services, app, is_daemon)
        await member.enrol()
        group.start_soon(member.serve)
        yield JobQueue(app)
        group.cancel_scope.cancel()
    await services.store.write(lambda tx: tx.delete(Node, "id", services.owner))


class _Member:
    def __init__(self, services: Services, app: App, is_daemon: bool) -> None:
        self._services = services
        self._jobs = app.job_manager
        self._is_daemon = is_daemon
        self._started_at = services.store.clock.now()
        self._silences: Counter[str] = Counter()

    async def enrol(self) -> None:
        self._node = Node(
            id=self._services.owner,
            worker_id=await self._jobs.register_worker(),
            name=f"{socket.gethostname()} (process {os.getpid()})",
            is_daemon=self._is_daemon,
            config=await anyio.to_thread.run_sync(lambda: self._services.catalog.fingerprint),
            started_at=self._started_at,
        )
        await self._services.store.write(lambda tx: tx.put(self._node))

    async def serve(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self._beat)
            while True:
                try:
                    await self._look_around()
                except ConnectorException:
                    self._silences.clear()
                await anyio.sleep(HEARTBEAT.total_seconds())

    async def _beat(self) -> None:
        """Apart from the rest, since it must not wait for the journal's write lock."""
        while True:
            await anyio.sleep(HEARTBEAT.total_seconds())
            with suppress(ConnectorException):
                await self._jobs.update_heartbeat(self._node.worker_id)

    async def _look_around(self) -> None:
        store, catalog = self._services.store, self._services.catalog
        alive, silent = await store.read(_roll_call)
        fingerprint = await anyio.to_thread.run_sync(lambda: catalog.fingerprint)
        if self._node not in alive or self._node.config != fingerprint:
            await self.enrol()
        self._silences = Counter({owner: self._silences[owner] + 1 for owner in silent - {self._node.id}})
        dead = [owner for owner, looks in self._silences.items() if looks >= _SILENT_LOOKS]
        # Deleted, not retried: a frozen node that came back would close a retried job under its new owner.
        for job in await self._jobs.get_stalled_jobs(seconds_since_heartbeat=_STALLED_SECONDS):
            with suppress(ConnectorException):  # another node got there first
                await self._jobs.finish_job(job, JobStatus.FAILED, delete_job=True)
        await store.write(partial(self._tidy, dead, [node for node in alive if node.is_daemon]))

    def _tidy(self, dead: list[str], daemons: list[Node], tx: Tx) -> None:
        for owner in dead:
            ownership.recover_from(tx, owner)
            tx.delete(Node, "id", owner)
        if self._is_daemon:
            defer_wake_ups(tx, _due_without_a_job(tx))
            _compare_configs(tx, daemons, Audience(self._services.catalog.config.settings.runtime.notify))


def _roll_call(tx: Tx) -> tuple[list[Node], set[str]]:
    alive = live_nodes(tx)
    known = ownership.owners_at_work(tx) | {node.id for node in tx.where(Node)}
    return alive, known - {node.id for node in alive}


def _due_without_a_job(tx: Tx) -> list[Session]:
    """Its job went to a node that was stopping or died, or came a moment early by that node's clock."""
    due_jobs = _jobs.c.scheduled_at.is_(None) | (_jobs.c.scheduled_at <= sa.func.now())
    queued = sa.exists().where(
        _jobs.c.args.op("->>")(sa.literal_column("'run_id'")) == sessions.c.id, due_jobs
    )
    return tx.where(Session, sessions.c.wake_at <= tx.now - _OVERDUE, ~queued)


def _compare_configs(tx: Tx, daemons: list[Node], audience: Audience) -> None:
    others = [node.name for node in daemons if node.config != daemons[0].config]
    text = "All nodes have the same config again."
    if others:
        text = (
            f"The config on {', '.join(others)} differs from that on {daemons[0].name}. Make them the same."
        )
    if daemons:
        alert_on_change(tx, audience, "nodes", "config differs" if others else FINE, text)
