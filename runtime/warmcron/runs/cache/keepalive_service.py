"""Sends the keep-alives that fall due. Their timers are rows, so they survive a restart."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, partial

import anyio
import sqlalchemy as sa

from warmcron.cache.misses import Expectation, found_its_entry
from warmcron.providers.provider import Failure, Fault, Progress, Reply
from warmcron.runs.cache import evidence, prefix_pings, run_pings, session_cache
from warmcron.runs.cache.next_use import NextUses
from warmcron.runs.cache.ping import Ping
from warmcron.runs.findings import Target
from warmcron.runs.lease import Services
from warmcron.runs.lifecycle import ending
from warmcron.runs.model import attempts
from warmcron.store.database import StoreDamaged
from warmcron.store.records import Attempt, KeepAlive, Prefix, Session
from warmcron.store.schema import keep_alives, prefixes, sessions
from warmcron.store.states import AttemptState
from warmcron.store.transaction import Topic, Tx

_TIMEOUT = timedelta(seconds=60)
_RETRY_AFTER = timedelta(seconds=8)
_BATCH = 20  # decisions in one transaction, so that model calls get their turn at the store
_POLLS = 8

Timer = KeepAlive | Prefix


@dataclass(frozen=True)
class KeepAliveService:
    """The task that reserves and sends due pings, for waiting runs and for idle prefixes."""

    services: Services
    scope: Sequence[sa.ColumnElement[bool]]  # which sessions
    between_runs: bool  # prefixes too; pointless in a process that ends with its run

    async def serve(self) -> None:
        store = self.services.store
        async with anyio.create_task_group() as group:
            while not self.services.draining:
                due = await store.read(self._next_due)
                if due and due <= store.clock.now():
                    for ping in await self._due_pings():
                        group.start_soon(self._send, ping)
                else:
                    await store.wait_for(Topic.PINGS, due, _POLLS)

    def _next_due(self, tx: Tx) -> datetime | None:
        times: list[datetime | None] = list(tx.connection.execute(self._soonest).one())
        return min(filter(None, times), default=None)

    @cached_property
    def _soonest(self) -> sa.Executable:
        timers = [(keep_alives.c.ping_at, [self._in_scope]), *[(prefixes.c.ping_at, [])] * self.between_runs]
        firsts = (sa.select(at).where(at.is_not(None), *tests).order_by(at).limit(1) for at, tests in timers)
        return sa.select(*(each.scalar_subquery() for each in firsts))

    @property
    def _in_scope(self) -> sa.ColumnElement[bool]:
        return sa.exists().where(sessions.c.id == keep_alives.c.id, *self.scope)

    async def _due_pings(self) -> list[Ping]:
        """Reserve the pings that are due. An error in planning one ping drops only that ping's timer."""
        store = self.services.store
        due = await store.read(self._due)
        try:
            return await store.write(partial(self._plan, due))
        except StoreDamaged:
            raise
        except Exception:
            return [ping for timer in due for ping in await self._plan_alone(timer)]

    async def _plan_alone(self, timer: Timer) -> list[Ping]:
        try:
            return await self.services.store.write(partial(self._plan, [timer]))
        except StoreDamaged:
            raise
        except Exception:  # the timer would still be due after a restart, and end the daemon again
            await self.services.store.write(partial(_drop_timer, timer, traceback.format_exc()))
            return []

    def _due(self, tx: Tx) -> list[Timer]:
        waiting = tx.where(KeepAlive, keep_alives.c.ping_at <= tx.now, self._in_scope, limit=_BATCH)
        idle = tx.where(Prefix, prefixes.c.ping_at <= tx.now, limit=_BATCH) if self.between_runs else []
        return [*waiting, *idle]

    def _plan(self, timers: Sequence[Timer], tx: Tx) -> list[Ping]:
        """Plan the timers that are still due under their locks, since another process may have been first."""
        catalog, owner = self.services.catalog, self.services.owner
        waiting = [each for each in timers if isinstance(each, KeepAlive)]
        tx.lock(*(each.schedule_id for each in waiting))
        idle = tx.lock_rows(Prefix, [each.id for each in timers if isinstance(each, Prefix)])
        next_uses, pings = NextUses(tx, catalog), []
        for timer in tx.get_many(KeepAlive, [each.id for each in waiting]):
            if timer.ping_at and timer.ping_at <= tx.now:
                pings.append(run_pings.plan(tx, timer, catalog, owner))
        for row in idle:
            if row.ping_at and row.ping_at <= tx.now:
                pings.append(prefix_pings.plan(tx, row, next_uses, owner))
        return [ping for ping in pings if ping]

    async def _send(self, ping: Ping) -> None:
        store, progress = self.services.store, Progress()
        target = Target.of(self.services.catalog, ping.attempt.model, ping.model)
        outcome: Reply | Failure = Failure(Fault.PERMANENT, "It was stopped before its reply came.")
        try:
            with store.clock.move_on_at(store.clock.now() + _TIMEOUT):
                outcome = await self.services.provider.send(ping.request, ping.model, progress)
        finally:
            await store.write(partial(_record, ping, target, outcome, progress))


def _drop_timer(timer: Timer, fault: str, tx: Tx) -> None:
    if isinstance(timer, Prefix):
        about, tx.get(Prefix, timer.id).ping_at = None, None
    else:
        about = tx.get(Session, timer.id)
        run_pings.set_timer(tx, tx.get(KeepAlive, timer.id), None)
    tx.log("cache.keepalive.stopped", about, "error", detail=f"It hit a fault in warmcron.\n{fault}")


def _record(ping: Ping, target: Target, outcome: Reply | Failure, progress: Progress, tx: Tx) -> None:
    """Charge a ping, and set its timer again if the entry was renewed or the ping can be retried."""
    tx.lock(ping.attempt.schedule_id)
    attempt = tx.find(Attempt, ping.attempt.id)
    if attempt is None or attempt.state is not AttemptState.OPEN:
        return  # another process took this process for dead, and charged the ping
    timer = prefix_pings if isinstance(ping.keeps, str) else run_pings
    if isinstance(outcome, Failure):
        attempts.failed(tx, attempt, ping.registry, outcome, progress)
        if outcome.fault is Fault.TRANSIENT:
            timer.try_again(tx, ping, tx.now + max(_RETRY_AFTER, outcome.retry_after or _RETRY_AFTER))
    else:
        attempts.answered(tx, attempt, ping.registry, outcome, prefix_hash=ping.request.plan.prefix_hash)
        if found_its_entry(outcome.first_pass):
            timer.renewed(tx, ping)
        else:
            tx.log("cache.keepalive.stopped", attempt, "warning", detail="The entry was gone.")
            cached = Expectation(outcome.first_pass.cache_read + outcome.first_pass.cache_write)
            session_cache.note_miss(tx, attempt, cached, outcome, ping.model)
    evidence.note_ping(tx, target, attempt, ping.relies, outcome)
    if session := tx.find(Session, attempt.session_id):
        ending.close_if_idle(tx, session)
    tx.notify(Topic.PINGS)
