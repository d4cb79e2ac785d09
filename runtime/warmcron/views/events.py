"""Stored events, in the form that the daemon prints them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from warmcron.store.cursor import Cursor
from warmcron.store.records import Event
from warmcron.store.schema import events
from warmcron.store.transaction import Tx
from warmcron.views.encoding import plain

_NOT_SHOWN = ("id", "fields", "from_daemon")


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"

    @property
    def and_above(self) -> list[Level]:
        return list(Level)[list(Level).index(self) :]


@dataclass(frozen=True)
class EventFilter:
    occurrence_id: str | None = None  # its children's events carry it too
    level: Level = Level.DEBUG  # this one and above
    names: Sequence[str] = ()  # "tool" stands for every event that starts with "tool."

    def tests(self) -> list[sa.ColumnElement[bool]]:
        tests = [events.c.occurrence_id == self.occurrence_id] if self.occurrence_id else []
        # Naming the levels to leave out keeps the database from sorting all events of the common ones.
        if below := [each for each in Level if each not in self.level.and_above]:
            tests.append(events.c.level.not_in(below))
        if self.names:
            families = (events.c.event.startswith(f"{name}.", autoescape=True) for name in self.names)
            tests.append(sa.or_(events.c.event.in_(self.names), *families))
        return tests


def record(event: Event) -> dict[str, Any]:
    """An event as one flat JSON object. Ids that do not apply are left out."""
    head = {name: value for name, value in vars(event).items() if name not in _NOT_SHOWN and value}
    flat: dict[str, Any] = plain(head | event.fields)
    return flat


def newest(tx: Tx, wanted: EventFilter, limit: int | None) -> list[Event]:
    """The last `limit` events that match a filter, oldest first."""
    found = [
        event
        for part in _parts(tx, wanted)
        for event in tx.where(Event, *part, order=[events.c.id.desc()], limit=limit)
    ]
    return sorted(found, key=attrgetter("id"))[-(limit or 0) :]


def _parts(tx: Tx, wanted: EventFilter) -> list[list[sa.ColumnElement[bool]]]:
    """Split a filter into a query for each rare level, or else each name, so that its index is in order."""
    if wanted.occurrence_id:
        return [wanted.tests()]
    if wanted.level in (Level.WARNING, Level.ERROR):
        return [[*wanted.tests(), events.c.level == each] for each in wanted.level.and_above]
    if not wanted.names:
        return [wanted.tests()]
    families, others = tuple(f"{name}." for name in wanted.names), replace(wanted, names=()).tests()
    return [[*others, events.c.event == name] for name in _names(tx) if f"{name}.".startswith(families)]


def _names(tx: Tx) -> Iterator[str]:
    """Yield each event name in the log, by one step through the index for each."""
    name = ""
    while name := tx.scalar(sa.select(sa.func.min(events.c.event)).where(events.c.event > name)):
        yield name


def after(tx: Tx, wanted: EventFilter, cursor: Cursor) -> list[Event]:
    return tx.where(Event, *wanted.tests(), cursor.unseen, order=[events.c.id])
