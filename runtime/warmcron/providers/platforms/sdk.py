"""Imports the Anthropic SDK cheaply, and gives the options that each of its clients gets."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from warmcron import heap
from warmcron.providers.connections import transport_for

with heap.permanent(), heap.lazily("anthropic"):
    import anthropic
    from anthropic import AsyncAnthropic  # noqa: F401 (loads it while imports are lazy)
    from anthropic._constants import ANTHROPIC_API_VERSION as API_VERSION

    with suppress(ImportError):  # the SDK loads this at its first request, and would do so eagerly
        import anthropic.lib._tracing

__all__ = ["API_VERSION", "Client", "anthropic", "client_of"]

type Client = anthropic.AsyncAnthropic | anthropic.AsyncAnthropicBedrock | anthropic.AsyncAnthropicVertex


def client_of[C: Client](
    kind: Callable[..., C], base_url: str, headers: Mapping[str, str], **options: Any
) -> C:
    client = kind(
        base_url=base_url,
        max_retries=0,  # every attempt is ours to reserve and count
        open_telemetry=False,
        http_client=anthropic.DefaultAsyncHttpxClient(transport=transport_for(base_url)),
        **options,
    )
    # The process's ANTHROPIC_CUSTOM_HEADERS can hold another server's credentials. No option turns it off.
    client._custom_headers = dict(headers)
    return client
