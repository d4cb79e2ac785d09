"""Adds to the daemon's log what commands record beside it, such as an approval or a cancel."""

from functools import partial

import anyio

from warmcron.daemon.service import Daemon
from warmcron.store.cursor import Cursor
from warmcron.store.records import Event
from warmcron.store.schema import events
from warmcron.store.transaction import Tx

_POLLS = 4


async def relay(daemon: Daemon) -> None:
    """Poll the journal for events that no daemon has logged, and announce them."""
    store = daemon.services.store
    cursor = await store.read(Cursor().advanced)
    while True:
        await anyio.sleep(store.clock.poll_seconds * _POLLS)
        cursor, found = await store.read(partial(_since, cursor))
        for event in found:
            store.announce(event)


def _since(cursor: Cursor, tx: Tx) -> tuple[Cursor, list[Event]]:
    if (advanced := cursor.advanced(tx)) == cursor:
        return cursor, []
    return advanced, tx.where(Event, cursor.unseen, ~events.c.from_daemon, order=[events.c.id])
