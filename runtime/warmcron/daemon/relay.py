"""Adds to the daemon's log what commands record beside it, such as an approval or a cancel."""

from functools import partial

import anyio
import sqlalchemy as sa

from warmcron.daemon.service import Daemon
from warmcron.store.records import Event
from warmcron.store.schema import events
from warmcron.store.transaction import Tx

_POLLS = 4
_NEWEST = sa.select(sa.func.max(events.c.id))


async def relay(daemon: Daemon) -> None:
    """Poll the journal for events that no daemon has logged, and announce them."""
    store = daemon.services.store
    cursor = await store.read(lambda tx: tx.scalar(_NEWEST) or 0)
    while True:
        await anyio.sleep(store.clock.poll_seconds * _POLLS)
        cursor, found = await store.read(partial(_since, cursor))
        for event in found:
            store.announce(event)


def _since(cursor: int, tx: Tx) -> tuple[int, list[Event]]:
    newest = tx.scalar(_NEWEST) or 0
    if newest <= cursor:
        return newest, []
    return newest, tx.where(Event, events.c.id > cursor, ~events.c.from_daemon, order=[events.c.id])
