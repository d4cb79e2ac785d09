"""Tells of a fault once, however many schedules it strikes.

The first schedule to meet a cause opens an incident and is told of. The others join it. The first of them
to recover closes it, with one notice for all, and any that still fails after that is told of afresh.
"""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

import msgspec
import sqlalchemy as sa

from warmcron.delivery.outbox import FINE, MOST_NAMED, Audience, named, raise_alert
from warmcron.store.records import Alert, Delivery, new_id
from warmcron.store.schema import deliveries, occurrences, schedules, sessions
from warmcron.store.states import DONE, DeliveryKind, DeliveryState, Status, WaitKind
from warmcron.store.transaction import Topic, Tx, digest

# While other work is under way, an alert waits this long for the next schedule to join, and so names it.
_GATHERING = timedelta(seconds=10)
_LONGEST_GATHERING = timedelta(minutes=1)
_TOLD_AGAIN_AFTER = timedelta(days=1)  # an old alert does not speak for a schedule that fails only now
_ID = re.compile(r"request-id: \S+|(?=[\w-]*\d)[\w-]{16,}")  # of a request, which differs each time

_BEFORE_A_CALL = (WaitKind.RETRY, WaitKind.BUDGET, WaitKind.PREFIX)
_OTHER_RUNS = sa.exists().where(
    sessions.c.status.in_([Status.QUEUED, Status.RUNNING])
    | ((sessions.c.status == Status.WAITING) & sessions.c.waits_for.in_(_BEFORE_A_CALL)),
    sessions.c.schedule_id != sa.bindparam("name"),
)
_OTHER_RESULTS = sa.exists().where(
    deliveries.c.state.in_([DeliveryState.PENDING, DeliveryState.SENDING]),
    deliveries.c.kind == DeliveryKind.RESULT,
    deliveries.c.error.is_(None),
    deliveries.c.schedule_id != sa.bindparam("name"),
)
_SCHEDULES = sa.select(sa.func.count()).select_from(schedules)
_LATER = "\nOther schedules that meet this fault send no alert of their own. See: warmcron status"


class _Incident(msgspec.Struct):
    """The state of an `Alert` row, as JSON."""

    id: str
    told_at: datetime
    text: str = ""
    messages: list[str] = []  # the deliveries that tell of it
    count: int = 0
    names: list[str] = []  # of its first schedules


def cause_in(error: str | None, *kind: str) -> str:
    """A cause that errors in the same words share, whatever requests they name."""
    return " ".join([*kind, _ID.sub("", error or "")])


def alert(
    tx: Tx,
    audience: Audience,
    topic: str,
    state: str,
    text: str,
    *,
    cause: str | None = None,
    worked_since: Callable[[datetime], bool] | None = None,
    **facts: Any,
) -> None:
    """Alert on a change of a schedule's state, unless another has met the same `cause` and been told of.

    A schedule that has `worked_since` that alert shows that its own fault is a new one. By default, that
    means a run that did its work.
    """
    name = str(audience.schedule_id)
    known = tx.find(Alert, f"{name}/{topic}")
    before = known.state if known else FINE
    if state == before == FINE:
        return
    membership = tx.find(Alert, f"{name}/{topic}/incident")
    old_key, old_id, old_told = membership.state.split(" ") if membership else ("", "", "")
    old = _load(tx, old_key) if membership else None
    old = old if old and old.id == old_id else None
    was_told_of_recovery = membership and not old
    if state == before and not was_told_of_recovery:
        return
    tx.put(Alert(id=f"{name}/{topic}", state=state))
    if membership:
        tx.delete(membership)
    if state == FINE:
        if old:
            _close(tx, old_key, old)
            text, facts = text and text + _struck(old, "had"), facts | {"schedules": old.names}
        if text and not was_told_of_recovery:
            raise_alert(tx, audience, topic, state, text, **facts)
        return
    if old:
        old.count, old.names = old.count - 1, [each for each in old.names if each != name]
        _save(tx, old_key, old)
    if cause is None:
        raise_alert(tx, audience, topic, state, text, **facts)
        return

    key = f"/incident:{digest(repr((topic, cause, *audience.targets)).encode())}"
    incident = _load(tx, key) or _Incident(new_id(), tx.now)
    is_news = (
        not incident.count
        or (old_id, old_told) == (incident.id, incident.told_at.isoformat())  # struck again since
        or tx.now - incident.told_at > _TOLD_AGAIN_AFTER
        or (
            worked_since(incident.told_at)
            if worked_since
            else _has_run_well(tx, name, incident.told_at, facts)
        )
    )
    incident.count, incident.names = incident.count + 1, [*incident.names, name][:MOST_NAMED]
    if is_news:
        posted = raise_alert(tx, audience, topic, state, text, **facts)
        incident.told_at, incident.text, incident.messages = (
            tx.now,
            tx.mask(text),
            [each.id for each in posted],
        )
    else:
        tx.log("alert.joined", name, topic=topic, state=state)
    _gather(tx, incident, name)
    _save(tx, key, incident)
    tx.put(Alert(id=f"{name}/{topic}/incident", state=f"{key} {incident.id} {incident.told_at.isoformat()}"))


def _close(tx: Tx, key: str, incident: _Incident) -> None:
    tx.delete(tx.get(Alert, key))
    for message in _unsent(tx, incident):  # or the recovery would overtake it
        message.due_at = tx.now


def _gather(tx: Tx, incident: _Incident, newest: str) -> None:
    """Have an alert that has not gone out yet name all the schedules so far, and wait if more may come."""
    if not (unsent := _unsent(tx, incident)):
        incident.messages = []
        return
    more_may_come = tx.scalar(sa.select(_OTHER_RUNS | _OTHER_RESULTS), name=newest)
    are_spared = tx.scalar(_SCHEDULES) > incident.count
    for message in unsent:
        message.body = incident.text + _struck(incident, "has") + (_LATER if are_spared else "")
        message.facts = message.facts | {"schedules": incident.names}
        latest = incident.told_at + _LONGEST_GATHERING
        message.due_at = min(tx.now + _GATHERING, latest) if more_may_come else tx.now
    tx.notify(Topic.OUTBOX)


def _unsent(tx: Tx, incident: _Incident) -> list[Delivery]:
    return [each for each in tx.lock_rows(Delivery, incident.messages) if each.due_at and not each.tries]


def _struck(incident: _Incident, verb: str) -> str:
    if incident.count == 1:
        return ""
    return (
        f"\nThis fault {verb} struck {incident.count:,} schedules: {named(incident.names, incident.count)}."
    )


def _has_run_well(tx: Tx, name: str, since: datetime, facts: dict[str, Any]) -> bool:
    row = occurrences.c
    earlier = (row.scheduled_for > since, row.id != facts.get("occurrence_id", ""))
    return bool(
        tx.scalar(sa.select(sa.exists().where(row.schedule_id == name, row.status.in_(DONE), *earlier)))
    )


def _load(tx: Tx, key: str) -> _Incident | None:
    row = tx.find(Alert, key)
    return msgspec.json.decode(row.state, type=_Incident) if row else None


def _save(tx: Tx, key: str, incident: _Incident) -> None:
    tx.put(Alert(id=key, state=msgspec.json.encode(incident).decode()))
