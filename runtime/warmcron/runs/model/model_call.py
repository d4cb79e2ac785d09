"""One model call: its intent, its sending, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial

import anyio

from warmcron.budget import tracker
from warmcron.context.request import Request
from warmcron.context.transcript import Message
from warmcron.providers.provider import Failure, Fault, Progress, Reply
from warmcron.runs.actions import CallModel, Park
from warmcron.runs.cache import first_writer, session_cache
from warmcron.runs.lease import RunLease
from warmcron.runs.model import attempts, replies, retries
from warmcron.runs.model.drafts import Draft
from warmcron.runs.state import Run
from warmcron.store.records import Attempt
from warmcron.store.states import Reason, Source, Status
from warmcron.store.transaction import Tx

_LONGEST_ATTEMPT = timedelta(minutes=65)  # the provider gives up after an hour, so a longer stream is stuck
_START_TIMEOUT = timedelta(seconds=260)  # ends just before the call's first ping is due


@dataclass(frozen=True)
class ModelCalled:
    """The result of `CallModel`: a reply or a failure, and how far the response got."""

    call: CallModel
    outcome: Reply | Failure
    progress: Progress


def open_call(tx: Tx, run: Run, draft: Draft, accounts: Sequence[str], owner: str) -> CallModel:
    """Reserve the draft's worst case, and store its attempt."""
    before = run.session
    assert before.plan
    previous = tx.get(Attempt, before.last_attempt) if before.last_attempt else None
    follows = previous.message_id if previous else None
    attempt = Attempt(
        schedule_id=before.schedule_id,
        occurrence_id=before.occurrence_id,
        session_id=before.id,
        owner=owner,
        source=Source.COMPACTION if before.compacting else before.source,
        model=run.plan.model,
        registry=before.registry,
        plan=before.plan,
        epoch=before.epoch,
        messages=len(run.messages),
        max_tokens=draft.max_tokens,
        follows=follows,
        started_at=tx.now,
        accounts=tuple(accounts),
        reserved_usd=draft.worst,
        pause=before.pause,
        gap_seconds=(tx.now - previous.started_at).total_seconds() if previous else None,
    )
    if before.held_on == attempt.accounts:
        attempt = attempts.begin(tx, attempt, draft.hold - before.held_usd)
    else:
        tracker.release_hold(tx, before)
        attempt = attempts.begin(tx, attempt, draft.hold)
    expected = session_cache.expect(tx, run, previous)
    run.update(
        tx, held_usd=draft.hold, held_on=attempt.accounts, **session_cache.on_sending(tx, run, attempt)
    )

    request = Request(run.plan, run.messages, draft.max_tokens, follows)
    stop_at = min(run.ends_at if before.wrap_up else run.deadline, tx.now + _LONGEST_ATTEMPT)
    return CallModel(attempt, request, before, expected, stop_at, draft.exposure.server_tool_uses > 0)


async def call_model(lease: RunLease, call: CallModel) -> ModelCalled:
    """Send the request and wait for its outcome. A call that is cancelled is still charged."""
    services, model = lease.services, lease.run.model
    clock, started = services.store.clock, anyio.Event()
    progress = Progress(on_start=started.set, on_text=services.on_text)
    outcome: Reply | Failure = Failure(Fault.TRANSIENT, "It was stopped before its reply was complete.")

    try:
        async with anyio.create_task_group() as group:
            group.start_soon(_watch_start, call, lease, started)
            with clock.move_on_at(call.stop_at):
                outcome = await services.provider.send(call.request, model, progress)
                services.backoff.note(call.attempt, outcome, clock.now())
            group.cancel_scope.cancel()
    except anyio.get_cancelled_exc_class():
        await lease.commit(partial(_store_stopped, ModelCalled(call, outcome, progress)))
        raise
    return ModelCalled(call, outcome, progress)


async def _watch_start(call: CallModel, lease: RunLease, started: anyio.Event) -> None:
    """Wake the sessions that wait for this call's prefix once its response starts.

    Only from then can a ping or a follower read what the call writes to the cache, so the ping of a call that
    stays silent is called off.
    """
    with lease.services.store.clock.move_on_at(call.attempt.started_at + _START_TIMEOUT) as waiting:
        await started.wait()
    if waiting.cancelled_caught:
        await lease.commit(session_cache.on_silence)
    if first_writer.may_lead(call.before):
        await started.wait()
        await lease.commit(partial(first_writer.written, call.attempt.started_at))


def store(tx: Tx, run: Run, called: ModelCalled) -> Park | None:
    """Charge the attempt and act on its reply or its failure. Returns the wait before a retry."""
    call, outcome = called.call, called.outcome
    unpriced = _charge(tx, run, called)
    if isinstance(outcome, Failure):
        return None if run.session.outcome else retries.after_failure(tx, run, outcome)
    is_first = call.before.last_attempt is None
    session_cache.on_reply(tx, run, call.attempt, call.expected, outcome, first=is_first)
    replies.take(tx, run, outcome, unpriced)
    return None


def store_and_fail(called: ModelCalled, fault: str, tx: Tx, run: Run) -> None:
    """Charge the attempt, keep its reply and fail the run, after an internal error in handling the reply."""
    _charge(tx, run, called)
    if isinstance(called.outcome, Reply) and called.outcome.content:
        run.append(tx, Message.of("assistant", called.outcome.content))
    run.end(tx, Status.FAILED, Reason.INTERNAL_ERROR, f"It hit a fault in warmcron.\n{fault}")


def _store_stopped(called: ModelCalled, tx: Tx, run: Run) -> None:
    """Store a call that was cancelled. It is charged, but does not count as the provider's failure."""
    if isinstance(called.outcome, Failure):
        _charge(tx, run, called)
    else:
        store(tx, run, called)


def _charge(tx: Tx, run: Run, called: ModelCalled) -> str | None:
    """Charge the attempt. Returns which price is missing, if the reply's usage has none."""
    call, outcome, progress = called.call, called.outcome, called.progress
    if isinstance(outcome, Reply):
        identity = {"prefix_hash": run.plan.prefix_hash, "epoch": run.session.epoch}
        return attempts.answered(tx, call.attempt, run.registry, outcome, **identity)
    # A server-side tool's passes are not in the stream's opening count.
    if call.uses_server_tools and progress.output_at_most is None:
        progress = replace(progress, prompt=None)
    attempts.failed(tx, call.attempt, run.registry, outcome, progress)
    session_cache.on_failure(tx, run, call.before)
    return None
