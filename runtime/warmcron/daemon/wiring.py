"""Builds what a process needs to advance runs."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from warmcron import presence
from warmcron.clock import Clock
from warmcron.daemon.endpoints import providers
from warmcron.runs.definition import Catalog
from warmcron.runs.journal import Services
from warmcron.store.records import Event, new_id
from warmcron.store.store import Store
from warmcron.tools.toolbox import Toolbox


@dataclass(frozen=True)
class Surroundings:
    """What differs between a real daemon, the demo, a test and a benchmark."""

    clock: Clock = field(default_factory=Clock)
    announce: Callable[[Event], None] = lambda event: None
    toolbox: Callable[[Callable[[], Mapping[str, str]], Clock], Toolbox] = Toolbox


def open_store(catalog: Catalog, surroundings: Surroundings) -> Store:
    store = Store(catalog.config.settings.runtime.state_dir, surroundings.clock)
    store.mask, store.announce = catalog.mask, surroundings.announce
    return store


@asynccontextmanager
async def services_on(store: Store, catalog: Catalog, surroundings: Surroundings) -> AsyncIterator[Services]:
    async with AsyncExitStack() as stack:
        owner = new_id()
        stack.enter_context(presence.as_worker(store.state_dir, owner))
        toolbox = surroundings.toolbox(lambda: services.catalog.config.environment, store.clock)
        provider_for = await stack.enter_async_context(providers(lambda: services.catalog.config))
        services = Services(store, catalog, toolbox, provider_for, owner)
        await stack.enter_async_context(toolbox)
        yield services
