"""The operator's controls: cancel, pause and resume."""

from collections.abc import Collection

from warmcron.config.names import fleet_of
from warmcron.errors import WarmcronError
from warmcron.runs.lifecycle import backlog, ending
from warmcron.runs.lifecycle.schedule_state import state_of
from warmcron.store.fleets import is_member
from warmcron.store.records import Occurrence, Outcome, ScheduleState, Session
from warmcron.store.schema import schedules
from warmcron.store.states import LIVE, Reason, Status
from warmcron.store.transaction import Topic, Tx

BY_THE_OPERATOR = "The operator paused it."


def cancel(tx: Tx, occurrence: Occurrence) -> None:
    """Cancel an occurrence. It ends at once, or as soon as its worker has stopped what is in flight."""
    if occurrence.status not in LIVE:
        raise WarmcronError(f"Occurrence {occurrence.id} has already ended: it is {occurrence.status}.")
    outcome = Outcome(Status.CANCELLED, Reason.REQUESTED, "The operator cancelled it.")
    if occurrence.session_id:
        ending.decide(tx, tx.get(Session, occurrence.session_id), outcome)
    else:
        backlog.drop(tx, occurrence, outcome)


def pause(tx: Tx, schedule_id: str) -> None:
    """Pause a schedule or a fleet: due times are skipped, queued runs are cancelled, and events wait."""
    if states := [each for each in _states(tx, schedule_id) if not each.paused]:
        tx.log("schedule.paused", schedule_id)
        pause_each(tx, states)


def pause_each(tx: Tx, states: Collection[ScheduleState]) -> None:
    for state in states:
        state.paused = BY_THE_OPERATOR
    ending.withdraw_queued(tx, {each.id for each in states}, Reason.PAUSED, BY_THE_OPERATOR)


def resume(tx: Tx, schedule_id: str) -> None:
    if states := [each for each in _states(tx, schedule_id) if each.paused]:
        for state in states:
            state.paused, state.failures = None, 0
        tx.log("schedule.resumed", schedule_id)
        tx.notify(Topic.BACKLOG)


def _states(tx: Tx, name: str) -> list[ScheduleState]:
    """The row of this name and those of its members. A fleet's own is for members yet to come."""
    members = () if fleet_of(name) else tx.where(ScheduleState, is_member(schedules.c.id, name))
    return [state_of(tx, name), *members]
