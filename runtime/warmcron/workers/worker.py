"""Start-up and shutdown of a process's dispatcher, keep-alive service and batch service."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Protocol

import anyio

from warmcron.runs.batches.service import BatchService
from warmcron.runs.cache.keepalive_service import KeepAliveService
from warmcron.runs.lease import Services
from warmcron.store.schema import sessions
from warmcron.store.states import Source
from warmcron.store.transaction import Topic
from warmcron.workers.active_runs import ActiveRuns
from warmcron.workers.polling import JournalPoller, Scope
from warmcron.workers.recovery import sweep
lazy from warmcron.workers.cluster import joined

# A question or a trial stays with the process that started it, and so takes no real run's slot.
EVERY_OCCURRENCE: Scope = (sessions.c.source != Source.FOLLOW_UP, ~sessions.c.trial)


class Dispatcher(Protocol):
    async def dispatch(self, active: ActiveRuns) -> None:
        """Start due runs as slots come free, and stop cancelled ones, until the process has drained."""


@asynccontextmanager
async def working(
    services: Services, scope: Scope, *, is_daemon: bool = False, alone: bool = False
) -> AsyncIterator[None]:
    """Advance the due runs in `scope` while the block lasts.

    On leaving, work in flight gets a grace period to finish.
    A process that is `alone` on its database needs neither a queue nor heartbeats.
    """
    store = services.store
    async with AsyncExitStack() as stack:
        dispatcher: Dispatcher = JournalPoller(scope)
        if store.url and not alone:
            queue = await stack.enter_async_context(joined(services, is_daemon))
            if is_daemon:  # `run` and `ask` only send heartbeats, and find their own runs
                dispatcher = queue
        await sweep(store)
        countdown = await stack.enter_async_context(anyio.create_task_group())
        async with anyio.create_task_group() as paid_work:
            active = ActiveRuns(services, paid_work)
            paid_work.start_soon(dispatcher.dispatch, active)
            paid_work.start_soon(KeepAliveService(services, scope, between_runs=is_daemon).serve)
            paid_work.start_soon(BatchService(services, scope).serve)
            yield
            services.draining = True
            store.notify(Topic.RUNS)
            store.notify(Topic.PINGS)
            store.notify(Topic.BATCHES)
            countdown.start_soon(
                active.stop_all_after, services.catalog.config.settings.runtime.shutdown_grace
            )
        countdown.cancel_scope.cancel()
