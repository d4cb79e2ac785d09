"""Turns a due time into an occurrence, by the schedule's overlap rule."""

from datetime import datetime

from warmcron.config.schedule import Overlap, Schedule
from warmcron.runs.definition import Catalog
from warmcron.runs.lifecycle import ending
from warmcron.runs.lifecycle.status import live_runs
from warmcron.store.records import Occurrence, Outcome, ScheduleState, Session, Wait, new_id
from warmcron.store.states import Reason, Source, Status, WaitState
from warmcron.store.transaction import Topic, Tx

LONGEST_QUEUE = 100  # a schedule that never catches up must not pile up paid work without end


def state_of(tx: Tx, schedule_id: str) -> ScheduleState:
    """A schedule's row in the journal, added if it is new."""
    return tx.find(ScheduleState, schedule_id) or tx.add(
        ScheduleState(id=schedule_id, accounted_until=tx.now)
    )


def start_by_hand(tx: Tx, catalog: Catalog, schedule: Schedule) -> Occurrence:
    """Start an occurrence now, as a due time would, even if the schedule is paused."""
    state_of(tx, schedule.id)
    return start(tx, catalog, schedule, tx.now, manual=True)


def start(tx: Tx, catalog: Catalog, schedule: Schedule, due: datetime, manual: bool = False) -> Occurrence:
    """Queue an occurrence and its session, or record a skip if the overlap rule or a full queue says so."""
    earlier = live_runs(tx, schedule.id)
    if schedule.overlap is Overlap.SKIP and earlier and not _is_ending(tx, earlier[-1], due):
        why = f"Occurrence {earlier[0].occurrence_id} is still {earlier[0].status}."
        return pass_over(tx, schedule, due, Outcome(Status.SKIPPED, Reason.OVERLAP, why), manual)
    if len(earlier) > LONGEST_QUEUE:
        why = f"{LONGEST_QUEUE} occurrences are already queued."
        return pass_over(tx, schedule, due, Outcome(Status.SKIPPED, Reason.OVERLAP, why), manual)

    occurrence = Occurrence(
        id=new_id(),
        schedule_id=schedule.id,
        scheduled_for=due,
        manual=manual,
        session_id=(session_id := new_id()),
        status=Status.QUEUED,
    )
    tx.add(occurrence)
    tx.add(
        Session(
            id=session_id,
            schedule_id=schedule.id,
            occurrence_id=occurrence.id,
            source=Source.SCHEDULED,
            # Order in the queue must not depend on the clock.
            created_at=max([tx.now, *(each.created_at + datetime.resolution for each in earlier)]),
            definition=tx.keep(catalog.define(schedule).encoded()),
            registry=tx.keep(catalog.registry.encoded),
            cap_usd=schedule.limits.cost_usd,
            wake_at=None if earlier else tx.now,  # the run before it wakes it on closing
        )
    )
    tx.log("occurrence.queued", occurrence, scheduled_for=due.isoformat(), manual=manual)
    tx.notify(Topic.RUNS)
    if schedule.overlap is Overlap.REPLACE:
        for session in reversed(earlier):
            replaced = Outcome(Status.CANCELLED, Reason.REPLACED, f"Occurrence {occurrence.id} replaced it.")
            ending.decide(tx, tx.get(Session, session.id), replaced)
    return occurrence


def _is_ending(tx: Tx, session: Session, due: datetime) -> bool:
    """Whether a live session is about to end, so that a new due time queues behind it and is not skipped.

    That is so if its outcome is decided, its time is over, or a wait held it until just this due time.
    """
    if session.outcome or (session.ends_at and session.ends_at <= tx.now):
        return True
    waits = tx.having(Wait, "session_id", session.id)
    return any(each.expires_at == due and each.state in (WaitState.OPEN, WaitState.EXPIRED) for each in waits)


def pass_over(
    tx: Tx, schedule: Schedule, due: datetime, outcome: Outcome, manual: bool = False
) -> Occurrence:
    """Record a due time that does not run, as skipped or missed."""
    occurrence = tx.add(
        Occurrence(
            id=new_id(),
            schedule_id=schedule.id,
            scheduled_for=due,
            manual=manual,
            ended_at=tx.now,
            **vars(outcome),
        )
    )
    tx.log(
        f"occurrence.{outcome.status}",
        occurrence,
        "warning" if outcome.status is Status.MISSED else "info",
        scheduled_for=due.isoformat(),
        reason=outcome.reason,
        detail=outcome.detail,
    )
    return occurrence
