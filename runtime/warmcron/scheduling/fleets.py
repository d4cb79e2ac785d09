"""The operator's controls over all the members of a fleet, a few members to a transaction."""

from collections.abc import Sequence
from functools import partial
from itertools import batched
from typing import Protocol

import sqlalchemy as sa

from warmcron.config.names import fleet_of
from warmcron.config.schedule import Schedule
from warmcron.errors import WarmcronError
from warmcron.runs.definition import Catalog
from warmcron.scheduling import by_hand, control
from warmcron.store.fleets import covers, is_member
from warmcron.store.records import Occurrence, ScheduleState
from warmcron.store.schema import occurrences, schedules
from warmcron.store.states import LIVE
from warmcron.store.store import Work
from warmcron.store.transaction import Tx

_BATCH = 50  # in one transaction, so that no other writer waits long


class Write(Protocol):
    """Commits one unit of work, as `Store.write` does."""

    async def __call__[T](self, work: Work[T]) -> T: ...


async def start_all(
    write: Write, catalog: Catalog, members: Sequence[Schedule], options: by_hand.Options
) -> list[Occurrence]:
    """Start an occurrence of each member by hand. An error says how many had been started."""

    def start(batch: Sequence[Schedule], tx: Tx) -> list[Occurrence]:
        tx.lock(*(each.id for each in batch))
        return [by_hand.start(tx, catalog, each, options) for each in batch]

    started: list[Occurrence] = []
    try:
        for batch in batched(members, _BATCH, strict=False):
            started += await write(partial(start, batch))
    except WarmcronError as error:
        if not started:
            raise
        raise type(error)(
            f"The first {len(started):,} members were started. For the rest: {error}"
        ) from error
    return started


async def cancel_all(write: Write, name: str) -> list[Occurrence]:
    """Cancel every occurrence of a schedule, or of a fleet's members, that has not ended."""
    theirs = (occurrences.c.status.in_(LIVE), covers(occurrences.c.schedule_id, name))
    # The newest go first, so that none is woken by the end of the one before it.
    newest_first = sa.select(occurrences.c.schedule_id, occurrences.c.id).where(*theirs)
    newest_first = newest_first.order_by(occurrences.c.scheduled_for.desc())

    def cancel(batch: Sequence[sa.Row[str, str]], tx: Tx) -> list[Occurrence]:
        tx.lock(*(each.schedule_id for each in batch))
        live = [each for each in tx.get_many(Occurrence, [each.id for each in batch]) if each.status in LIVE]
        for each in live:
            control.cancel(tx, each)
        return live

    found = await write(lambda tx: tx.connection.execute(newest_first).all())
    cancelled: list[Occurrence] = []
    for batch in batched(found, _BATCH, strict=False):
        cancelled += await write(partial(cancel, batch))
    if not cancelled:
        raise WarmcronError(f"{name} has no occurrence to cancel.")
    return cancelled


async def pause_all(write: Write, name: str) -> None:
    """Pause a schedule, or a fleet's members and then the fleet."""
    unpaused = (is_member(schedules.c.id, name), schedules.c.paused.is_(None))

    def pause_some(tx: Tx) -> bool:
        members = tx.where(ScheduleState, *unpaused, order=[schedules.c.id], limit=_BATCH)
        if len(members) < _BATCH or fleet_of(name):
            control.pause(tx, name)
            return False
        control.pause_each(tx, members)
        return True

    while await write(pause_some):
        pass
