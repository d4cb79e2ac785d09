"""History in pages that follow one another by time, so that a late page costs no more than the first."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import sqlalchemy as sa

from warmcron.config.discovery import MAX_SCHEDULES
from warmcron.config.names import fleet_of
from warmcron.store.schema import occurrences
from warmcron.store.transaction import Tx
from warmcron.views.occurrences import Entry, Selection, history


def history_page(tx: Tx, selection: Selection, size: int) -> tuple[list[Entry], datetime | None]:
    """One page of history, newest first, and the `until` of the next page.

    Occurrences of one due time stay together.
    """
    found = history(tx, selection, size + 1)
    if len(found) <= size:
        return found, None
    beyond = found[size].scheduled_for
    if whole := [each for each in found if each.scheduled_for > beyond]:
        return whole, whole[-1].scheduled_for
    return history(tx, replace(selection, since=beyond), MAX_SCHEDULES), beyond


def newer_page(tx: Tx, selection: Selection, until: datetime, size: int) -> datetime | None:
    """The `until` of the page that comes before the one with this `until`. None stands for the first page."""
    due = occurrences.c.scheduled_for
    later = sa.select(due).where(*selection.tests(), due >= until).order_by(due).limit(size + 1)
    times: Sequence[datetime] = tx.connection.scalars(later).all()
    if len(times) <= size:
        return None
    return max(times[size], times[0] + timedelta(microseconds=1))  # one due time can fill a page


def grouped(found: Sequence[Entry]) -> list[list[Entry]]:
    """The entries in order, each alone but for a fleet's members that were due in the same minute."""
    groups: dict[object, list[Entry]] = {}
    for each in found:
        fleet, minute = fleet_of(each.schedule_id), each.scheduled_for.replace(second=0, microsecond=0)
        groups.setdefault((fleet, minute, each.kind) if fleet else each.occurrence_id, []).append(each)
    return list(groups.values())
