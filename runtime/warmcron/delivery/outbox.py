"""Puts results and alerts in the outbox, in the transaction that gives rise to them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from warmcron.config.names import fleet_of
from warmcron.money import exact
from warmcron.store.records import Alert, Delivery, Occurrence, new_id
from warmcron.store.states import DeliveryKind, Status
from warmcron.store.transaction import Topic, Tx, digest

FINE = "fine"  # the state of a topic that there is nothing to say about
# In one hour, on one topic, to the same targets. What befalls a whole fleet must not send thousands.
MOST_FLEET_ALERTS = 10
MOST_NAMED = 50  # schedules in one alert


@dataclass(frozen=True)
class Audience:
    """The targets of a message about a schedule, or about the daemon where there is no schedule."""

    targets: Sequence[str]
    schedule_id: str | None = None


def post_result(tx: Tx, occurrence: Occurrence, targets: Sequence[str]) -> None:
    title = occurrence.schedule_id
    if occurrence.status is Status.PARTIAL:
        title += f" (partial: {occurrence.reason})"
    audience = Audience(targets, occurrence.schedule_id)
    facts = _facts(occurrence) | {"data": occurrence.data, "files": list(map(asdict, occurrence.files))}
    _post(tx, DeliveryKind.RESULT, audience, title, occurrence.result or "", facts)


def post_deadman(tx: Tx, occurrence: Occurrence, url: str, *, failed: bool = False) -> None:
    audience, facts = Audience([url], occurrence.schedule_id), _facts(occurrence) | {"failed": failed}
    _post(tx, DeliveryKind.DEADMAN, audience, occurrence.schedule_id, occurrence.status, facts)


def post_alert(tx: Tx, audience: Audience, text: str, **facts: Any) -> list[Delivery]:
    title = f"warmcron: {audience.schedule_id}" if audience.schedule_id else "warmcron"
    return _post(
        tx, DeliveryKind.ALERT, audience, title, text, {"schedule_id": audience.schedule_id, **facts}
    )


def alert_on_change(tx: Tx, audience: Audience, topic: str, state: str, text: str, **facts: Any) -> None:
    """Post `text` as an alert if the topic's state has changed. With no text, only record the state."""
    key = f"{audience.schedule_id or ''}/{topic}"
    known = tx.find(Alert, key)
    if state == (known.state if known else FINE):
        return
    tx.put(Alert(id=key, state=state))
    if text:
        raise_alert(tx, audience, topic, state, text, **facts)


def raise_alert(
    tx: Tx, audience: Audience, topic: str, state: str, text: str, **facts: Any
) -> list[Delivery]:
    """Log a change of state, and post it unless its fleet has sent too many like it."""
    level = "info" if state == FINE else "warning"
    tx.log("alert.raised", audience.schedule_id, level, topic=topic, state=state, text=text)
    fleet = fleet_of(audience.schedule_id or "")
    count = _count_alert(tx, fleet, audience, topic, state) if fleet else 1
    if count == MOST_FLEET_ALERTS:
        text += f"\nMore like this from {fleet} are only logged in this hour. See: warmcron status {fleet}"
    return (
        post_alert(tx, audience, text, topic=topic, state=state, **facts)
        if count <= MOST_FLEET_ALERTS
        else []
    )


def named(names: Sequence[str], total: int = 0) -> str:
    """List the first of `total` schedules for an alert, and count the rest."""
    shown = sorted(names[:MOST_NAMED])
    rest = (total or len(names)) - len(shown)
    return ", ".join(shown) + f" and {rest:,} more" * bool(rest)


def _count_alert(tx: Tx, fleet: str, audience: Audience, topic: str, state: str) -> int:
    """Count a member's alert among those like it in this hour. Good news is counted apart from bad."""
    likeness = digest(" ".join([topic.partition(":")[0], str(state == FINE), *audience.targets]).encode())
    key, hour = f"{fleet}/alerts:{likeness[:12]}", f"{tx.now:%Y-%m-%dT%H} "
    known = tx.find(Alert, key)
    count = 1 + (int(known.state.removeprefix(hour)) if known and known.state.startswith(hour) else 0)
    tx.put(Alert(id=key, state=f"{hour}{count}"))
    return count


def _facts(occurrence: Occurrence) -> dict[str, Any]:
    return {
        "schedule_id": occurrence.schedule_id,
        "occurrence_id": occurrence.id,
        "scheduled_for": occurrence.scheduled_for.isoformat(),
        "status": occurrence.status,
        "reason": occurrence.reason,
        "cost_usd": exact(occurrence.cost_usd),
        **({"repeats": occurrence.repeats} if occurrence.repeats else {}),
    }


def _post(
    tx: Tx, kind: DeliveryKind, audience: Audience, title: str, body: str, facts: dict[str, Any]
) -> list[Delivery]:
    posted = [
        tx.add(
            Delivery(
                id=new_id(),
                schedule_id=audience.schedule_id,
                occurrence_id=facts.get("occurrence_id"),
                kind=kind,
                target=target,
                title=title,
                body=tx.mask(body),
                facts=facts,
                file_bytes=sum(each["size"] for each in facts.get("files", ())),
                created_at=tx.now,
                due_at=tx.now,
            )
        )
        for target in dict.fromkeys(audience.targets)
    ]
    if posted:
        tx.notify(Topic.OUTBOX)
    return posted
