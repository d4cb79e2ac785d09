"""Finds due runs by looking at the journal, with no queue between."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from warmcron import presence
from warmcron.store.schema import sessions
from warmcron.store.transaction import Topic, Tx
from warmcron.workers.recovery import sweep
from warmcron.workers.shift import Shift

Scope = Sequence[sa.ColumnElement[bool]]


async def dispatch(shift: Shift, scope: Scope) -> None:
    """Returns once the shift is over."""
    store, now = shift.services.store, sa.bindparam("now", type_=sessions.c.wake_at.type)
    # Work under way goes before work not yet begun: it has money reserved and a cache that is cooling.
    begun = sessions.c.started_at.is_not(None) | sessions.c.parent_id.is_not(None)
    due = sa.select(sessions.c.id).where(sessions.c.wake_at <= now, *scope)
    due = due.order_by(begun.desc(), sessions.c.wake_at).limit(sa.bindparam("limit"))
    soonest = sa.select(sa.func.min(sessions.c.wake_at)).where(sessions.c.wake_at > now, *scope)

    def look(tx: Tx) -> tuple[list[str], list[str], datetime | None]:
        # A run that was handed out a moment ago still looks due, so ask for more than there is room for.
        ready = tx.connection.scalars(due, {"now": tx.now, "limit": shift.slots}) if shift.has_room else ()
        return list(ready), shift.cancelled(tx), tx.scalar(soonest, now=tx.now)

    while not shift.is_over:
        if presence.dead_workers(store.state_dir):
            await sweep(store)
        ready, cancelled, next_due = await store.read(look)
        shift.stop(cancelled)
        for run_id in ready:
            if shift.has_room:
                shift.take(run_id)
        await store.wait_for(Topic.RUNS, next_due)
