"""The events that wait for their schedule: a webhook's, and the starts by `after`.

Each is a queued occurrence with no session. It gets one when its turn comes (`scheduling/admission.py`), and
so runs under the definition and the caps of that moment, however long it has waited.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from warmcron.budget import tracker
from warmcron.config.names import file_of
from warmcron.delivery import incidents
from warmcron.delivery.outbox import FINE, Audience, alert_on_change
from warmcron.runs.lifecycle.schedule_state import state_of
from warmcron.sources import seen
from warmcron.store.records import Occurrence, Outcome, ScheduleState, Session, new_id
from warmcron.store.schema import occurrences
from warmcron.store.states import EVENTS, SHARED_CAPS, Reason, Status, Trigger, WaitKind
from warmcron.store.transaction import Topic, Tx

LONGEST = 1000  # for one schedule, so that a sender cannot pile up paid work without end
_FULL, _HELD = "backlog", "held"  # topics of alerts
_WITHDRAWN = (Reason.PAUSED, Reason.REMOVED)  # from the queue, before it started

IS_WAITING = (occurrences.c.status == Status.QUEUED) & occurrences.c.trigger.in_(EVENTS)
_OURS = IS_WAITING & (occurrences.c.schedule_id == sa.bindparam("name"))
_OLDEST = occurrences.select().where(_OURS).order_by(occurrences.c.scheduled_for).limit(1)
_EXTENTS = (
    sa.select(occurrences.c.schedule_id, sa.func.count(), sa.func.max(occurrences.c.scheduled_for))
    .where(IS_WAITING, occurrences.c.schedule_id.in_(sa.bindparam("names", expanding=True)))
    .group_by(occurrences.c.schedule_id)
)


def oldest(tx: Tx, schedule_id: str) -> Occurrence | None:
    return next(iter(tx.select(Occurrence, _OLDEST, name=schedule_id)), None)


def next_places(tx: Tx, alerted: Mapping[str, Audience]) -> dict[str, datetime | None]:
    """For each of these schedules, the due time that puts an event last in its backlog. None if it is full.

    The operator hears when one fills, and again only after it has halved.
    """
    names = list(alerted)
    tx.require_locks(names)  # taking them only now, after another schedule's, could deadlock
    rows = tx.connection.execute(_EXTENTS, {"names": names})
    extents = {name: (count, newest) for name, count, newest in rows}
    tx.get_many(ScheduleState, names)  # in one query, for a fleet's sake
    return {name: _next_place(tx, alerted[name], *extents.get(name, (0, None))) for name in names}


def _next_place(tx: Tx, audience: Audience, count: int, newest: datetime | None) -> datetime | None:
    name = audience.schedule_id
    if count >= LONGEST:
        text = f"{name} has {LONGEST:,} events waiting, and takes no more. See: warmcron status"
        alert_on_change(tx, audience, _FULL, "full", text)
        return None
    if count <= LONGEST // 2:
        alert_on_change(tx, audience, _FULL, FINE, "")
    # Order must not depend on the clock, which differs between nodes.
    return max(tx.now, newest + datetime.resolution) if newest else tx.now


def add(tx: Tx, occurrence: Occurrence, **facts: Any) -> Occurrence:
    """Store an event, with these further facts in the log."""
    state_of(tx, occurrence.schedule_id)
    due = occurrence.scheduled_for.isoformat()
    tx.log("occurrence.queued", occurrence, scheduled_for=due, manual=False, **facts)
    tx.notify(Topic.BACKLOG)
    return tx.add(occurrence)


def drop(tx: Tx, occurrence: Occurrence, outcome: Outcome) -> None:
    """End an event that has no session."""
    occurrence.status, occurrence.reason, occurrence.detail = outcome.status, outcome.reason, outcome.detail
    occurrence.ended_at = tx.now
    ending = {"status": outcome.status, "reason": outcome.reason, "detail": outcome.detail}
    tx.log("occurrence.finished", occurrence, "info", **ending, model_calls=0, tool_calls=0, total_usd="0")
    tx.notify(Topic.BACKLOG)
    tx.notify(Topic.ENDINGS)


def add_followers(tx: Tx, ended: Occurrence, followers: Mapping[str, bool], alerted: Audience) -> None:
    """Queue the schedules that follow an occurrence, if it has succeeded and is no trial."""
    if ended.status is not Status.SUCCEEDED or ended.trial or not followers:
        return
    names = ", ".join(dict.fromkeys(map(file_of, followers)))
    tx.log("followers.queued", ended, schedules=len(followers), detail=names)
    for name, due in next_places(tx, {name: Audience(alerted.targets, name) for name in followers}).items():
        follower = Occurrence(
            id=new_id(),
            schedule_id=name,
            trigger=Trigger.AFTER,
            scheduled_for=due or tx.now,
            inputs=ended.inputs if followers[name] else {},
            follows=ended.id,
            status=Status.QUEUED,
        )
        add(tx, follower, trigger=Trigger.AFTER, follows=ended.id)
        if due is None:
            drop(tx, follower, Outcome(Status.SKIPPED, Reason.BACKLOG, f"{LONGEST:,} events already wait."))


def met_an_outage(session: Session) -> bool:
    """Whether a session ended because its provider was down, for all of its retries or all of its time."""
    reason = session.outcome and session.outcome.reason
    was_retrying = session.streaks.failing_since is not None or session.waits_for is WaitKind.RETRY
    return reason is Reason.PROVIDER_OUTAGE or (reason is Reason.RUN_TIME and was_retrying)


def must_wait(tx: Tx, occurrence: Occurrence, session: Session, outcome: Outcome) -> bool:
    """Whether an event's session ended before its first reply, for a cause that will pass."""
    if occurrence.trigger not in EVENTS or session.progress.model_calls:
        return False
    if met_an_outage(session):
        return not tracker.spent_by(tx, session.id)  # tries that are charged must not go on without end
    return session.progress.key_refused or outcome.reason in (*SHARED_CAPS, Reason.SPEND_LIMIT, *_WITHDRAWN)


def put_back(tx: Tx, occurrence: Occurrence, session: Session, outcome: Outcome, audience: Audience) -> None:
    """Return an event to the head of the backlog, where a due time would have been skipped."""
    occurrence.status, occurrence.session_id, occurrence.started_at = Status.QUEUED, None, None
    occurrence.inputs = {key: occurrence.inputs[key] for key in session.progress.inherited}
    seen.settle(tx, session, reported=False)
    if outcome.reason in _WITHDRAWN:
        return
    name, is_outage = session.schedule_id, met_an_outage(session)
    reason = Reason.PROVIDER_OUTAGE if is_outage else outcome.reason
    occurrence.reason, occurrence.detail = reason, outcome.detail
    tx.log("occurrence.held", session, "warning", reason=reason, detail=outcome.detail)

    def say(topic: str, state: str, cause: str, until: str) -> None:
        text = f"{name} holds its events until {until}. {outcome.detail}"
        incidents.alert(tx, audience, topic, state, text, cause=cause, occurrence_id=occurrence.id)

    # The provider's faults are told as to its other victims, and so with their notice of recovery.
    if is_outage:
        say("outcome", _HELD, Reason.PROVIDER_OUTAGE, "the provider answers again")
    elif session.progress.key_refused:
        cause = incidents.cause_in(outcome.detail, Reason.PROVIDER_ERROR)
        say("outcome", f"{outcome.status}: {reason}", cause, "its key is accepted")
    else:
        cause = f"{reason} {file_of(name) if reason in (Reason.DAILY_USD, Reason.MONTHLY_USD) else ''}"
        say(_HELD, str(reason), cause, "the cap is raised or starts anew")


def note_end(tx: Tx, occurrence: Occurrence, audience: Audience) -> None:
    """Have the next event looked at, now that an occurrence of its schedule has ended."""
    if occurrence.trigger in EVENTS and occurrence.model_calls:
        incidents.alert(tx, audience, _HELD, FINE, "")
    tx.notify(Topic.BACKLOG)
