"""Builds what a process needs to advance runs."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from warmcron import presence
from warmcron.budget.registry import Model
from warmcron.clock import Clock
from warmcron.config.loader import Config
from warmcron.errors import UsageError
from warmcron.providers.provider import Provider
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


def credentials(config: Config) -> tuple[str, str | None]:
    """The key and the base URL. There is no falling back to the simulator."""
    key = config.environment.get("ANTHROPIC_API_KEY", "").strip()
    if not key:
        raise UsageError(
            "ANTHROPIC_API_KEY is not set. Export it, or put ANTHROPIC_API_KEY=... in "
            f"{config.root / '.env'}. To try warmcron without a key, run: warmcron demo"
        )
    if not (key.isascii() and key.isprintable()):
        raise UsageError("ANTHROPIC_API_KEY holds a character that no key has. Paste it again as plain text.")
    base_url = config.environment.get("ANTHROPIC_BASE_URL", "").strip() or None
    if base_url and not base_url.lower().startswith(("http://", "https://")):
        raise UsageError("ANTHROPIC_BASE_URL must start with https:// or http://.")
    return key, base_url


@asynccontextmanager
async def services_on(store: Store, catalog: Catalog, surroundings: Surroundings) -> AsyncIterator[Services]:
    credentials(catalog.config)
    # The SDK takes a second to import, which a command that hands its run to a daemon need not pay.
    from warmcron.providers.anthropic.client import AnthropicProvider

    providers: dict[tuple[str, str | None], Provider] = {}

    def provider_for(model: Model) -> Provider:
        access = credentials(services.catalog.config)  # a reload can bring a new key
        if access not in providers:
            providers[access] = provider = AnthropicProvider(*access)
            stack.push_async_callback(provider.aclose)
        return providers[access]

    async with AsyncExitStack() as stack:
        owner = new_id()
        stack.enter_context(presence.as_worker(store.state_dir, owner))
        toolbox = surroundings.toolbox(lambda: services.catalog.config.environment, store.clock)
        services = Services(store, catalog, toolbox, provider_for, owner)
        await stack.enter_async_context(toolbox)
        yield services
