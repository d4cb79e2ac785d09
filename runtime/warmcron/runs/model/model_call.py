"""One model call: its intent, its sending, and its result."""

from copy import copy
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

import anyio

from warmcron.budget import tracker
from warmcron.context.request import Request
from warmcron.context.transcript import Message
from warmcron.providers.provider import Failure, Fault, Progress, Reply
from warmcron.runs.actions import CallModel, Draft
from warmcron.runs.batches import learning, routing
from warmcron.runs.cache import first_writer, session_cache, unread
from warmcron.runs.findings import Target
from warmcron.runs.lease import RunLease
from warmcron.runs.lifecycle import deadlines
from warmcron.runs.model import attempts, limits, replies, retries, sizing
from warmcron.runs.state import OpenCall, Run
from warmcron.runs.tools import outputs
from warmcron.store.records import Attempt, Outcome, Session
from warmcron.store.states import Reason, Source, Status
from warmcron.store.transaction import Tx

_LONGEST_ATTEMPT = timedelta(minutes=65)  # the provider gives up after an hour, so a longer stream is stuck
_START_TIMEOUT = timedelta(seconds=260)  # ends just before the call's first ping is due


@dataclass(frozen=True)
class ModelCalled:
    """The result of `CallModel`: a reply or a failure, and how far the response got."""

    call: OpenCall
    outcome: Reply | Failure
    progress: Progress
    target: Target


def open_call(tx: Tx, run: Run, action: CallModel, owner: str) -> None:
    """Add the request's new message to the transcript, reserve its worst case, and store its attempt."""
    session, progress, draft, previous = run.session, run.progress, action.draft, run.last_call
    if action.routing:
        routing.note(tx, run, action.routing)
    _append_request(tx, run, draft)
    progress.compacting |= action.asks_for_summary
    if limit := action.wraps_up:
        if not progress.wrap_up:
            tx.log("limit.reached", session, "warning", reason=limit.reason, detail=limit.detail)
        progress.wrap_up, progress.compacting = limit, False
        session.ends_at = deadlines.wrap_up_by(run, tx.now)

    assert session.plan
    attempt = Attempt(
        schedule_id=session.schedule_id,
        occurrence_id=session.occurrence_id,
        session_id=session.id,
        owner=owner,
        source=Source.COMPACTION if progress.compacting else _source_of(session),
        model=run.plan.model,
        registry=session.registry,
        plan=session.plan,
        epoch=progress.epoch,
        messages=len(run.messages),
        max_tokens=draft.max_tokens,
        follows=previous.message_id if previous else None,
        cached_messages=unread.cached_messages(run, tx.now, batched=action.batch_ttls is not None),
        batch_ttls=action.batch_ttls,
        started_at=tx.now,
        waited_for=session.waits_for,
        gap_seconds=(tx.now - previous.started_at).total_seconds() if previous else None,
    )
    attempt = attempts.begin(tx, attempt, action.caps, draft.worst)
    tracker.hold(tx, session, draft.hold, attempt.accounts)
    run.open_call = OpenCall(
        attempt,
        session_cache.expect(tx, run),
        stop_at=min(run.ends_at if progress.wrap_up else run.deadline, tx.now + _LONGEST_ATTEMPT),
        uses_server_tools=draft.exposure.server_tool_uses > 0,
        cache_before=copy(run.keep_alive),
    )
    session.waits_for = session.wait_ends_by = session.streaks.retry_at = None
    if attempt.batch_ttls:
        run.keep_alive.ping_at = None
    else:
        progress.last_attempt = attempt.id
        session_cache.on_sending(tx, run, attempt)


def _append_request(tx: Tx, run: Run, draft: Draft) -> None:
    """Move the turn's results, and any notice, into the transcript."""
    if run.calls:
        limits.note_turn(run)
    for text in draft.cut:
        outputs.keep(tx, run, text)
    is_counted = run.counts.get(sizing.uncounted(run, draft.new))
    run.append(tx, *draft.new)
    if is_counted:  # a retry or a keep-alive of this request needs no second count
        run.session.tokens.total, run.session.tokens.messages = (
            draft.exposure.prompt_tokens,
            len(run.messages),
        )
    run.calls, run.counts = (), {}


async def call_model(lease: RunLease) -> ModelCalled:
    """Send the open call's request and wait for its outcome. A call that is cancelled is still charged."""
    services, run, call = lease.services, lease.run, lease.run.open_call
    assert call
    clock, started = services.store.clock, anyio.Event()
    request = Request.of(call.attempt, run.plan, run.messages, run.payloads)
    target = Target.of(services.catalog, run.plan.model, run.model)
    progress = Progress(on_start=started.set, on_text=services.on_text)
    outcome: Reply | Failure = Failure(Fault.TRANSIENT, "It was stopped before its reply was complete.")

    try:
        async with anyio.create_task_group() as group:
            group.start_soon(_watch_start, call.attempt, lease, started)
            with clock.move_on_at(call.stop_at):
                outcome = await services.provider.send(request, run.model, progress)
                services.backoff.note(call.attempt, outcome, clock.now())
            group.cancel_scope.cancel()
    except anyio.get_cancelled_exc_class():
        # A cancel is no failure of the provider's, so it is charged but not counted as one.
        stopped = _charge if isinstance(outcome, Failure) else record
        await lease.commit(partial(stopped, ModelCalled(call, outcome, progress, target)))
        raise
    return ModelCalled(call, outcome, progress, target)


async def _watch_start(attempt: Attempt, lease: RunLease, started: anyio.Event) -> None:
    """Wake the sessions that wait for this call's prefix once its response starts.

    Only from then can a ping or a follower read what the call writes to the cache, so the ping of a call that
    stays silent is called off.
    """
    with lease.services.store.clock.move_on_at(attempt.started_at + _START_TIMEOUT) as waiting:
        await started.wait()
    if waiting.cancelled_caught:
        await lease.commit(session_cache.on_silence)
    if first_writer.may_lead(lease.run):
        await started.wait()
        await lease.commit(partial(first_writer.written, attempt.started_at))


def record(called: ModelCalled, tx: Tx, run: Run) -> None:
    """Charge the attempt, and act on its reply or its failure."""
    previous, unpriced = run.last_call, _charge(called, tx, run)
    if isinstance(called.outcome, Reply):
        session_cache.on_reply(
            tx, run, called.call.expected, called.outcome, called.target, is_first=previous is None
        )
        learning.note_live_reply(tx, run, previous)
        replies.take(tx, run, called.outcome, unpriced)
    elif not run.session.outcome:
        retries.after_failure(tx, run, called.outcome)


def record_and_fail(called: ModelCalled, fault: str, tx: Tx, run: Run) -> None:
    """Charge the attempt, keep its reply and fail the run, after an internal error in handling the reply."""
    _charge(called, tx, run)
    if isinstance(called.outcome, Reply) and called.outcome.content:
        run.append(tx, Message.of("assistant", called.outcome.content))
    run.end(tx, Outcome(Status.FAILED, Reason.INTERNAL_ERROR, f"It hit a fault in warmcron.\n{fault}"))


def _charge(called: ModelCalled, tx: Tx, run: Run) -> str | None:
    """Charge the attempt. Returns which price is missing, if the reply's usage has none."""
    call, outcome, progress = called.call, called.outcome, called.progress
    attempt, run.open_call = tx.attach(call.attempt), None
    if isinstance(outcome, Reply):
        run.last_call = attempt
        identity = {"prefix_hash": run.plan.prefix_hash, "epoch": run.progress.epoch}
        return attempts.answered(tx, attempt, run.registry, outcome, **identity)
    # A server-side tool's passes are not in the stream's opening count.
    if call.uses_server_tools and progress.output_at_most is None:
        progress = replace(progress, prompt=None)
    attempts.failed(tx, attempt, run.registry, outcome, progress)
    run.progress.last_attempt = run.last_call.id if run.last_call else None
    session_cache.on_failure(tx, run, call.cache_before)
    return None


def _source_of(session: Session) -> Source:
    """A trial's calls have a label of their own, so that no report or planner takes them for real work."""
    return Source.TRIAL if session.trial and session.source is not Source.FOLLOW_UP else session.source
