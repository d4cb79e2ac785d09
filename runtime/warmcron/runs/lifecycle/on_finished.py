"""What an ended occurrence means for its schedule: delivery, memory, seen news, alerts and the pause."""

from warmcron.delivery.outbox import FINE, alert_on_change, post_deadman, post_result
from warmcron.runs.definition import Recipients, audience_of
from warmcron.runs.lifecycle import backlog
from warmcron.sources import seen
from warmcron.store.records import Occurrence, ScheduleState, Session
from warmcron.store.states import DONE, EVENTS, NO_NEWS, Reason, Status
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


def apply(tx: Tx, occurrence: Occurrence, session: Session, recipients: Recipients) -> None:
    """Queue an ended occurrence's deliveries and alerts, and update its schedule's state."""
    schedule = recipients.schedule
    delivered = occurrence.status in (Status.SUCCEEDED, Status.PARTIAL) and occurrence.has_result
    if delivered:
        post_result(tx, occurrence, schedule.deliver)
    if schedule.deadman:
        post_deadman(tx, occurrence, schedule.deadman)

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
    elif occurrence.status is Status.FAILED and _counts(tx, occurrence):
        _count_failure(tx, state, occurrence, recipients)
    _alert(tx, occurrence, session, recipients, delivered)


def _counts(tx: Tx, failed: Occurrence) -> bool:
    """Whether a failure counts towards a pause."""
    if failed.trigger in EVENTS and failed.reason in _BEFORE_THE_MODEL:
        return backlog.oldest(tx, failed.schedule_id) is not None
    return failed.reason in _PERMANENT


def _count_failure(tx: Tx, state: ScheduleState, occurrence: Occurrence, recipients: Recipients) -> None:
    """Count a permanent failure, and pause the schedule after too many in a row."""
    state.failures += 1
    if state.failures >= FAILURES_BEFORE_PAUSE and not state.paused:
        state.paused = why = f"It failed {state.failures} times in a row. {occurrence.detail}"
        tx.log("schedule.paused", state.id, "error", detail=why)
        text = f"{state.id} is paused. {why} When that is put right, run: warmcron resume {state.id}"
        alert_on_change(tx, audience_of(recipients, occurrence.schedule_id), "pause", occurrence.id, text)


def _alert(tx: Tx, occurrence: Occurrence, session: Session, recipients: Recipients, delivered: bool) -> None:
    name, audience = occurrence.schedule_id, audience_of(recipients, occurrence.schedule_id)
    trouble = f"{name}: {occurrence.status} ({occurrence.reason}). {occurrence.detail}"
    trouble += f"\nSee: warmcron show {occurrence.id}"

    def say(topic: str, state: str, text: str) -> None:
        alert_on_change(tx, audience, topic, state, text, occurrence_id=occurrence.id)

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
