"""Stored events, in the form that the daemon prints them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import sqlalchemy as sa

from warmcron.store.records import Event
from warmcron.store.schema import events
from warmcron.store.transaction import Tx
from warmcron.views.encoding import plain


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True)
class EventFilter:
    occurrence_id: str | None = None  # its children's events carry it too
    level: Level = Level.DEBUG  # this one and above
    names: Sequence[str] = ()  # "tool" stands for every event that starts with "tool."

    def tests(self) -> list[sa.ColumnElement[bool]]:
        tests = [events.c.occurrence_id == self.occurrence_id] if self.occurrence_id else []
        if self.level is not Level.DEBUG:
            tests.append(events.c.level.in_(list(Level)[list(Level).index(self.level) :]))
        if self.names:
            families = (events.c.event.startswith(f"{name}.", autoescape=True) for name in self.names)
            tests.append(sa.or_(events.c.event.in_(self.names), *families))
        return tests


def record(event: Event) -> dict[str, Any]:
    """One flat JSON object. Ids that do not apply are left out."""
    head = {name: value for name, value in vars(event).items() if name not in ("id", "fields") and value}
    flat: dict[str, Any] = plain(head | event.fields)
    return flat


def newest(tx: Tx, wanted: EventFilter, limit: int | None) -> list[Event]:
    """The last so many, oldest first."""
    return tx.where(Event, *wanted.tests(), order=[events.c.id.desc()], limit=limit)[::-1]


def after(tx: Tx, wanted: EventFilter, cursor: int) -> list[Event]:
    return tx.where(Event, *wanted.tests(), events.c.id > cursor, order=[events.c.id])


def cursor(tx: Tx) -> int:
    """Where the log ends in this transaction, to pass to `after` in a later one."""
    return int(tx.scalar(sa.select(sa.func.max(events.c.id))) or 0)
