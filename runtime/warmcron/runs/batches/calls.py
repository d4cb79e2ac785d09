"""A batched model call as its run sees it: submitted, waited for, and collected."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal

import anyio

from warmcron.budget.pricing import token_price
from warmcron.budget.usage import Tokens
from warmcron.cache import batching
from warmcron.cache.batching import Route, Start
from warmcron.cache.misses import Cause, Expectation
from warmcron.context.request import Request
from warmcron.providers.provider import Failure, Fault, Progress, Reply, Submitted
from warmcron.runs import findings
from warmcron.runs.actions import CallModel
from warmcron.runs.batches import estimates, learning, routing, service
from warmcron.runs.batches.estimates import History
from warmcron.runs.cache import session_cache
from warmcron.runs.definition import Catalog
from warmcron.runs.findings import Target
from warmcron.runs.lease import RunLease
from warmcron.runs.model import attempts, replies, retries, sizing
from warmcron.runs.state import Run
from warmcron.store.records import Attempt, Batch
from warmcron.store.states import Assumption, Ttl
from warmcron.store.transaction import Topic, Tx

_SUBMIT_TIMEOUT = timedelta(seconds=60)
_FAILURES_BEFORE_GOING_LIVE = 3  # in a row; going live writes the whole context again
_LONGEST_RETRY_AFTER = timedelta(minutes=1)  # live calls have rate limits of their own
NO_SUCH_ROUTE = (404, 405, 501)
_UNFINISHED = 2  # a batch that never ended is taken to need this many times as long as it was given
_BY_CHANCE = Expectation(cause=Cause.BATCH, detail="In a batch, the provider does not promise a hit.")


@dataclass(frozen=True)
class BatchSubmitted:
    """The result of a `CallModel` that goes in a batch."""

    attempt: Attempt
    outcome: Submitted | Failure
    progress: Progress
    cancel_at: datetime
    target: Target


async def submit(lease: RunLease, action: CallModel) -> BatchSubmitted:
    """Submit the open call. A cancel waits for the batch's id, without which it cannot be stopped."""
    services, run, progress = lease.services, lease.run, Progress()
    cancel_at = action.routing and action.routing.go_live_at
    assert run.open_call
    assert cancel_at
    attempt, clock = run.open_call.attempt, services.store.clock
    target = Target.of(services.catalog, run.plan.model, run.model)
    outcome: Submitted | Failure = Failure(Fault.TRANSIENT, "The provider did not confirm the batch in time.")
    with anyio.CancelScope(shield=True), clock.move_on_at(clock.now() + _SUBMIT_TIMEOUT):
        request = Request.of(attempt, run.plan, run.messages, run.payloads)
        outcome = await services.provider.submit(request, run.model, progress)
    return BatchSubmitted(attempt, outcome, progress, cancel_at, target)


def record(submitted: BatchSubmitted, tx: Tx, run: Run) -> None:
    """Store a batch's id, from when on its attempt needs no process, or else charge the failed attempt."""
    attempt, outcome, run.open_call = tx.attach(submitted.attempt), submitted.outcome, None
    stats = learning.stats_of(tx, run)
    if isinstance(outcome, Failure):
        if is_refused := outcome.status in NO_SUCH_ROUTE:
            outcome = of_route(outcome, "a batch")
            findings.note_proof(tx, submitted.target, Assumption.BATCHES, outcome.message)
        attempts.failed(tx, attempt, run.registry, outcome, submitted.progress)
        stats.credit_usd -= attempt.cost_usd
        _after_failure(tx, run, outcome, Route.NOT_OFFERED if is_refused else Route.BATCH_FAILED)
        return
    assert attempt.id
    attempt.owner, attempt.batch_id, run.progress.batch = None, outcome.batch_id, attempt.id
    if run.plans_cache and run.last_call is None:
        # Should the run go live, it does so at an hour for which its prefix's TTL was not chosen.
        run.plan = run.plan.on_default_ttl()
        run.session.plan = tx.put_blob(run.plan.encoded)
    cancel_at = tx.now if run.session.outcome else submitted.cancel_at
    poll_at = min(tx.now + service.first_wait(stats, tx.now), cancel_at)
    tx.add(Batch(id=attempt.id, schedule_id=attempt.schedule_id, poll_at=poll_at, cancel_at=cancel_at))
    facts = {"attempt_id": attempt.id, "batch_id": attempt.batch_id, "cancel_at": cancel_at.isoformat()}
    tx.log("batch.submitted", attempt, **facts)
    tx.notify(Topic.BATCHES)


def of_route(failure: Failure, sent: str) -> Failure:
    """Reword a failure that shows a route to be missing, since its usual advice is about the model."""
    if failure.status not in NO_SUCH_ROUTE:
        return failure
    return replace(
        failure, fault=Fault.PERMANENT, message=f"The endpoint answered {failure.status} to {sent}."
    )


def collect(tx: Tx, run: Run, catalog: Catalog) -> None:
    """Act on the batch that a run waits for, if it has ended or can be waited for no longer."""
    batch = tx.get(Batch, run.progress.batch)
    if batch.awaited and batch.result is None:
        return
    attempt, stats = tx.get(Attempt, batch.id), learning.stats_of(tx, run)
    run.progress.batch = run.session.waits_for = None
    result, unpriced = service.take_result(tx, batch)
    if result and result.reply:
        learning.note_latency(stats, result.seconds, tx.now)
        replies.take(tx, run, _go_on_from(tx, run, attempt, result.reply, catalog), unpriced)
    elif result and result.failure:
        _after_failure(tx, run, result.failure, Route.BATCH_FAILED)
    else:
        waited = result.seconds if result else (tx.now - attempt.started_at).total_seconds()
        learning.note_latency(stats, waited * _UNFINISHED, tx.now)
        routing.note(tx, run, routing.live(Route.BATCH_LATE))


def _after_failure(tx: Tx, run: Run, failure: Failure, route: Route) -> None:
    """Try another batch soon, or go live. Only a live call's failure can end a run."""
    streaks = run.session.streaks
    streaks.failed_batches += 1
    if failure.fault is Fault.TRANSIENT and streaks.failed_batches < _FAILURES_BEFORE_GOING_LIVE:
        asked = min(failure.retry_after or timedelta(0), _LONGEST_RETRY_AFTER)
        streaks.retry_at = tx.now + max(retries.delay_after(streaks.failed_batches), asked)
    else:
        routing.note(tx, run, routing.live(route))


def _go_on_from(tx: Tx, run: Run, attempt: Attempt, reply: Reply, catalog: Catalog) -> Reply:
    """Make a batched attempt the run's last call. Returns its reply, with counts fit to size the next."""
    if any(block["type"].endswith("_tool_result") for block in reply.content):
        reply = replace(reply, first_pass=_first_pass_at_most(run, reply.first_pass))
        cached = reply.first_pass.cache_read
    else:
        _learn(tx, run, attempt, reply, catalog)
        cached = reply.first_pass.cache_read + reply.first_pass.cache_write
    run.last_call, run.progress.last_attempt = attempt, attempt.id
    run.session.tokens.cached, run.session.streaks.failed_batches = cached, 0
    run.keep_alive.warm_until = run.keep_alive.ping_at = None  # pings are live, and so of no use to it
    return reply


def _first_pass_at_most(run: Run, total: Tokens) -> Tokens:
    """Bound a request's own tokens, where server-side tools ran and the usage sums all their passes.

    Only a stream reports the first pass apart. The sum would make the context seem many times its size.
    """
    size = sizing.size_of(run)
    read = min(total.cache_read, run.session.tokens.cached or size.likely.prompt_tokens)
    fresh = min(total.input + total.cache_write, max(size.at_most.prompt_tokens - read, 0))
    return Tokens(input=fresh, cache_read=read)


def _learn(tx: Tx, run: Run, attempt: Attempt, reply: Reply, catalog: Catalog) -> None:
    """Count a reply's hit or miss, and credit what it cost less than a warm live call."""
    stats, seen = learning.stats_of(tx, run), reply.first_pass
    rates = estimates.rates_of(run, seen.prompt)
    if run.last_call:
        start = Start(run.session.tokens.cached, rates.read)
        expected, is_evidence = _expect_history(run, run.last_call, attempt)
    else:
        history = History.of(tx, run.schedule.id)
        start = estimates.prefix_start(run, history, catalog, tx.now)
        expected, is_evidence = _expect_prefix(history, start.tokens, attempt)
    miss = session_cache.note_miss(tx, attempt, expected, reply, run.model)
    if is_evidence and reply.usage:
        learning.note_read(stats, miss.tokens / expected.tokens if miss else 0)
    if not attempt.estimated:
        live = batching.live_price(rates, start, seen.prompt, seen.output)
        paid = token_price(run.model, seen) * run.registry.batch_multiplier
        stats.credit_usd += Decimal(f"{live:.9f}") - paid
    if is_evidence and miss and stats.credit_usd < 0:
        learning.explore(tx, run, None)


def _expect_history(run: Run, before: Attempt, attempt: Attempt) -> tuple[Expectation, bool]:
    """What a batched call should have read of the history, and whether only chance stood in the way."""
    assert attempt.batch_ttls
    tokens, ttls = run.session.tokens.cached, before.batch_ttls
    if ttls is None:
        return Expectation(tokens, Cause.BATCH, "A batch cannot count on what a live call has cached."), False
    if before.epoch != attempt.epoch:
        return Expectation(tokens, Cause.REWRITE, "The history was rewritten."), False
    if attempt.batch_ttls.history.lifetime > ttls.history.lifetime:
        return Expectation(tokens, Cause.REWRITE, "The history is written again, for an hour."), False
    if not _outlasts(ttls.history, before, attempt):
        return Expectation(tokens, Cause.EXPIRED, "The history expired between two batches."), False
    return replace(_BY_CHANCE, tokens=tokens), tokens > 0


def _expect_prefix(history: History, tokens: int, attempt: Attempt) -> tuple[Expectation, bool]:
    """What a first call should have read of the prefix that the last run's first batch left."""
    assert attempt.batch_ttls
    firsts = (each for each in history.calls if each.gap_seconds is None and each.id != attempt.id)
    before = next(firsts, None)
    if not (tokens and before and before.batch_ttls and before.plan == attempt.plan):
        return Expectation(), False
    ttl = before.batch_ttls.prefix
    if attempt.batch_ttls.prefix.lifetime > ttl.lifetime or not _outlasts(ttl, before, attempt):
        return Expectation(), False
    # A prefix's tokens are inferred from its bytes.
    return replace(_BY_CHANCE, tokens=tokens, slack=tokens // 2), True


def _outlasts(ttl: Ttl, before: Attempt, after: Attempt) -> bool:
    return batching.outlasts(ttl, estimates.seconds_between(before.ended_at, after.ended_at))
