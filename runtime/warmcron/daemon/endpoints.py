"""Chooses the adapter for a model, and finds its address and its key."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Protocol

from warmcron.budget.registry import Model
from warmcron.config.loader import Config
from warmcron.config.problems import ConfigError
from warmcron.config.schedule import Schedule
from warmcron.config.settings import Api
from warmcron.config.variables import not_set
from warmcron.context.request import Request
from warmcron.errors import UsageError
from warmcron.providers.provider import (
    Batches,
    BatchResult,
    Failure,
    Fault,
    Messages,
    Progress,
    Provider,
    Reply,
    Submitted,
)
from warmcron.runs.definition import Catalog
from warmcron.runs.tools.own_tools import DELEGATE
lazy from warmcron.providers.anthropic.client import AnthropicProvider
lazy from warmcron.providers.openai.client import OpenAIProvider


class _Adapter(Messages, Protocol):
    async def aclose(self) -> None: ...


@dataclass(frozen=True)
class _Endpoint:
    api: Api
    base_url: str | None
    is_own: bool  # named by the model's table, and so to be told nothing from the ANTHROPIC_* variables
    key: str = field(repr=False)


def check_endpoints(catalog: Catalog, schedule_id: str | None = None) -> None:
    """Raise a UsageError unless this process can call the models of one schedule, or of all enabled ones.

    It also imports their SDKs, which takes a second that is better not spent in mid-run.
    """
    schedules = catalog.config.schedules.values()
    due = [each for each in schedules if (each.id == schedule_id if schedule_id else each.enabled)]
    check_models(catalog, sorted({name for schedule in due for name in models_of(schedule)}))


def check_models(catalog: Catalog, names: Iterable[str]) -> None:
    """Raise a UsageError unless this process can call these models."""
    for endpoint in [_endpoint(catalog.config, name, catalog.registry.models[name]) for name in names]:
        _adapter_factory(endpoint)


@asynccontextmanager
async def routed_provider(catalog: Callable[[], Catalog]) -> AsyncIterator[Provider]:
    """Open a provider that sends each request through the adapter for its model."""
    async with AsyncExitStack() as stack:
        yield _Router(catalog, stack)


@dataclass
class _Router:
    """Routes each request to its model's adapter, which it opens on first use.

    Addresses and keys come from the live config, together, so that a reload never mixes old with new.
    """

    catalog: Callable[[], Catalog]
    stack: AsyncExitStack
    adapters: dict[_Endpoint, _Adapter] = field(default_factory=dict)

    async def send(self, request: Request, model: Model, progress: Progress) -> Reply | Failure:
        adapter = self._adapter(request.plan.model, model)
        return adapter if isinstance(adapter, Failure) else await adapter.send(request, model, progress)

    async def count(self, request: Request, model: Model) -> int | Failure | None:
        adapter = self._adapter(request.plan.model, model)
        return adapter if isinstance(adapter, Failure) else await adapter.count(request, model)

    async def submit(self, request: Request, model: Model, progress: Progress) -> Submitted | Failure:
        adapter = self._batches(request.plan.model, model)
        return adapter if isinstance(adapter, Failure) else await adapter.submit(request, model, progress)

    async def poll(self, batch_id: str, name: str, model: Model) -> BatchResult | Failure | None:
        adapter = self._batches(name, model)
        return adapter if isinstance(adapter, Failure) else await adapter.poll(batch_id, name, model)

    async def cancel(self, batch_id: str, name: str, model: Model) -> Failure | None:
        adapter = self._batches(name, model)
        return adapter if isinstance(adapter, Failure) else await adapter.cancel(batch_id, name, model)

    def _batches(self, name: str, model: Model) -> Batches | Failure:
        adapter = self._adapter(name, model)
        if isinstance(adapter, Batches | Failure):
            return adapter
        return Failure(Fault.PERMANENT, f"The API of {name} has no batches.")

    def _adapter(self, name: str, model: Model) -> _Adapter | Failure:
        catalog = self.catalog()
        try:
            endpoint = _endpoint(catalog.config, name, _live_model(catalog, name, model))
        except UsageError as error:  # of a disabled schedule, or of a run that has outlived its table
            return Failure(Fault.PERMANENT, str(error))
        if endpoint not in self.adapters:
            self.adapters[endpoint] = adapter = _adapter_factory(endpoint)()
            self.stack.push_async_callback(adapter.aclose)
        return self.adapters[endpoint]


def models_of(schedule: Schedule) -> Iterator[str]:
    yield schedule.model
    if schedule.child_model and DELEGATE.name in schedule.tools:
        yield schedule.child_model


def _live_model(catalog: Catalog, name: str, frozen: Model) -> Model:
    """The live config's entry for a run's model, or the frozen one if that needs no endpoint of its own."""
    live = catalog.registry.models.get(name)
    if live and live.provider is frozen.provider:
        return live
    if frozen.base_url or frozen.api_key_env:
        raise UsageError(f'This run needs [models."{name}"] with the provider {frozen.provider}, as it was.')
    return frozen


def _endpoint(config: Config, name: str, model: Model) -> _Endpoint:
    """Find a model's address and key, never falling back to the simulator or to another model's key."""
    if model.provider is Api.OPENAI and not find_spec("openai"):
        cause = "needs the openai package. Install it with: pip install 'warmcron[openai]'"
        raise ConfigError([config.problem(f"models.{name}.provider", cause)])
    base_url = model.base_url or config.environment.get("ANTHROPIC_BASE_URL", "").strip() or None
    if base_url and not base_url.lower().startswith(("http://", "https://")):
        raise UsageError("ANTHROPIC_BASE_URL must start with https:// or http://.")
    return _Endpoint(model.provider, base_url, bool(model.base_url), _key(config, name, model))


def _key(config: Config, name: str, model: Model) -> str:
    variable = model.key_variable
    if variable is None:
        return ""
    key = config.environment.get(variable, "").strip()
    if not key and model.api_key_env:
        raise ConfigError([config.problem(f"models.{name}.api_key_env", not_set(variable))])
    if not key:
        raise UsageError(
            f"{variable} is not set. Export it, or put {variable}=... in "
            f"{config.root / '.env'}. To try warmcron without a key, run: warmcron demo"
        )
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{variable} holds a character that no key has. Paste it again as plain text.")
    return key


def _adapter_factory(endpoint: _Endpoint) -> Callable[[], _Adapter]:
    """A factory for the endpoint's adapter. Only the SDK that it needs is imported."""
    match endpoint.api:
        case Api.ANTHROPIC:
            return partial(AnthropicProvider, endpoint.key, endpoint.base_url, isolated=endpoint.is_own)
        case Api.OPENAI:
            assert endpoint.base_url, "the config refuses such a table"
            return partial(OpenAIProvider, endpoint.key, endpoint.base_url)
