"""The dispatcher that polls the journal for due runs, with no job queue."""

from collections.abc import Sequence
from datetime import datetime

import anyio
import sqlalchemy as sa

from warmcron import presence
from warmcron.store.prepared import Prepared
from warmcron.store.schema import sessions
from warmcron.store.transaction import Topic, Tx
from warmcron.workers.active_runs import ActiveRuns
from warmcron.workers.recovery import sweep

Scope = Sequence[sa.ColumnElement[bool]]

_POLLS = 8  # between two searches for dead workers, which cost as much as a look at the journal


async def dispatch(active: ActiveRuns, scope: Scope) -> None:
    """Start due runs as slots come free, until this process has drained."""
    store, now = active.services.store, sa.bindparam("now", type_=sessions.c.wake_at.type)
    # Work under way goes before work not yet begun: it has money reserved and a cache that is cooling.
    begun = sessions.c.started_at.is_not(None) | sessions.c.parent_id.is_not(None)
    due = Prepared(
        sa.select(sessions.c.id)
        .where(sessions.c.wake_at <= now, *scope)
        .order_by(begun.desc(), sessions.c.wake_at)
        .limit(sa.bindparam("limit"))
    )
    soonest = Prepared(
        sa.select(sessions.c.wake_at)
        .where(sessions.c.wake_at > now, *scope)
        .order_by(sessions.c.wake_at)
        .limit(1)
    )

    def look(tx: Tx) -> tuple[list[str], list[str], datetime | None]:
        # A run that was handed out a moment ago still looks due, so ask for more than there is room for.
        ready = due.run(tx.connection, {"now": tx.now, "limit": active.slots}) if active.has_room else []
        coming = soonest.run(tx.connection, {"now": tx.now})
        return [row["id"] for row in ready], active.cancelled(tx), coming[0]["wake_at"] if coming else None

    search_at = anyio.current_time()
    while not active.is_drained:
        if anyio.current_time() >= search_at:
            search_at = anyio.current_time() + store.clock.poll_seconds * _POLLS
            if presence.dead_workers(store.state_dir):
                await sweep(store)
        seen = store.version()
        ready, cancelled, next_due = await store.read(look)
        active.stop(cancelled)
        for run_id in ready:
            if active.has_room:
                active.take(run_id)
        while not await store.wait_for(Topic.RUNS, next_due):
            if store.version() != seen or anyio.current_time() >= search_at:
                break
