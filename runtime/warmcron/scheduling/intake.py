"""Turns a trigger's firing into an occurrence, by the schedule's overlap rule."""

from datetime import datetime

from warmcron.config.schedule import Overlap, Schedule
from warmcron.runs.definition import Catalog
from warmcron.runs.lifecycle import ending
from warmcron.runs.lifecycle.status import live_runs
from warmcron.scheduling.triggers import Firing
from warmcron.store.records import Occurrence, Outcome, ScheduleState, Session, Wait, new_id
from warmcron.store.states import Reason, Source, Status, Trigger, WaitState
from warmcron.store.transaction import Topic, Tx

LONGEST_QUEUE = 100  # a schedule that never catches up must not pile up paid work without end


def state_of(tx: Tx, schedule_id: str) -> ScheduleState:
    """A schedule's row in the journal, added if it is new."""
    return tx.find(ScheduleState, schedule_id) or tx.add(
        ScheduleState(id=schedule_id, accounted_until=tx.now)
    )


def occurrence_of(tx: Tx, schedule_id: str, firing: Firing) -> Occurrence | None:
    """The occurrence that the same firing has had already."""
    found = tx.find_by(Occurrence, schedule_id=schedule_id, scheduled_for=firing.due, key=firing.key)
    return next(iter(found), None)


def start_by_hand(tx: Tx, catalog: Catalog, schedule: Schedule) -> Occurrence:
    """Start an occurrence now, as a due time would, even if the schedule is paused."""
    tx.lock(schedule.id)
    state_of(tx, schedule.id)
    return start(tx, catalog, schedule, Firing.by_hand(tx.now))


def start(tx: Tx, catalog: Catalog, schedule: Schedule, firing: Firing) -> Occurrence:
    """Queue an occurrence and its session, or record a skip if the overlap rule or a full queue says so."""
    earlier = [] if firing.trial else live_runs(tx, schedule.id)
    if schedule.overlap is Overlap.SKIP and earlier and not _is_ending(tx, earlier[-1], firing.due):
        why = f"Occurrence {earlier[0].occurrence_id} is still {earlier[0].status}."
        return skip(tx, schedule, firing, Outcome(Status.SKIPPED, Reason.OVERLAP, why))
    if len(earlier) > LONGEST_QUEUE:
        why = f"{LONGEST_QUEUE} occurrences are already queued."
        return skip(tx, schedule, firing, Outcome(Status.SKIPPED, Reason.OVERLAP, why))

    occurrence = _add(tx, schedule, firing, Status.QUEUED, session_id := new_id())
    tx.add(
        Session(
            id=session_id,
            schedule_id=schedule.id,
            occurrence_id=occurrence.id,
            source=Source.SCHEDULED,
            trial=firing.trial,
            # Order in the queue must not depend on the clock.
            created_at=max([tx.now, *(each.created_at + datetime.resolution for each in earlier)]),
            definition=tx.put_blob(catalog.define(schedule).encoded()),
            registry=tx.put_blob(catalog.registry.encoded),
            cap_usd=schedule.limits.cost_usd,
            wake_at=None if earlier else tx.now,  # the run before it wakes it on closing
        )
    )
    manual = firing.trigger is Trigger.MANUAL
    tx.log("occurrence.queued", occurrence, scheduled_for=firing.due.isoformat(), manual=manual)
    tx.notify(Topic.RUNS)
    if schedule.overlap is Overlap.REPLACE:
        for session in reversed(earlier):
            replaced = Outcome(Status.CANCELLED, Reason.REPLACED, f"Occurrence {occurrence.id} replaced it.")
            ending.decide(tx, session, replaced)
    return occurrence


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


def _add(
    tx: Tx, schedule: Schedule, firing: Firing, status: Status, session_id: str | None = None
) -> Occurrence:
    return tx.add(
        Occurrence(
            id=new_id(),
            schedule_id=schedule.id,
            trigger=firing.trigger,
            key=firing.key,
            scheduled_for=firing.due,
            inputs=firing.inputs,
            payload=firing.payload,
            follows=firing.follows,
            trial=firing.trial,
            repeats=firing.repeats,
            session_id=session_id,
            status=status,
        )
    )
