"""Ends a session in two steps: its outcome is decided, and it closes once nothing is in flight."""

from dataclasses import replace

from warmcron.budget import tracker
from warmcron.money import exact
from warmcron.runs import snapshots
from warmcron.runs.lifecycle import on_finished
from warmcron.runs.lifecycle.status import live_children, live_runs, wake, wake_those_waiting_for_money
from warmcron.runs.tools import waits
from warmcron.store.records import ZERO, Attempt, Occurrence, Outcome, Session
from warmcron.store.schema import attempts
from warmcron.store.states import LIVE, AttemptState, Reason, Source, Status
from warmcron.store.transaction import Topic, Tx


def decide(tx: Tx, session: Session, outcome: Outcome) -> Session:
    """Set a session's outcome, cancel its children and withdraw its waits. The first outcome stands."""
    if session.outcome is not None:
        return session
    outcome = replace(
        outcome,
        detail=outcome.detail and tx.mask(outcome.detail),
        result=outcome.result and tx.mask(outcome.result),
    )
    tx.update(session, outcome=outcome, wake_at=None, ping_at=None)
    tx.notify(Topic.RUNS)
    waits.withdraw_all(tx, session)
    for child in live_children(tx, session):
        decide(tx, child, Outcome(Status.CANCELLED, Reason.PARENT_ENDED, "Its parent ended first."))
    return close_if_idle(tx, session.id)


def close_if_idle(tx: Tx, session_id: str) -> Session:
    """Close a session whose outcome is decided, if it has no worker, live child or open attempt.

    Whoever finishes the last thing in flight calls this, so a closed session's cost is final.
    """
    session = tx.get(Session, session_id)
    outcome = session.outcome
    if outcome is None or session.status not in (Status.QUEUED, Status.WAITING):
        return session
    if live_children(tx, session) or open_attempts(tx, session):
        return session

    tracker.release_hold(tx, session)
    session = tx.update(session, status=outcome.status, ended_at=tx.now, held_usd=ZERO, wake_at=None)
    tx.notify(Topic.ENDINGS)
    wake_those_waiting_for_money(tx)
    if session.source is Source.SCHEDULED:
        _close_occurrence(tx, session, outcome)
        return session
    _log(tx, "session.finished", session, outcome)
    if session.parent_id:
        parent = close_if_idle(tx, session.parent_id)
        if parent.status in LIVE and not live_children(tx, parent):
            wake(tx, parent)
    return session


def open_attempts(tx: Tx, session: Session) -> list[Attempt]:
    return tx.where(Attempt, attempts.c.session_id == session.id, attempts.c.state == AttemptState.OPEN)


def _close_occurrence(tx: Tx, session: Session, outcome: Outcome) -> None:
    occurrence = tx.update(
        tx.get(Occurrence, session.occurrence_id),
        **vars(outcome),
        ended_at=tx.now,
        model_calls=session.model_calls,
        tool_calls=session.tool_calls,
        cost_usd=tracker.spent_by(tx, session.id),
    )
    _log(tx, "occurrence.finished", session, outcome)
    on_finished.follow_up_on(tx, occurrence, session, snapshots.recipients(tx, session.definition))
    for next_in_line in live_runs(tx, session.schedule_id)[:1]:
        if next_in_line.status is Status.QUEUED:
            wake(tx, next_in_line)


def _log(tx: Tx, event: str, session: Session, outcome: Outcome) -> None:
    tx.log(
        event,
        session,
        {Status.FAILED: "error", Status.PARTIAL: "warning"}.get(outcome.status, "info"),
        status=outcome.status,
        reason=outcome.reason,
        detail=outcome.detail,
        model_calls=session.model_calls,
        tool_calls=session.tool_calls,
        total_usd=exact(tracker.spent_by(tx, session.id)),
    )
