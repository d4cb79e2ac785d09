"""A node's membership of a cluster: its row, takeover from silent nodes, and comparison of configs."""

import os
import socket
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import timedelta

import anyio

from warmcron.delivery.outbox import FINE, Audience, alert_on_change
from warmcron.runs.lease import Services
from warmcron.runs.lifecycle import ownership
from warmcron.runs.lifecycle.status import waiting_for_money, wake_those_waiting_for_money
from warmcron.store.nodes import live_nodes, out_of_step
from warmcron.store.records import Node
from warmcron.store.transaction import Tx
from warmcron.workers.job_queue import JobQueue, open_queue
from warmcron.workers.recovery import take_over

_ROLLOUT = timedelta(minutes=5)  # for an edit to reach every node, before anyone is told of the difference


@asynccontextmanager
async def joined(services: Services, is_daemon: bool) -> AsyncIterator[JobQueue]:
    """Make this process a node for the block."""
    async with open_queue(services.store) as queue, anyio.create_task_group() as group:
        member = _Member(services, queue, is_daemon)
        await member.save(queue.worker.worker_id)
        group.start_soon(member.monitor)
        yield queue
        group.cancel_scope.cancel()
    if queue.worker.worker_id is None:  # otherwise the database is down, and another node removes the row
        await services.store.write(lambda tx: tx.delete(*tx.get_many(Node, [services.owner])))


class _Member:
    def __init__(self, services: Services, queue: JobQueue, is_daemon: bool) -> None:
        self._services, self._store, self._queue = services, services.store, queue
        self._silent_checks: Counter[str] = Counter()  # in a row, for each owner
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

    async def save(self, worker_id: int | None = None) -> None:
        """Write this node's row, with its current config."""
        if (config := await self._config()) != self._node.config:
            self._node = replace(self._node, config=config, configured_at=self._store.clock.now())
        self._node = replace(self._node, worker_id=worker_id or self._node.worker_id)
        await self._store.write(lambda tx: tx.put(self._node))

    async def monitor(self) -> None:
        while True:
            alive, silent = await self._store.read(self._alive_and_silent)
            if self._queue.may_have_lost_jobs or self._node.id not in {node.id for node in alive}:
                self._silent_checks.clear()  # it was frozen or cut off, and the others may have been too
                await self._queue.replace_worker(self.save)
            elif await self._config() != self._node.config or self._store.trouble:  # a write clears that
                await self.save()
            else:
                await self._take_over_from(silent)
                await self._compare_configs(alive)
                # A charge cannot see, and so does not wake, a run that is parking at the same moment.
                if await self._store.read(waiting_for_money):
                    await self._store.write(wake_those_waiting_for_money)
            await anyio.sleep(self._store.timings.heartbeat.total_seconds())

    async def _config(self) -> str:
        fingerprint = await anyio.to_thread.run_sync(lambda: self._services.catalog.fingerprint)
        return f"{fingerprint} {self._store.timings.node_timeout}"

    def _alive_and_silent(self, tx: Tx) -> tuple[list[Node], set[str]]:
        """Return the live nodes, and the ids of the nodes and run owners that have no recent heartbeat."""
        alive = live_nodes(tx, self._store.timings.silent_after)
        known = ownership.owners_at_work(tx) | {node.id for node in tx.where(Node)}
        return alive, known - {node.id for node in alive}

    async def _take_over_from(self, silent: set[str]) -> None:
        self._silent_checks = Counter({owner: self._silent_checks[owner] + 1 for owner in silent})
        enough = self._store.timings.checks_before_takeover
        if dead := {owner for owner, checks in self._silent_checks.items() if checks >= enough}:
            await self._store.write(lambda tx: take_over(tx, dead & self._alive_and_silent(tx)[1]))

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
