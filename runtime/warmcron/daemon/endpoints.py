"""Chooses the provider for a model, and finds its address and its key."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from warmcron.budget.registry import Model
from warmcron.config.loader import Config
from warmcron.errors import UsageError
from warmcron.providers.provider import Provider
from warmcron.runs.definition import Catalog


def check_endpoints(catalog: Catalog) -> None:
    """Raises a UsageError unless this process can call the models."""
    _credentials(catalog.config)


@asynccontextmanager
async def providers(config: Callable[[], Config]) -> AsyncIterator[Callable[[Model], Provider]]:
    # The SDK takes a second to import, which a command that hands its run to a daemon need not pay.
    from warmcron.providers.anthropic.client import AnthropicProvider

    opened: dict[tuple[str, str | None], Provider] = {}

    def provider_for(model: Model) -> Provider:
        access = _credentials(config())  # a reload can bring a new key
        if access not in opened:
            opened[access] = provider = AnthropicProvider(*access)
            stack.push_async_callback(provider.aclose)
        return opened[access]

    async with AsyncExitStack() as stack:
        yield provider_for


def _credentials(config: Config) -> tuple[str, str | None]:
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
