"""Undoes what a clock that ran far ahead left in the store, so that no schedule waits for that time."""

from datetime import datetime, timedelta

from warmcron.delivery.outbox import Audience, post_alert
from warmcron.runs.lifecycle import backlog, ending
from warmcron.store.records import Occurrence, Outcome, ScheduleState, Session
from warmcron.store.schema import deliveries, occurrences, prefixes, schedules, sessions
from warmcron.store.states import EVENTS, LIVE, Reason, Source, Status
from warmcron.store.transaction import Tx

_LARGE_STEP = timedelta(minutes=30)  # after a smaller step back, the clock soon catches up by itself


def rewind(tx: Tx, audience: Audience) -> None:
    """Reset the times in the journal that lie far ahead of the clock, and alert the operator.

    Occurrences that really ran are kept, so their times are not repeated.
    """
    horizon = tx.now + _LARGE_STEP
    ahead = tx.where(ScheduleState, schedules.c.accounted_until > horizon)
    if not ahead:
        return
    reached = max(state.accounted_until for state in ahead)
    for state in ahead:
        state.accounted_until = tx.now
    is_early = occurrences.c.scheduled_for > tx.now
    never_ran = (is_early, occurrences.c.session_id.is_(None), occurrences.c.trigger.not_in(EVENTS))
    tx.connection.execute(occurrences.delete().where(*never_ran))
    waiting = tx.where(Occurrence, is_early, backlog.IS_WAITING, order=[occurrences.c.scheduled_for])
    for place, event in enumerate(waiting):
        event.scheduled_for = tx.now + place * datetime.resolution
    tx.connection.execute(prefixes.update().values(warm_until=None, ping_at=None, leader=None, uses=()))
    tx.connection.execute(deliveries.update().where(deliveries.c.due_at > horizon).values(due_at=tx.now))
    early = (
        sessions.c.status.in_(LIVE),
        sessions.c.source == Source.SCHEDULED,
        sessions.c.created_at > horizon,
    )
    for session in tx.where(Session, *early, order=[sessions.c.created_at.desc()]):
        if session.progress.terms:  # an event is owed its run, whatever the time
            session.created_at, session.wake_at = tx.now, session.wake_at and min(session.wake_at, tx.now)
            continue
        detail = "It was started by a clock that has since been set back."
        ending.decide(tx, session, Outcome(Status.CANCELLED, Reason.CLOCK_CORRECTED, detail))

    tx.log("clock.corrected", None, "warning", had_reached=reached.isoformat())
    post_alert(
        tx, audience, f"The clock was set back from {reached:%Y-%m-%d %H:%M} UTC. Schedules go on from now."
    )
