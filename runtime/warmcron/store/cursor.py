"""A reader's place in the log of events, whose ids need not commit in order."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import sqlalchemy as sa

from warmcron.store.schema import events
from warmcron.store.transaction import Tx

_LONGEST_COMMIT = timedelta(minutes=5)  # an id that is missing for longer was rolled back or pruned
_MOST_IN_FLIGHT = 2000  # ids behind the newest that can still be uncommitted when a reader starts


@dataclass(frozen=True)
class Cursor:
    """The events that a reader has seen: all up to `newest`, but for the gaps. The default has seen none."""

    newest: int = 0
    gaps: Mapping[int, datetime] = field(default_factory=dict)  # each with the time when it was noticed

    @property
    def unseen(self) -> sa.ColumnElement[bool]:
        """The SQL test for the events that are yet to be seen."""
        later = events.c.id > self.newest
        return later | events.c.id.in_(self.gaps) if self.gaps else later

    def advanced(self, tx: Tx) -> Cursor:
        """The cursor that has seen everything in this read transaction."""
        newest = tx.scalar(sa.select(sa.func.max(events.c.id))) or 0
        if not tx.is_shared or (newest == self.newest and not self.gaps):
            return Cursor(newest)
        start = self.newest or max(newest - _MOST_IN_FLIGHT, 0)
        seen = set(tx.connection.scalars(sa.select(events.c.id).where(Cursor(start, self.gaps).unseen)))
        gaps = {**dict.fromkeys(range(start + 1, newest), tx.now), **self.gaps}
        recent = tx.now - _LONGEST_COMMIT
        return Cursor(newest, {key: at for key, at in gaps.items() if key not in seen and at > recent})
