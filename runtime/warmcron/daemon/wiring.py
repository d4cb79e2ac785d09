"""Builds what a process needs to advance runs."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from warmcron import presence
from warmcron.clock import Clock
from warmcron.config.location import database_url
from warmcron.daemon.endpoints import routed_provider
from warmcron.runs.definition import Catalog
from warmcron.runs.lease import Services
from warmcron.store.nodes import Timings
from warmcron.store.records import Event, new_id
from warmcron.store.store import Store
from warmcron.tools.toolbox import Toolbox


@dataclass(frozen=True)
class Dependencies:
    """What differs between a real daemon, the demo, a test and a benchmark."""

    clock: Clock = field(default_factory=Clock)
    announce: Callable[[Event], None] = lambda event: None
    toolbox: Callable[[Callable[[], Mapping[str, str]], Clock], Toolbox] = Toolbox
    alone: bool = False  # no job queue even on PostgreSQL, whose timers cannot follow another clock


def open_store(catalog: Catalog, dependencies: Dependencies) -> Store:
    config, runtime = catalog.config, catalog.config.settings.runtime
    url = database_url(runtime.database_url, config.environment, config.path)
    store = Store(runtime.state_dir, dependencies.clock, url, timings=Timings(runtime.node_timeout))
    store.mask, store.announce = catalog.mask, dependencies.announce
    return store


@asynccontextmanager
async def services_on(store: Store, catalog: Catalog, dependencies: Dependencies) -> AsyncIterator[Services]:
    """Open the toolbox and the provider, and register this process as a worker, for the block."""
    async with AsyncExitStack() as stack:
        owner = new_id()
        stack.enter_context(presence.as_worker(store.state_dir, owner))
        toolbox = dependencies.toolbox(lambda: services.catalog.config.environment, store.clock)
        provider = await stack.enter_async_context(routed_provider(lambda: services.catalog))
        services = Services(store, catalog, toolbox, provider, owner)
        await stack.enter_async_context(toolbox)
        yield services
