"""History in pages that follow one another by time, so that a late page costs no more than the first."""

from dataclasses import replace
from datetime import datetime

from warmcron.config.discovery import MAX_SCHEDULES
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
