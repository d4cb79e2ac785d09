"""What stays wrong until someone acts, whatever the newest runs have come to."""

from dataclasses import dataclass, replace
from pathlib import Path

import sqlalchemy as sa

from warmcron.config.loader import Config
from warmcron.config.names import file_of
from warmcron.delivery.targets import label
from warmcron.store.schema import deliveries
from warmcron.store.states import GIVEN_UP, DeliveryKind, DeliveryState
from warmcron.store.transaction import Tx

_LISTED = 3  # undelivered results of one schedule; older ones are only counted


@dataclass(frozen=True)
class Lost:
    """One result, and the first of the targets that lack it."""

    occurrence_id: str
    state: DeliveryState
    target: str  # a label, which holds no secret
    error: str


@dataclass(frozen=True)
class Undelivered:
    """A schedule's results that are no longer tried, and have been neither resent nor dismissed."""

    schedule_id: str
    count: int
    newest: list[Lost]


@dataclass(frozen=True)
class Troubles:
    undelivered: list[Undelivered]
    stopped: dict[str, list[str]]  # the mistakes that keep a file's schedules from running

    def only(self, name: str) -> Troubles:
        """These troubles without those of any but one schedule or fleet."""
        ours = [each for each in self.undelivered if name in (each.schedule_id, file_of(each.schedule_id))]
        return replace(self, undelivered=ours)


def troubles(tx: Tx, config: Config | None, state_dir: Path) -> Troubles:
    return Troubles(_undelivered(tx), {})


def _undelivered(tx: Tx) -> list[Undelivered]:
    row = deliveries.c
    newest_first = sa.func.max(row.created_at).desc()
    results = (
        sa.select(
            sa.func.min(row.id).label("id"),
            sa.func.count().over(partition_by=row.schedule_id).label("total"),
            sa.func.row_number().over(partition_by=row.schedule_id, order_by=newest_first).label("place"),
        )
        .where(row.state.in_(GIVEN_UP), row.kind == DeliveryKind.RESULT)
        .group_by(row.schedule_id, row.occurrence_id)
        .subquery()
    )
    listed = (
        sa.select(row.schedule_id, results.c.total, row.occurrence_id, row.state, row.target, row.error)
        .join(results, results.c.id == row.id)
        .where(results.c.place <= _LISTED)
        .order_by(row.schedule_id, results.c.place)
    )
    found: dict[str, Undelivered] = {}
    for name, count, key, state, target, error in tx.connection.execute(listed):
        lost = Lost(key, state, label(target), error or "")
        found.setdefault(name, Undelivered(name, count, [])).newest.append(lost)
    return list(found.values())
