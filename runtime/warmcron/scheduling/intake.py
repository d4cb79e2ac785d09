"""Turns a trigger's firing into an occurrence, by the schedule's overlap rule."""

from collections.abc import Sequence
from datetime import datetime

from warmcron.config.inputs import InputError
from warmcron.config.schedule import Overlap, Schedule
from warmcron.delivery.outbox import Audience, alert_on_change
from warmcron.runs import findings
from warmcron.runs.definition import Catalog, Definition
from warmcron.runs.lifecycle import ending
from warmcron.runs.lifecycle.status import live_runs
from warmcron.runs.validation import definition_with
from warmcron.scheduling.triggers import Firing
from warmcron.store.records import Occurrence, Outcome, Session, SessionProgress, Wait, new_id
from warmcron.store.states import Reason, Source, Status, Trigger, WaitState
from warmcron.store.transaction import Topic, Tx, digest

LONGEST_QUEUE = 100  # a schedule that never catches up must not pile up paid work without end


def occurrence_of(tx: Tx, schedule_id: str, firing: Firing) -> Occurrence | None:
    """The occurrence that the same firing has had already."""
    found = tx.find_by(Occurrence, schedule_id=schedule_id, scheduled_for=firing.due, key=firing.key)
    return next(iter(found), None)


def start(tx: Tx, catalog: Catalog, schedule: Schedule, firing: Firing) -> Occurrence:
    """Queue an occurrence and its session, or record a skip if the overlap rule or a full queue says so."""
    earlier = [] if firing.trial else live_runs(tx, schedule.id)
    if schedule.overlap is Overlap.SKIP and earlier and not _is_ending(tx, earlier[-1], firing.due):
        why = f"Occurrence {earlier[0].occurrence_id} is still {earlier[0].status}."
        return skip(tx, schedule, firing, Outcome(Status.SKIPPED, Reason.OVERLAP, why))
    if len(earlier) > LONGEST_QUEUE:
        why = f"{LONGEST_QUEUE} occurrences are already queued."
        return skip(tx, schedule, firing, Outcome(Status.SKIPPED, Reason.OVERLAP, why))
    try:
        definition = definition_with(catalog, schedule, firing.inputs)
    except InputError as error:  # they came from another occurrence, and so nobody has checked them
        refused = skip(tx, schedule, firing, Outcome(Status.SKIPPED, Reason.BAD_INPUT, str(error)))
        if not firing.trial:
            report_bad_input(tx, catalog.define(schedule).audience, refused)
        return refused

    occurrence = _add(tx, schedule, firing, Status.QUEUED)
    open_session(tx, catalog, definition, occurrence, earlier)
    manual = firing.trigger is Trigger.MANUAL
    facts = {"scheduled_for": firing.due.isoformat(), "manual": manual, "trigger": firing.trigger}
    tx.log("occurrence.queued", occurrence, "info", **facts)
    if schedule.overlap is Overlap.REPLACE:
        replaced = Outcome(Status.CANCELLED, Reason.REPLACED, f"Occurrence {occurrence.id} replaced it.")
        for session in reversed(earlier):
            if not session.progress.terms:  # an event's sender was promised its run
                ending.decide(tx, session, replaced)
    return occurrence


def report_bad_input(tx: Tx, audience: Audience, skipped: Occurrence) -> None:
    text = f"An occurrence was skipped. {skipped.detail}"
    alert_on_change(tx, audience, "inputs", digest(text.encode())[:12], text, occurrence_id=skipped.id)


def open_session(
    tx: Tx, catalog: Catalog, definition: Definition, occurrence: Occurrence, earlier: Sequence[Session] = ()
) -> Session:
    """Give a queued occurrence its session, which starts when the `earlier` ones have ended."""
    occurrence.session_id = new_id()
    tx.notify(Topic.RUNS)
    return tx.add(
        Session(
            id=occurrence.session_id,
            schedule_id=occurrence.schedule_id,
            occurrence_id=occurrence.id,
            source=Source.SCHEDULED,
            trial=occurrence.trial,
            # Order in the queue must not depend on the clock.
            created_at=max([tx.now, *(each.created_at + datetime.resolution for each in earlier)]),
            definition=tx.put_blob(definition.encoded()),
            registry=tx.put_blob(findings.registry(tx, catalog).encoded),
            cap_usd=definition.schedule.limits.cost_usd,
            wake_at=None if earlier else tx.now,  # the run before it wakes it on closing
            progress=SessionProgress(receives=bool(occurrence.payload or occurrence.follows)),
        )
    )


def _is_ending(tx: Tx, session: Session, due: datetime) -> bool:
    """Whether a live session is about to end, so that a new due time queues behind it and is not skipped.

    That is so if it is wrapping up or decided, its time is over, or a wait held it until just this due time.
    """
    if session.outcome or session.progress.wrap_up or (session.ends_at and session.ends_at <= tx.now):
        return True
    waits = tx.find_by(Wait, session_id=session.id)
    return any(each.expires_at == due and each.state in (WaitState.OPEN, WaitState.EXPIRED) for each in waits)


def skip(tx: Tx, schedule: Schedule, firing: Firing, outcome: Outcome) -> Occurrence:
    """Record a firing that does not run, as skipped or missed."""
    occurrence = _add(tx, schedule, firing, outcome.status)
    occurrence.reason, occurrence.detail, occurrence.ended_at = outcome.reason, outcome.detail, tx.now
    tx.log(
        f"occurrence.{outcome.status}",
        occurrence,
        "warning" if outcome.status is Status.MISSED else "info",
        scheduled_for=firing.due.isoformat(),
        reason=outcome.reason,
        detail=outcome.detail,
    )
    return occurrence


def _add(tx: Tx, schedule: Schedule, firing: Firing, status: Status) -> Occurrence:
    return tx.add(
        Occurrence(
            id=new_id(),
            schedule_id=schedule.id,
            trigger=firing.trigger,
            key=firing.key,
            scheduled_for=firing.due,
            inputs=schedule.inputs_with(firing.inputs),
            payload=firing.payload,
            follows=firing.follows,
            trial=firing.trial,
            repeats=firing.repeats,
            status=status,
        )
    )
