"""Records what came of a try: delivered, due again later, failed or unknown."""

from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa

from warmcron.config.loader import Config
from warmcron.delivery import incidents
from warmcron.delivery.failures import Failure, FailureKind
from warmcron.delivery.outbox import FINE, Audience
from warmcron.delivery.targets import label
from warmcron.store.records import Delivery, Occurrence
from warmcron.store.schema import deliveries
from warmcron.store.states import DeliveryKind, DeliveryState
from warmcron.store.transaction import Tx, digest

_FIRST_PAUSE = timedelta(seconds=5)
_LONGEST_PAUSE = timedelta(hours=1)
_RETRY_PERIOD = timedelta(days=1)
_DEADMAN_RETRY_PERIOD = timedelta(minutes=5)  # a late ping says nothing that the next one will not
_FEWEST_TRIES = 6  # a machine that slept through the retry period still gets time to find its network

_EVENTS = {
    DeliveryState.DELIVERED: ("delivery.succeeded", "info"),
    DeliveryState.PENDING: ("delivery.retrying", "warning"),
    DeliveryState.UNKNOWN: ("delivery.unknown", "warning"),
    DeliveryState.FAILED: ("delivery.failed", "error"),
}


def record_try(tx: Tx, config: Config, claim: Delivery, failure: Failure | None, *, repeatable: bool) -> None:
    """Record the result of a try, and set the next try or alert the operator.

    `repeatable` says that the target can tell a second copy from a new message.
    """
    delivery = next(iter(tx.lock_rows(Delivery, [claim.id])), None)
    if delivery is None or delivery.tries != claim.tries:
        return  # the claim ran out, and the row is another process's now
    if failure and delivery.state is DeliveryState.DISMISSED:
        return
    due_at, error = None, failure.cause if failure else None
    if failure is None:
        state = DeliveryState.DELIVERED
    elif failure.kind is FailureKind.REFUSED:
        state = DeliveryState.FAILED
    elif failure.kind is FailureKind.UNCERTAIN and not repeatable:
        state = DeliveryState.UNKNOWN
    elif due_at := _next_try(claim, failure, tx.now):
        state = DeliveryState.PENDING
    else:
        state, error = DeliveryState.FAILED, f"gave up at try {claim.tries}: {error}"
    delivery.state, delivery.due_at, delivery.error = state, due_at, error and tx.mask(error)
    _log(tx, delivery)
    if delivery.kind is DeliveryKind.RESULT and state is not DeliveryState.PENDING:
        _alert(tx, config, delivery)


def log_files_refused(tx: Tx, delivery: Delivery) -> None:
    occurrence, target = tx.find(Occurrence, delivery.occurrence_id), label(delivery.target)
    tx.log("delivery.files_refused", occurrence, "warning", delivery_id=delivery.id, target=target)


def _next_try(delivery: Delivery, failure: Failure, now: datetime) -> datetime | None:
    """The time of the next try, with exponential backoff, or None to give up."""
    period = _DEADMAN_RETRY_PERIOD if delivery.kind is DeliveryKind.DEADMAN else _RETRY_PERIOD
    if failure.retry_after > period:
        return None
    doublings = min(delivery.tries - 1, 16)  # far past the longest pause, and short of an overflow
    pause: timedelta = min(_FIRST_PAUSE * 2**doublings, _LONGEST_PAUSE)
    due_at = now + max(pause, failure.retry_after)
    return due_at if due_at <= delivery.created_at + period or delivery.tries < _FEWEST_TRIES else None


def _log(tx: Tx, delivery: Delivery) -> None:
    event, level = _EVENTS[delivery.state]
    fields: dict[str, Any] = {
        "delivery_id": delivery.id,
        "kind": delivery.kind,
        "target": label(delivery.target),
        "tries": delivery.tries,
    }
    if delivery.error:
        fields["error"] = delivery.error
    if delivery.due_at:
        fields["retry_at"] = delivery.due_at.isoformat()
    occurrence = tx.find(Occurrence, delivery.occurrence_id) if delivery.occurrence_id else None
    tx.log(event, occurrence or delivery.schedule_id, level, **fields)


def _alert(tx: Tx, config: Config, delivery: Delivery) -> None:
    target = label(delivery.target)
    saved = f"To send it again: warmcron resend {delivery.occurrence_id}"
    state: str = delivery.state
    match delivery.state:
        case DeliveryState.FAILED:
            text = f"A result was not delivered to {target}: {delivery.error}. {saved}"
        case DeliveryState.UNKNOWN:
            text = f"A result may not have reached {target}: {delivery.error}. {saved}"
        case _:
            state, text = FINE, f"Results reach {target} again."
    schedule = config.schedules.get(delivery.schedule_id or "")
    others = [each for each in schedule.deliver if each != delivery.target] if schedule else []
    audience = Audience(config.settings.runtime.notify or others, delivery.schedule_id)
    topic = f"delivery:{digest(delivery.target.encode())[:8]}"  # two targets can share a label

    def took_one_since(moment: datetime) -> bool:
        row = deliveries.c
        ours = (row.schedule_id == delivery.schedule_id, row.target == delivery.target)
        taken = sa.exists().where(*ours, row.state == DeliveryState.DELIVERED, row.created_at > moment)
        return bool(tx.scalar(sa.select(taken)))

    key = delivery.occurrence_id
    incidents.alert(
        tx, audience, topic, state, text, cause=state, worked_since=took_one_since, occurrence_id=key
    )
