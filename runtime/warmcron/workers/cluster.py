"""Cluster membership on PostgreSQL: heartbeats, takeover from dead nodes, and comparison of configs."""

import os
import socket
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

import anyio
from procrastinate.exceptions import ConnectorException

from warmcron.delivery.outbox import FINE, Audience, alert_on_change
from warmcron.runs.lease import Services
from warmcron.runs.lifecycle import ownership
from warmcron.store.nodes import live_nodes, out_of_step
from warmcron.store.records import Node
from warmcron.store.transaction import Tx
from warmcron.workers.job_queue import JobQueue, open_queue

_ROLLOUT = timedelta(minutes=5)  # for an edit to reach every node, before anyone is told of the difference


@asynccontextmanager
async def joined(services: Services, is_daemon: bool) -> AsyncIterator[JobQueue]:
    async with open_queue(services.store) as queue:
        member = _Member(services, queue, is_daemon)
        await member.enrol()
        async with anyio.create_task_group() as group:
            group.start_soon(member.beat)
            group.start_soon(member.keep_watch)
            yield queue
            group.cancel_scope.cancel()
        await member.leave()


class _Member:
    def __init__(self, services: Services, queue: JobQueue, is_daemon: bool) -> None:
        self._services = services
        self._store = services.store
        self._jobs = queue.jobs
        self._silent_after = 3 * self._store.timings.heartbeat
        self._silences: Counter[str] = Counter()
        self._differed: bool | None = None  # what it last told the journal of the configs
        now = self._store.clock.now()
        self._node = Node(
            id=services.owner,
            worker_id=0,
            name=f"{socket.gethostname()} (process {os.getpid()})",
            is_daemon=is_daemon,
            config="",
            configured_at=now,
            started_at=now,
        )

    async def enrol(self) -> None:
        while True:
            with self._jobs.trying():
                self._node = replace(self._node, worker_id=await self._jobs.register_worker())
                break
            await anyio.sleep(self._store.timings.heartbeat.total_seconds())
        await self._note_config()
        await self._store.write(lambda tx: tx.put(self._node))

    async def leave(self) -> None:
        """Remove this node from the cluster. If the database is down, another node does so later."""
        with suppress(ConnectorException):
            await self._jobs.unregister_worker(self._node.worker_id)
            await self._store.write(lambda tx: tx.delete(Node, "id", self._node.id))

    async def beat(self) -> None:
        """Send heartbeats. This is its own task, since it must not wait for the journal's write lock."""
        while True:
            await anyio.sleep(self._store.timings.heartbeat.total_seconds())
            with suppress(ConnectorException):
                await self._jobs.update_heartbeat(self._node.worker_id)

    async def keep_watch(self) -> None:
        while True:
            alive, silent = await self._store.read(partial(_roll_call, self._silent_after))
            if self._node.id not in {node.id for node in alive}:  # it was frozen or cut off
                self._silences.clear()
                await self.enrol()
            elif await self._note_config() or self._store.trouble:  # which only a write clears
                await self._store.write(lambda tx: tx.put(self._node))
            else:
                await self._take_over_from(silent)
                await self._compare_configs(alive)
            await anyio.sleep(self._store.timings.heartbeat.total_seconds())

    async def _note_config(self) -> bool:
        """Update this node's config fingerprint, and return whether it has changed."""
        fingerprint = await anyio.to_thread.run_sync(lambda: self._services.catalog.fingerprint)
        if changed := fingerprint != self._node.config:
            self._node = replace(self._node, config=fingerprint, configured_at=self._store.clock.now())
        return changed

    async def _take_over_from(self, silent: set[str]) -> None:
        self._silences = Counter({owner: self._silences[owner] + 1 for owner in silent})
        # Counted in looks that reached the database, so that its own outage gets no node taken for dead.
        enough = self._store.timings.node_timeout / self._store.timings.heartbeat - 1
        if dead := {owner for owner, looks in self._silences.items() if looks >= enough}:
            await self._store.write(partial(_strike_off, self._silent_after, dead))

    async def _compare_configs(self, alive: list[Node]) -> None:
        daemons, others = [node for node in alive if node.is_daemon], out_of_step(alive)
        if not self._node.is_daemon or self._differed == bool(others):
            return
        state, text = FINE, "All nodes have the same config again."
        if others:
            if self._store.clock.now() < max(node.configured_at for node in daemons) + _ROLLOUT:
                self._differed = None  # another node may raise the alert, and leave before it is over
                return
            state, names = "config differs", ", ".join(node.name for node in others)
            text = f"The config on {names} differs from that on {daemons[0].name}. Make them the same."
        audience = Audience(self._services.catalog.config.settings.runtime.notify)
        await self._store.write(lambda tx: alert_on_change(tx, audience, "nodes", state, text))
        self._differed = bool(others)


def _roll_call(within: timedelta, tx: Tx) -> tuple[list[Node], set[str]]:
    """Return the live nodes, and the ids of known nodes and run owners that have no recent heartbeat."""
    alive = live_nodes(tx, within)
    known = ownership.owners_at_work(tx) | {node.id for node in tx.where(Node)}
    return alive, known - {node.id for node in alive}


def _strike_off(within: timedelta, dead: set[str], tx: Tx) -> None:
    _, still_silent = _roll_call(within, tx)
    for owner in dead & still_silent:
        if node := tx.find(Node, owner):
            tx.log("node.lost", None, "warning", node=node.name)
            tx.delete(Node, "id", owner)
        ownership.recover_from(tx, owner)
