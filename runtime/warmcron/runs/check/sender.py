"""Sends a live check's requests as attempts: reserved under the caps first, and charged after."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial

import anyio

from warmcron.budget import tracker
from warmcron.clock import Clock
from warmcron.context.request import Request
from warmcron.money import dollars
from warmcron.providers.provider import BatchResult, Failure, Fault, Progress, Reply, Submitted
from warmcron.runs.batches import service as batches
from warmcron.runs.batches.calls import NO_SUCH_ROUTE, of_route
from warmcron.runs.check.samples import Samples
from warmcron.runs.lease import Services
from warmcron.runs.model import attempts, retries
from warmcron.store.records import LIVE_CHECK, ZERO, Attempt
from warmcron.store.states import AttemptState, Source
from warmcron.store.transaction import Tx

_TRIES = 3
_LONGEST_RETRY_AFTER = timedelta(seconds=20)
_TIMEOUT = timedelta(minutes=2)  # a local server on a small machine needs a good part of this
_POLL_EVERY = timedelta(seconds=2)
_CANCEL_GRACE = timedelta(seconds=10)
_STOPPED = Failure(Fault.TRANSIENT, "It was stopped before its reply was complete.")


class NotTested(Exception):
    """Something that may pass has kept an assumption from being tested."""


class Failed(Exception):
    """An assumption does not hold."""


class Refused(Failed):
    """The endpoint will not take a request, however often it is asked."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.status = failure.status


@dataclass
class Sender:
    """One model's requests. Together they stay under `limit_usd`, which is the price that was stated."""

    services: Services
    samples: Samples
    limit_usd: Decimal
    spent_usd: Decimal = ZERO  # with the reservations of attempts in flight
    unpriced: str | None = None  # the price that the last reply's usage lacked

    @property
    def clock(self) -> Clock:
        return self.services.store.clock

    async def send(self, request: Request) -> Reply:
        return await self._with_retries(partial(self._send_once, request))

    async def count(self, request: Request) -> int:
        async def once() -> int | Failure:
            with self.clock.move_on_at(self.clock.now() + _TIMEOUT):
                tokens = await self.services.provider.count(request, self.samples.model)
                if tokens is None:
                    return Failure(Fault.PERMANENT, "Its API has no way to count.")
                return of_route(tokens, "a count") if isinstance(tokens, Failure) else tokens
            raise _timed_out()

        return await self._with_retries(once)

    async def batch(self, request: Request, until: datetime) -> BatchResult:
        """Send a batch and wait for its end. One that has not ended by `until` is cancelled."""
        attempt, batch_id = await self._with_retries(partial(self._submit, request))
        news: BatchResult | Failure | None = None
        try:
            with self.clock.move_on_at(until):
                news = await self._await_end(batch_id)
        finally:
            with anyio.CancelScope(shield=True):
                last = news if isinstance(news, BatchResult) else await self._cancel(batch_id)
                await self._charge(attempt, partial(_charge_batch, batch_id, last))
        if isinstance(news, Failure):
            raise _error_of(news)
        if last and last.failure:
            raise _error_of(last.failure)
        if not (last and last.reply):
            raise NotTested("The batch was accepted, but did not run in time, and was cancelled.")
        return last

    async def _with_retries[T](self, once: Callable[[], Awaitable[T | Failure]]) -> T:
        failures = 0
        while isinstance(outcome := await once(), Failure):
            failures += 1
            if failures == _TRIES or not _may_pass_soon(outcome):
                raise _error_of(outcome)
            asked = min(outcome.retry_after or timedelta(0), _LONGEST_RETRY_AFTER)
            await self.clock.sleep_until(self.clock.now() + max(retries.delay_after(failures), asked))
        return outcome

    async def _send_once(self, request: Request) -> Reply | Failure:
        if isinstance(attempt := await self._reserve(request), Failure):
            return attempt
        outcome: Reply | Failure = _STOPPED
        progress = Progress()
        try:
            with self.clock.move_on_at(self.clock.now() + _TIMEOUT):
                outcome = await self.services.provider.send(request, self.samples.model, progress)
        finally:
            await self._charge(attempt, partial(self._charge_call, outcome, progress))
        if outcome is _STOPPED:
            raise _timed_out()
        return outcome

    async def _submit(self, request: Request) -> tuple[Attempt, str] | Failure:
        if isinstance(attempt := await self._reserve(request), Failure):
            return attempt
        outcome: Submitted | Failure = _STOPPED
        progress = Progress()
        # Without its id, a batch could not be cancelled.
        with anyio.CancelScope(shield=True), self.clock.move_on_at(self.clock.now() + _TIMEOUT):
            outcome = await self.services.provider.submit(request, self.samples.model, progress)
        if isinstance(outcome, Submitted):
            return attempt, outcome.batch_id
        await self._charge(attempt, partial(self._charge_call, outcome, progress))
        return of_route(outcome, "a batch")

    async def _await_end(self, batch_id: str) -> BatchResult | Failure:
        while True:
            await self.clock.sleep_until(self.clock.now() + _POLL_EVERY)
            news = await self.services.provider.poll(batch_id, self.samples.name, self.samples.model)
            if isinstance(news, BatchResult) or (news and not _may_pass_soon(news)):
                return news

    async def _cancel(self, batch_id: str) -> BatchResult | None:
        with self.clock.move_on_at(self.clock.now() + _CANCEL_GRACE):
            await self.services.provider.cancel(batch_id, self.samples.name, self.samples.model)
            if isinstance(news := await self._await_end(batch_id), BatchResult):
                return news
        return None

    async def _reserve(self, request: Request) -> Attempt | Failure:
        worst = self.samples.worst_usd(request)
        if self.spent_usd + worst > self.limit_usd:
            raise NotTested("The check would pass the price that it stated.")
        self.spent_usd += worst  # before the write, in which the batch's request could come between
        attempt = await self.services.store.write(partial(self._begin, request, worst))
        if isinstance(attempt, Failure):
            self.spent_usd -= worst
        return attempt

    def _begin(self, request: Request, worst: Decimal, tx: Tx) -> Attempt | Failure:
        """Reserve a request. It leaves whole what runs hold for their wrap-ups."""
        tx.lock(LIVE_CHECK)
        caps = tracker.daemon_caps(self.services.catalog.config.settings.budget, tx.now)
        headroom = tracker.headroom(tx, caps)
        if worst > headroom.free_now():
            fault = Fault.SPEND_LIMIT if worst > headroom.left() else Fault.TRANSIENT
            return Failure(fault, f"{headroom.busiest.reason} has no room to reserve {dollars(worst)}.")
        attempt = Attempt(
            schedule_id=LIVE_CHECK,
            owner=self.services.owner,
            source=Source.CHECK,
            model=self.samples.name,
            registry=tx.put_blob(self.samples.registry.encoded),
            plan=tx.put_blob(request.plan.encoded),
            max_tokens=request.max_tokens,
            batch_ttls=request.batch_ttls,
            started_at=tx.now,
        )
        return attempts.begin(tx, attempt, caps, worst)

    async def _charge(self, sent: Attempt, charge: Callable[[Tx, Attempt], None]) -> None:
        def close(tx: Tx) -> Decimal:
            tx.lock(LIVE_CHECK)
            attempt = tx.get(Attempt, sent.id)
            if attempt.state is AttemptState.OPEN:  # or another process took this one for dead
                charge(tx, attempt)
            return attempt.cost_usd

        with anyio.CancelScope(shield=True):
            cost = await self.services.store.write(close)
        self.spent_usd += cost - sent.reserved_usd

    def _charge_call(self, outcome: Reply | Failure, progress: Progress, tx: Tx, attempt: Attempt) -> None:
        if isinstance(outcome, Reply):
            self.unpriced = attempts.answered(tx, attempt, self.samples.registry, outcome)
        else:
            attempts.failed(tx, attempt, self.samples.registry, outcome, progress)


def _charge_batch(batch_id: str, result: BatchResult | None, tx: Tx, attempt: Attempt) -> None:
    attempt.batch_id = batch_id
    if result:
        batches.charge(tx, attempt, result)
    else:  # nobody will follow it, and it may yet run
        attempts.abandon(tx, attempt)


def _may_pass_soon(failure: Failure) -> bool:
    return failure.fault is Fault.TRANSIENT and failure.status not in NO_SUCH_ROUTE


def _error_of(failure: Failure) -> Exception:
    is_lasting = failure.fault is Fault.PERMANENT or failure.status in NO_SUCH_ROUTE
    return Refused(failure) if is_lasting else NotTested(failure.message)


def _timed_out() -> NotTested:
    return NotTested(f"No reply came within {_TIMEOUT.seconds} seconds.")
