"""What an ended occurrence means for its schedule: delivery, memory, seen news, alerts and the pause."""

from warmcron.config.names import file_of
from warmcron.delivery import incidents
from warmcron.delivery.outbox import FINE, post_deadman, post_result
from warmcron.runs.definition import Recipients, audience_of
from warmcron.runs.lifecycle import backlog
from warmcron.sources import seen
from warmcron.store.records import Occurrence, ScheduleState, Session
from warmcron.store.states import DONE, EVENTS, GATE_SKIPS, NO_NEWS, REPORTED, Reason, Status
from warmcron.store.transaction import Tx

FAILURES_BEFORE_PAUSE = 5
# These repeat until someone acts. An outage, a stopped tool server or a spent budget passes by itself.
_PERMANENT = frozenset(
    {
        Reason.PROVIDER_ERROR,
        Reason.UNPRICED,
        Reason.CRASH_LOOP,
        Reason.INTERNAL_ERROR,
        Reason.REFUSAL,
        Reason.EMPTY_ANSWER,
        Reason.INVALID_RESULT,
        Reason.UNEXPECTED_STOP,
    }
)
# These may pass, but take no time, and so would use up a whole backlog before anyone could act.
_BEFORE_THE_MODEL = (Reason.GATE_FAILED, Reason.TOOL_SETUP, Reason.NOT_RECEIVED)
# Schedules that end for one of these, in the same words, have met the same fault.
_SHARED_IF_ALIKE = (Reason.PROVIDER_ERROR, Reason.TOOL_SETUP, Reason.UNPRICED, Reason.GATE_FAILED)
_SHARED = (Reason.SPEND_LIMIT, Reason.BUDGET_DAILY_USD, Reason.BUDGET_MONTHLY_USD)
_SHARED_BY_A_FLEET = (Reason.DAILY_USD, Reason.MONTHLY_USD)


def apply(tx: Tx, occurrence: Occurrence, session: Session, recipients: Recipients) -> None:
    """Queue an ended occurrence's deliveries and alerts, and update its schedule's state."""
    schedule = recipients.schedule
    delivered = occurrence.status in REPORTED and occurrence.has_result
    if delivered:
        post_result(tx, occurrence, schedule.deliver)
    if schedule.deadman and occurrence.status is not Status.CANCELLED:
        is_fine = delivered or occurrence.status in DONE or occurrence.reason in GATE_SKIPS
        post_deadman(tx, occurrence, schedule.deadman, failed=not is_fine)

    state = tx.get(ScheduleState, occurrence.schedule_id)
    # A run that reported nothing must not remember that it did.
    reported = delivered or occurrence.status in DONE
    if session.progress.memory is not None and reported:
        state.memory = session.progress.memory
    if schedule.gate or schedule.sources:
        seen.settle(tx, session, reported=reported)
    if occurrence.status in DONE:
        state.failures = 0
    elif occurrence.reason is Reason.GATE:
        # Forget the gate's last output, so that trouble which clears and comes back is reported again.
        seen.forget_gate(tx, state.id)
    elif occurrence.status is Status.FAILED and _counts(tx, occurrence, session):
        _count_failure(tx, state, occurrence, session, recipients)
    _alert(tx, occurrence, session, recipients, delivered)


def _counts(tx: Tx, failed: Occurrence, session: Session) -> bool:
    """Whether a failure counts towards a pause."""
    if session.progress.key_refused:  # it costs nothing, and one new key must bring back every schedule
        return False
    if failed.trigger in EVENTS and failed.reason in _BEFORE_THE_MODEL:
        return backlog.oldest(tx, failed.schedule_id) is not None
    return failed.reason in _PERMANENT


def _count_failure(
    tx: Tx, state: ScheduleState, occurrence: Occurrence, session: Session, recipients: Recipients
) -> None:
    """Count a permanent failure, and pause the schedule after too many in a row."""
    state.failures += 1
    if state.failures >= FAILURES_BEFORE_PAUSE and not state.paused:
        state.paused = why = f"It failed {state.failures} times in a row. {occurrence.detail}"
        tx.log("schedule.paused", state.id, "error", detail=why)
        text = f"{state.id} is paused. {why} When that is put right, run: warmcron resume {state.id}"
        audience, cause = audience_of(recipients, state.id), _cause(occurrence, session, recipients)
        incidents.alert(tx, audience, "pause", occurrence.id, text, cause=cause)


def _cause(occurrence: Occurrence, session: Session, recipients: Recipients) -> str | None:
    """What an ending has in common with those of the other schedules that the same fault strikes."""
    reason = occurrence.reason
    if backlog.met_an_outage(session):
        return Reason.PROVIDER_OUTAGE
    if reason in _SHARED_IF_ALIKE:
        gate = recipients.schedule.gate if reason is Reason.GATE_FAILED else ()
        return incidents.cause_in(occurrence.detail, reason, *gate)
    if reason in _SHARED_BY_A_FLEET:
        return f"{reason} {file_of(occurrence.schedule_id)}"
    return reason if reason in _SHARED else None


def _alert(tx: Tx, occurrence: Occurrence, session: Session, recipients: Recipients, delivered: bool) -> None:
    name, audience = occurrence.schedule_id, audience_of(recipients, occurrence.schedule_id)
    trouble = f"{name}: {occurrence.status} ({occurrence.reason}). {occurrence.detail}"
    trouble += f"\nSee: warmcron show {occurrence.id}"

    def say(topic: str, state: str, text: str) -> None:
        cause = _cause(occurrence, session, recipients)
        incidents.alert(tx, audience, topic, state, text, cause=cause, occurrence_id=occurrence.id)

    if occurrence.status is Status.CANCELLED:
        return
    if occurrence.reason is Reason.GATE_FAILED:
        say("gate", "failed", trouble)
        return
    if recipients.schedule.gate and not session.progress.news_of:
        say("gate", FINE, f"The gate of {name} works again.")
    if occurrence.status in DONE:
        say("outcome", FINE, f"{name} works again.")
    elif occurrence.reason not in NO_NEWS:  # a source has its own alert
        told_by_the_result = delivered and not recipients.notify
        if not told_by_the_result:
            say("outcome", f"{occurrence.status}: {occurrence.reason}", trouble)
