"""Stores a webhook's event in its schedule's backlog, once for each idempotency key."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from warmcron.config.names import file_of
from warmcron.config.schedule import Schedule
from warmcron.runs.definition import Catalog
from warmcron.runs.lifecycle import backlog
from warmcron.store.fleets import covers
from warmcron.store.payloads import Payload
from warmcron.store.records import Occurrence, new_id
from warmcron.store.schema import blobs, occurrences
from warmcron.store.states import Status, Trigger
from warmcron.store.transaction import Tx, digest

_JOURNAL_SHARE = 0.25  # for one webhook's waiting events, which retention spares at the cost of all else


@dataclass(frozen=True)
class Receipt:
    """What a sender is told of its event."""

    occurrence_id: str
    schedule_id: str
    status: Status
    duplicate: bool  # its key has come before, and this is the occurrence of that time


def accept(
    tx: Tx, catalog: Catalog, schedules: Sequence[Schedule], payload: Payload, key: str | None
) -> list[Receipt] | None:
    """Queue an event for each of these schedules, or for none and return None if a backlog is full."""
    tx.lock(*(each.id for each in schedules))
    ids = {each.id: _occurrence_id(each.id, key) for each in schedules}
    known = {each.schedule_id: each for each in tx.get_many(Occurrence, list(ids.values()))}
    alerted = {each.id: catalog.define(each).audience for each in schedules if each.id not in known}
    places = backlog.next_places(tx, alerted)
    if not all(places.values()) or (places and _is_too_large(tx, catalog, file_of(schedules[0].id))):
        return None
    blob = tx.put_blob(payload.encoded()) if places else None
    for name, due in places.items():
        assert due
        event = Occurrence(
            id=ids[name],
            schedule_id=name,
            trigger=Trigger.WEBHOOK,
            scheduled_for=due,
            payload=blob,
            status=Status.QUEUED,
        )
        backlog.add(tx, event, trigger=Trigger.WEBHOOK, key=key)
    return [
        Receipt(ids[name], name, known[name].status if name in known else Status.QUEUED, name in known)
        for name in ids
    ]


def _is_too_large(tx: Tx, catalog: Catalog, name: str) -> bool:
    """Whether the waiting events of a schedule or a fleet fill their share of `runtime.max_journal_mb`."""
    if tx.is_shared:  # only age counts on PostgreSQL
        return False
    waiting = sa.select(occurrences.c.payload).where(
        backlog.IS_WAITING, covers(occurrences.c.schedule_id, name)
    )
    size: float = tx.scalar(
        sa.select(sa.func.total(sa.func.length(blobs.c.body))).where(blobs.c.id.in_(waiting))
    )
    return size >= catalog.config.settings.runtime.max_journal_mb * 1_000_000 * _JOURNAL_SHARE


def _occurrence_id(schedule_id: str, key: str | None) -> str:
    """An id that follows from the key, so that the database itself refuses a second occurrence."""
    fresh = new_id()
    return digest(f"{schedule_id} {key}".encode())[: len(fresh)] if key else fresh
