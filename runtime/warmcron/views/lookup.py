"""Finds what a person names: by its id, by the start of its id, or by its schedule."""

import sqlalchemy as sa

from warmcron.config.problems import quoted, suggest
from warmcron.errors import UsageError
from warmcron.store import fleets
from warmcron.store.records import Occurrence, ScheduleState, Wait
from warmcron.store.schema import TABLES, occurrences, schedules
from warmcron.store.states import LIVE
from warmcron.store.transaction import Tx

SHORTEST_ID = 4  # a slip of the keyboard must not approve or cancel something else
IS_LIVE = occurrences.c.status.in_(LIVE)
HAS_TALKED = occurrences.c.model_calls > 0
# A rerun has the due time of the occurrence that it repeats.
NEWEST_FIRST = (occurrences.c.scheduled_for.desc(), occurrences.c.ended_at.desc().nulls_first())
_MATCHES_SHOWN = 5


class NotFound(UsageError):
    """Nothing, or more than one thing, goes by that name."""


def occurrence(tx: Tx, name: str, prefer: sa.ColumnElement[bool] | None = None) -> Occurrence:
    """Find an occurrence by its id, the start of its id, or its schedule's name.

    A schedule's name means its latest occurrence, or the latest that meets `prefer` if one does. A fleet's
    means the same among its members.
    """
    if (is_fleet := fleets.is_fleet(tx, name)) or tx.find(ScheduleState, name):
        column = occurrences.c.schedule_id
        theirs = fleets.covers(column, name) if is_fleet else column == name
        found = (_latest(tx, theirs, prefer) if prefer is not None else None) or _latest(tx, theirs)
        if found is None:
            raise NotFound(f"{name} has no occurrence yet. Start one with: warmcron run {name}")
        return found
    if found := _by_id(tx, Occurrence, name):
        return found
    hint = suggest(name, tx.connection.scalars(sa.select(schedules.c.id))) or " See: warmcron history"
    raise NotFound(f"{quoted(name)} is neither an occurrence's id nor a schedule that has run.{hint}")


def to_cancel(tx: Tx, name: str) -> Occurrence:
    """Find what `cancel` means. For a schedule's name, an event in the backlog comes after any live run."""
    found = occurrence(tx, name, prefer=IS_LIVE & occurrences.c.session_id.is_not(None))
    return found if found.status in LIVE else occurrence(tx, name, prefer=IS_LIVE)


def to_repeat(tx: Tx, name: str) -> Occurrence:
    """Find what `rerun` means. A schedule's name means its latest real run."""
    return occurrence(tx, name, prefer=HAS_TALKED & ~occurrences.c.trial)


def wait(tx: Tx, name: str) -> Wait:
    """Find an approval request or a device call by its id, or the start of its id."""
    if found := _by_id(tx, Wait, name):
        return found
    raise NotFound(f"There is no request with the id {quoted(name)}. See: warmcron approvals")


def is_known(tx: Tx, name: str) -> bool:
    """Whether the journal has a schedule or a fleet of this name."""
    return bool(tx.find(ScheduleState, name)) or fleets.is_fleet(tx, name)


def _latest(tx: Tx, *tests: sa.ColumnElement[bool]) -> Occurrence | None:
    found = tx.where(Occurrence, *tests, order=NEWEST_FIRST, limit=1)
    return found[0] if found else None


def _by_id[Named: (Occurrence, Wait)](tx: Tx, kind: type[Named], start: str) -> Named | None:
    if len(start) < SHORTEST_ID:
        return None
    key, start = TABLES[kind].c.id, start.lower()
    # Ids are hexadecimal, so this range holds all that start so. Unlike LIKE, it uses the index.
    found = tx.where(kind, key >= start, key < f"{start}g", order=[key], limit=_MATCHES_SHOWN)
    if len(found) > 1:
        ids = ", ".join(each.id for each in found)
        raise NotFound(f"More than one id starts with {start}: {ids}. Give more of it.")
    return found[0] if found else None
