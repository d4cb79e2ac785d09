"""One model call: its intent, its sending, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial

import anyio

from warmcron.budget import tracker
from warmcron.cache.misses import Expectation
from warmcron.context.request import Request
from warmcron.providers.provider import Failure, Fault, Progress, Reply
from warmcron.runs import attempts, replies, retries
from warmcron.runs.drafts import Draft
from warmcron.runs.journal import Journal, Record, Step
from warmcron.runs.run import Run
from warmcron.runs.warmth import first_writer, session_cache
from warmcron.store.records import Attempt, Session
from warmcron.store.states import Source
from warmcron.store.transaction import Tx

_LONGEST_ATTEMPT = timedelta(minutes=65)  # the provider gives up after an hour, so a longer stream is stuck
_SILENCE = timedelta(seconds=260)  # ends just before the call's first ping is due


@dataclass(frozen=True)
class _Call:
    attempt: Attempt
    request: Request
    before: Session  # as it stood, for a call that never reaches the cache
    expected: Expectation
    stop_at: datetime
    uses_server_tools: bool


def open_call(tx: Tx, run: Run, draft: Draft, accounts: Sequence[str], owner: str) -> Step:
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
    return partial(
        _send, _Call(attempt, request, before, expected, stop_at, draft.exposure.server_tool_uses > 0)
    )


async def _send(call: _Call, journal: Journal) -> Record:
    services, model = journal.services, journal.run.model
    clock, started = services.store.clock, anyio.Event()
    progress = Progress(on_start=started.set, on_text=services.on_text)
    outcome: Reply | Failure = Failure(Fault.TRANSIENT, "It was stopped before its reply was complete.")

    try:
        async with anyio.create_task_group() as group:
            group.start_soon(_watch_start, call, journal, started)
            with clock.move_on_at(call.stop_at):
                outcome = await services.provider.send(call.request, model, progress)
                services.backoff.note(call.attempt, outcome, clock.now())
            group.cancel_scope.cancel()
    except anyio.get_cancelled_exc_class():
        await journal.commit(partial(_record, call, outcome, progress, False))
        raise
    return partial(_record, call, outcome, progress, True)


async def _watch_start(call: _Call, journal: Journal, started: anyio.Event) -> None:
    """What a call writes to the cache can be read, by a ping or by a follower, once its response starts."""
    with journal.services.store.clock.move_on_at(call.attempt.started_at + _SILENCE) as waiting:
        await started.wait()
    if waiting.cancelled_caught:
        await journal.commit(session_cache.on_silence)
    if first_writer.may_lead(call.before):
        await started.wait()
        await journal.commit(partial(first_writer.written, call.attempt.started_at))


def _record(
    call: _Call, outcome: Reply | Failure, progress: Progress, goes_on: bool, tx: Tx, run: Run
) -> None:
    if isinstance(outcome, Failure):
        # A server-side tool's passes are not in the stream's opening count.
        if call.uses_server_tools and progress.output_at_most is None:
            progress = replace(progress, prompt=None)
        attempts.failed(tx, call.attempt, run.registry, outcome, progress)
        session_cache.on_failure(tx, run, call.before)
        if goes_on and run.session.outcome is None:
            retries.after_failure(tx, run, outcome)
        return
    identity = {"prefix_hash": run.plan.prefix_hash, "epoch": run.session.epoch}
    unpriced = attempts.answered(tx, call.attempt, run.registry, outcome, **identity)
    session_cache.on_reply(
        tx, run, call.attempt, call.expected, outcome, first=call.before.last_attempt is None
    )
    replies.take(tx, run, outcome, unpriced)
