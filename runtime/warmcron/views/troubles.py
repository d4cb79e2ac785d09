"""What stays wrong until someone acts, whatever the newest runs have come to."""

import shutil
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

import sqlalchemy as sa

from warmcron import presence
from warmcron.config.loader import Config
from warmcron.config.names import file_of
from warmcron.delivery.outbox import FINE
from warmcron.delivery.targets import label
from warmcron.scheduling import broken
from warmcron.store.nodes import daemon_is_up
from warmcron.store.schema import alerts, deliveries, events, schedules
from warmcron.store.states import GIVEN_UP, DeliveryKind, DeliveryState
from warmcron.store.transaction import Tx

_LISTED = 3  # undelivered results of one schedule; older ones are only counted
_FULL_BELOW = 256_000  # free bytes, which one run can need
_DROPS_SHOWN = timedelta(days=3)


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
    failing_sources: list[str]  # the schedules that could not read one when they last tried
    dropped_results: int  # undelivered ones that the size limit has lately taken
    journal: str | None  # why nothing can be written to it

    def only(self, name: str) -> Troubles:
        """These troubles without those of any but one schedule or fleet."""
        return replace(
            self,
            undelivered=[
                each for each in self.undelivered if name in (each.schedule_id, file_of(each.schedule_id))
            ],
            stopped={file: why for file, why in self.stopped.items() if file == file_of(name)},
        )


def troubles(tx: Tx, config: Config | None, state_dir: Path) -> Troubles:
    recent = (events.c.event == "delivery.dropped", events.c.timestamp > tx.now - _DROPS_SHOWN)
    of_sources = sa.select(schedules.c.id + "/sources")
    failing = sa.select(alerts.c.id).where(alerts.c.id.in_(of_sources), alerts.c.state != FINE)
    return Troubles(
        undelivered=_undelivered(tx),
        stopped=_stopped(tx, config, state_dir),
        failing_sources=sorted(each.removesuffix("/sources") for each in tx.connection.scalars(failing)),
        dropped_results=tx.scalar(sa.select(sa.func.count()).where(*recent)),
        journal=journal_trouble(state_dir, is_local=not tx.is_shared),
    )


def journal_trouble(state_dir: Path, *, is_local: bool = True) -> str | None:
    """Why the journal cannot be written, as far as that can be seen without writing."""
    if is_local and shutil.disk_usage(state_dir).free < _FULL_BELOW:
        return f"The disk that holds {state_dir} is full, so nothing can run. Free some space."
    if presence.daemon_cannot_write(state_dir):
        return (
            "The daemon cannot write to the journal, so nothing runs. The disk may be full or over a quota, "
            "or the journal locked. The daemon's log has the error."
        )
    return None


def _stopped(tx: Tx, config: Config | None, state_dir: Path) -> dict[str, list[str]]:
    """A running daemon knows best, since it may go on with a broken file's last good version."""
    mistakes = config.broken if config else {}
    names = broken.since(tx) if daemon_is_up(tx, state_dir) else mistakes
    return {name: list(map(str, mistakes.get(name, ()))) for name in sorted(names)}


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
