"""The operator's controls: cancel, pause and resume."""

from warmcron.errors import WarmcronError
from warmcron.runs.lifecycle import backlog, ending
from warmcron.scheduling.intake import state_of
from warmcron.store.records import Occurrence, Outcome, Session
from warmcron.store.states import LIVE, Reason, Status
from warmcron.store.transaction import Topic, Tx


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
    """Pause a schedule, so that its due times are skipped and its events wait. A run in flight goes on."""
    state = state_of(tx, schedule_id)
    if not state.paused:
        state.paused = "The operator paused it."
        tx.log("schedule.paused", schedule_id)


def resume(tx: Tx, schedule_id: str) -> None:
    state = state_of(tx, schedule_id)
    if state.paused:
        state.paused, state.failures = None, 0
        tx.log("schedule.resumed", schedule_id)
        tx.notify(Topic.BACKLOG)
