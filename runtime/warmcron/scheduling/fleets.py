"""The operator's controls over all the members of a fleet at once."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from itertools import batched

from warmcron.config.schedule import Schedule
from warmcron.errors import WarmcronError
from warmcron.runs.definition import Catalog
from warmcron.scheduling import by_hand, control
from warmcron.store.fleets import covers
from warmcron.store.records import Occurrence
from warmcron.store.schema import occurrences
from warmcron.store.states import LIVE
from warmcron.store.store import Work
from warmcron.store.transaction import Tx

_BATCH = 50  # members in one transaction, so that the first runs start while the rest are recorded


async def start_all(
    write: Callable[[Work[list[Occurrence]]], Awaitable[list[Occurrence]]],
    catalog: Catalog,
    members: Sequence[Schedule],
    options: by_hand.Options,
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


def cancel_all(tx: Tx, fleet: str) -> list[Occurrence]:
    """Cancel every occurrence of a schedule, or of a fleet's members, that has not ended."""
    theirs = (occurrences.c.status.in_(LIVE), covers(occurrences.c.schedule_id, fleet))
    # The newest go first, so that none is woken by the end of the one before it.
    live = tx.where(Occurrence, *theirs, order=[occurrences.c.scheduled_for.desc()])
    if not live:
        raise WarmcronError(f"{fleet} has no occurrence to cancel.")
    for each in live:
        control.cancel(tx, each)
    return live
