"""Polls, cancels and charges the open batches. Their timers are rows, so any process can follow any batch."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property, partial

import anyio
import msgspec
import sqlalchemy as sa

from warmcron.cache import batching
from warmcron.context.numbers import decode_exactly
from warmcron.providers.provider import BatchResult, Failure, Fault, Progress
from warmcron.runs import snapshots
from warmcron.runs.batches.estimates import CANCEL_GRACE
from warmcron.runs.lease import Services
from warmcron.runs.lifecycle import ending
from warmcron.runs.lifecycle.status import wake
from warmcron.runs.model import attempts
from warmcron.store import schema
from warmcron.store.database import StoreDamaged
from warmcron.store.records import Attempt, Batch, BatchStats, Occurrence, Session
from warmcron.store.schema import batches, sessions
from warmcron.store.transaction import Topic, Tx

_SHORTEST_WAIT = timedelta(seconds=2)
_USUAL_WAIT = timedelta(minutes=1)
_LONGEST_FIRST_WAIT = timedelta(minutes=10)
_TIMEOUT = timedelta(seconds=20)
_LOST_AFTER = timedelta(hours=25)  # from its cancel; the provider ends every batch within 24
_CLAIMED_AT_ONCE = 50
_POLLED_AT_ONCE = 32
_POLLS = 8

Stored = tuple[BatchResult, str | None]  # a result, and the price that its usage lacks


@dataclass(frozen=True)
class BatchService:
    """The task that follows each open batch until its attempt is charged, and then wakes its run."""

    services: Services
    scope: Sequence[sa.ColumnElement[bool]]  # which sessions
    _following: set[int] = field(default_factory=set)
    _failing: set[int] = field(default_factory=set)  # whose last poll failed, which has been logged

    async def serve(self) -> None:
        store, limiter = self.services.store, anyio.CapacityLimiter(_POLLED_AT_ONCE)
        async with anyio.create_task_group() as group:
            while not self.services.draining:
                soonest = await store.read(lambda tx: tx.select(Batch, self._soonest))
                due = [each for each in soonest if each.poll_at and each.poll_at <= store.clock.now()]
                if not due:
                    await store.wait_for(Topic.BATCHES, soonest[0].poll_at if soonest else None, _POLLS)
                    continue
                for batch, attempt in await store.write(partial(_claim, due)):
                    if batch.id not in self._following:
                        self._following.add(batch.id)
                        group.start_soon(self._follow, batch, attempt, limiter)
            group.cancel_scope.cancel()  # a poll is free, and the next process repeats it

    @cached_property
    def _soonest(self) -> sa.Executable:
        theirs = schema.attempts.c
        in_scope = sa.exists().where(
            theirs.id == batches.c.id, sessions.c.id == theirs.session_id, *self.scope
        )
        polled = batches.select().where(batches.c.poll_at.is_not(None), in_scope)
        return polled.order_by(batches.c.poll_at).limit(_CLAIMED_AT_ONCE)

    async def _follow(self, batch: Batch, attempt: Attempt, limiter: anyio.CapacityLimiter) -> None:
        try:
            async with limiter:
                news = await self._ask(batch, attempt)
            await self._note(batch, attempt, news)
        except StoreDamaged:
            raise
        except Exception:  # the batch would still be due after a restart, and end the daemon again
            fault = Failure(Fault.PERMANENT, f"It hit a fault in warmcron.\n{traceback.format_exc()}")
            await self._note(batch, attempt, fault)
        finally:
            self._following.remove(batch.id)

    async def _note(self, batch: Batch, attempt: Attempt, news: BatchResult | Failure | None) -> None:
        """Store what a poll has brought, and log the first of several failures in a row."""
        store = self.services.store
        if not isinstance(news, Failure):
            self._failing.discard(batch.id)
        elif batch.id not in self._failing:
            self._failing.add(batch.id)
            facts = {"attempt_id": attempt.id, "detail": news.message}
            await store.write(lambda tx: tx.log("batch.poll.failed", attempt, "warning", **facts))
        if isinstance(news, BatchResult) or batch.cancel_at <= store.clock.now():
            await store.write(partial(_record, batch, news))

    async def _ask(self, batch: Batch, attempt: Attempt) -> BatchResult | Failure | None:
        """Poll a batch, and cancel it if it is out of time. A result that has come is never thrown away."""
        store, provider = self.services.store, self.services.provider
        registry = await store.read(lambda tx: snapshots.registry(tx, attempt.registry))
        assert attempt.batch_id
        which = attempt.batch_id, attempt.model, registry.models[attempt.model]
        news: BatchResult | Failure | None = Failure(Fault.TRANSIENT, "The provider did not answer a poll.")
        with store.clock.move_on_at(store.clock.now() + _TIMEOUT):
            news = await provider.poll(*which)
        if not isinstance(news, BatchResult) and batch.cancel_at <= store.clock.now():
            with store.clock.move_on_at(store.clock.now() + _TIMEOUT):
                return await provider.cancel(*which) or news
        return news


def first_wait(stats: BatchStats, now: datetime) -> timedelta:
    """How long after its submission a batch is first polled: as long as the quickest recent one took."""
    quickest = timedelta(seconds=0 if batching.is_stale(stats, now) else min(stats.latencies))
    return min(max(quickest, _SHORTEST_WAIT), _LONGEST_FIRST_WAIT)


def _next_wait(age: timedelta) -> timedelta:
    """The time until a batch's next poll. It grows with the batch's age, and so adds little to that."""
    return max(_SHORTEST_WAIT, min(age / 8, _USUAL_WAIT), age / 40)


def take_result(tx: Tx, batch: Batch) -> Stored | tuple[None, None]:
    """Take the result of a batch that has ended out of the journal. One that has not is still followed."""
    if batch.result is None:
        return None, None
    tx.delete(batch)
    return decode_exactly(batch.result, Stored)


def _claim(due: Sequence[Batch], tx: Tx) -> list[tuple[Batch, Attempt]]:
    """Set the next poll of each batch that is still due, so that no other process makes this one."""
    tx.lock(*(each.schedule_id for each in due))
    current = tx.get_many(Batch, [each.id for each in due])
    claimed = [each for each in current if each.poll_at and each.poll_at <= tx.now]
    pairs = list(zip(claimed, tx.get_many(Attempt, [each.id for each in claimed]), strict=True))
    for batch, attempt in pairs:
        is_overdue = batch.cancel_at <= tx.now
        age = tx.now - ((batch.cancelled_at or tx.now) if is_overdue else attempt.started_at)
        poll_at = tx.now + _next_wait(age)
        batch.poll_at = poll_at if is_overdue else min(poll_at, batch.cancel_at)
    return pairs


def _record(polled: Batch, news: BatchResult | Failure | None, tx: Tx) -> None:
    """Charge a batch that has ended. One that is cancelled and does not end is left behind by its run."""
    tx.lock(polled.schedule_id)
    batch = tx.find(Batch, polled.id)
    if batch is None or batch.poll_at is None:
        return  # another process was first
    attempt = tx.get(Attempt, batch.id)
    session, facts = tx.get(Session, attempt.session_id), {"attempt_id": attempt.id}
    if isinstance(news, BatchResult):
        _settle(tx, batch, attempt, session, (news, charge(tx, attempt, news)))
    elif tx.now < batch.cancel_at:
        return
    elif batch.cancelled_at is None:
        batch.cancelled_at = tx.now
        why = "Its run has ended." if session.outcome else "Its run must go live to be on time."
        tx.log("batch.cancelled", attempt, **facts, detail=why)
    elif batch.awaited and tx.now >= batch.cancelled_at + CANCEL_GRACE:
        batch.awaited = False
        why = news.message if news else "The provider is still cancelling it."
        tx.log("batch.left", attempt, "warning", **facts, detail=f"{why} It is charged when it ends.")
        wake(tx, session)
        ending.close_if_idle(tx, session)
    elif tx.now >= batch.cancelled_at + _LOST_AFTER:
        attempts.abandon(tx, attempt)
        _settle(
            tx, batch, attempt, session, (BatchResult((tx.now - attempt.started_at).total_seconds()), None)
        )


def charge(tx: Tx, attempt: Attempt, result: BatchResult) -> str | None:
    """Charge a batch's attempt. Returns which price is missing, if the reply's usage has none."""
    registry, unpriced = snapshots.registry(tx, attempt.registry), None
    if result.reply:
        facts = {"prefix_hash": snapshots.plan(tx, attempt.plan).prefix_hash, "epoch": attempt.epoch}
        unpriced = attempts.answered(tx, attempt, registry, result.reply, **facts)
    else:
        free = Failure(Fault.TRANSIENT, "Its batch was cancelled, or expired, before it ran.")
        attempts.failed(tx, attempt, registry, result.failure or free, Progress())
    # Its cache entry has been ageing since it ended, not since it was polled.
    attempt.ended_at = min(attempt.started_at + timedelta(seconds=result.seconds), tx.now)
    return unpriced


def _settle(tx: Tx, batch: Batch, attempt: Attempt, session: Session, stored: Stored) -> None:
    """Hand a charged batch's result to its run, or if the run has gone on without it, close the books."""
    if session.progress.batch == batch.id and not session.outcome:
        batch.result, batch.poll_at = msgspec.json.encode(stored), None
        wake(tx, session)
        return
    tx.delete(batch)
    if session.ended_at:
        tx.get(Occurrence, session.occurrence_id).cost_usd += attempt.cost_usd
    ending.close_if_idle(tx, session)
