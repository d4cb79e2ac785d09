"""The dispatcher that polls the journal for due runs: on SQLite, and for `run` and `ask`."""

from collections.abc import Sequence
from datetime import datetime

import anyio
import sqlalchemy as sa

from warmcron import presence
from warmcron.store.priority import goes_first
from warmcron.store.schema import sessions
from warmcron.store.transaction import Topic, Tx
from warmcron.workers.active_runs import ActiveRuns
from warmcron.workers.recovery import sweep

Scope = Sequence[sa.ColumnElement[bool]]

_POLLS = 8  # between two searches for dead workers, which cost as much as a read of the journal


class JournalPoller:
    def __init__(self, scope: Scope) -> None:
        wake_at, now = sessions.c.wake_at, sa.bindparam("now", type_=sessions.c.wake_at.type)
        self._due = (
            sa.select(sessions.c.id)
            .where(wake_at <= now, *scope)
            .order_by(goes_first(sessions.c).desc(), wake_at)
            .limit(sa.bindparam("limit"))
        )
        self._next_due = sa.select(wake_at).where(wake_at > now, *scope).order_by(wake_at).limit(1)

    async def dispatch(self, active: ActiveRuns) -> None:
        store = active.services.store

        def poll(tx: Tx) -> tuple[Sequence[str], list[str], datetime | None]:
            # A run that was started a moment ago is still due, so ask for more than there is room for.
            limits = {"now": tx.now, "limit": active.slots}
            due = tx.connection.scalars(self._due, limits).all() if active.has_room else []
            return due, active.to_stop(tx), tx.connection.scalar(self._next_due, {"now": tx.now})

        search_at = anyio.current_time()
        while not active.is_drained:
            if anyio.current_time() >= search_at:
                search_at = anyio.current_time() + store.clock.poll_seconds * _POLLS
                if presence.dead_workers(store.state_dir):
                    await sweep(store)
            seen = store.version()
            due, to_stop, next_due = await store.read(poll)
            active.stop(to_stop)
            for run_id in due:
                if active.has_room and run_id not in active.runs:
                    active.start(run_id)
            while not await store.wait_for(Topic.RUNS, next_due):
                if store.version() != seen or anyio.current_time() >= search_at:
                    break
