"""Ends a session in two steps: its outcome is decided, and it closes once nothing is in flight."""

from collections.abc import Collection
from dataclasses import replace

from warmcron.budget import tracker
from warmcron.money import exact
from warmcron.runs import snapshots
from warmcron.runs.definition import audience_of
from warmcron.runs.lifecycle import backlog, on_finished
from warmcron.runs.lifecycle.status import live_children, live_runs, wake, wake_those_waiting_for_money
from warmcron.runs.tools import waits
from warmcron.store import result_files
from warmcron.store.records import (
    ZERO,
    Attempt,
    Batch,
    KeepAlive,
    Occurrence,
    Outcome,
    ScheduleState,
    Session,
)
from warmcron.store.states import AttemptState, Reason, Source, Status
from warmcron.store.transaction import Topic, Tx

ASKER_LEFT = Outcome(Status.CANCELLED, Reason.REQUESTED, "Whoever started it has left.")


def decide(tx: Tx, session: Session, outcome: Outcome) -> None:
    """Set a session's outcome, and call off its children, its batch and its waits. The first one stands."""
    if session.outcome is not None:
        return
    session.wake_at = None
    session.outcome = replace(
        outcome,
        detail=outcome.detail and tx.mask(outcome.detail),
        result=outcome.result and tx.mask(outcome.result),
    )
    if keep_alive := tx.find(KeepAlive, session.id):
        keep_alive.ping_at = None
    tx.notify(Topic.RUNS)
    waits.withdraw_all(tx, session)
    if batch := tx.find(Batch, session.progress.batch):
        _cancel_batch(tx, batch)
    for child in live_children(tx, session):
        decide(tx, child, Outcome(Status.CANCELLED, Reason.PARENT_ENDED, "Its parent ended first."))
    close_if_idle(tx, session)


def close_if_idle(tx: Tx, session: Session) -> None:
    """Close a session whose outcome is decided, if it has no worker, live child or open attempt.

    Whoever finishes the last thing in flight calls this, so a closed session's cost is final. The exception
    is a batch that the provider is slow to cancel, which must not make the result late.
    """
    outcome = session.outcome
    if outcome is None or session.status not in (Status.QUEUED, Status.WAITING):
        return
    if live_children(tx, session) or any(_is_awaited(tx, each) for each in open_attempts(tx, session)):
        return

    tracker.hold(tx, session, ZERO)
    session.status, session.ended_at = outcome.status, tx.now
    tx.notify(Topic.ENDINGS)
    wake_those_waiting_for_money(tx)
    if session.source is Source.SCHEDULED:
        _close_occurrence(tx, session, outcome)
        for next_in_line in live_runs(tx, session.schedule_id)[:1]:
            if next_in_line.status is Status.QUEUED:
                wake(tx, next_in_line)
        return
    _log(tx, "session.finished", session, outcome)
    if parent := tx.find(Session, session.parent_id):
        close_if_idle(tx, parent)
        if not live_children(tx, parent):
            wake(tx, parent)


def withdraw_queued(tx: Tx, schedule_ids: Collection[str], reason: Reason, detail: str) -> None:
    """Cancel these schedules' runs that have not started. An event among them returns to its backlog."""
    queued = tx.find_by(Session, schedule_id=tuple(schedule_ids), status=Status.QUEUED)
    # The newest go first, so that none is woken by the end of the one before it.
    for session in sorted(queued, key=lambda each: each.created_at, reverse=True):
        if session.source is Source.SCHEDULED and not (session.trial or session.started_at):
            decide(tx, session, Outcome(Status.CANCELLED, reason, detail))


def open_attempts(tx: Tx, session: Session) -> list[Attempt]:
    return tx.find_by(Attempt, session_id=session.id, state=AttemptState.OPEN)


def _is_awaited(tx: Tx, attempt: Attempt) -> bool:
    return attempt.batch_id is None or tx.get(Batch, attempt.id).awaited


def _cancel_batch(tx: Tx, batch: Batch) -> None:
    """Have the batch service cancel a batch now. One that has ended is charged already."""
    if batch.poll_at is None:
        tx.delete(batch)
    else:
        batch.poll_at, batch.cancel_at = tx.now, min(batch.cancel_at, tx.now)
        tx.notify(Topic.BATCHES)


def _close_occurrence(tx: Tx, session: Session, outcome: Outcome) -> None:
    occurrence = tx.get(Occurrence, session.occurrence_id)
    recipients = snapshots.recipients(tx, session.definition)
    audience = audience_of(recipients, session.schedule_id)
    if backlog.must_wait(tx, occurrence, session, outcome):
        backlog.put_back(tx, occurrence, session, outcome, audience)
        return
    occurrence.status, occurrence.reason = outcome.status, outcome.reason
    occurrence.detail, occurrence.result = outcome.detail, outcome.result
    occurrence.data, occurrence.files = outcome.data, outcome.files
    if session.progress.handover:  # it was ended while its files were being stored
        result_files.discard(tx, occurrence.id)
    occurrence.model_calls, occurrence.tool_calls = session.progress.model_calls, session.progress.tool_calls
    occurrence.cost_usd, occurrence.ended_at = tracker.spent_by(tx, session.id), tx.now
    _log(tx, "occurrence.finished", session, outcome)
    if occurrence.trial:
        return  # nothing follows from it
    state = tx.get(ScheduleState, occurrence.schedule_id)
    was_paused = state.paused
    on_finished.apply(tx, occurrence, session, recipients)
    if state.paused and not was_paused:
        withdraw_queued(tx, {state.id}, Reason.PAUSED, state.paused)
    backlog.note_end(tx, occurrence, audience)
    backlog.add_followers(tx, occurrence, session.progress.followers, audience)


def _log(tx: Tx, event: str, session: Session, outcome: Outcome) -> None:
    tx.log(
        event,
        session,
        {Status.FAILED: "error", Status.PARTIAL: "warning"}.get(outcome.status, "info"),
        status=outcome.status,
        reason=outcome.reason,
        detail=outcome.detail,
        model_calls=session.progress.model_calls,
        tool_calls=session.progress.tool_calls,
        total_usd=exact(tracker.spent_by(tx, session.id)),
        **({"trial": True} if session.trial else {}),
    )
