"""Chooses the adapter for a model, by its format and its platform."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Protocol

from warmcron.budget.registry import Model
from warmcron.config.loader import Config
from warmcron.config.platforms import CLOUDS, Platform
from warmcron.config.problems import ConfigError
from warmcron.config.schedule import Schedule
from warmcron.config.settings import Api
from warmcron.context.request import Request
from warmcron.errors import UsageError
from warmcron.providers.endpoint import Endpoint, endpoint_of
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
lazy from warmcron.providers.platforms.bedrock import Bedrock
lazy from warmcron.providers.platforms.direct import Direct
lazy from warmcron.providers.platforms.foundry import Foundry
lazy from warmcron.providers.platforms.host import Host
lazy from warmcron.providers.platforms.vertex import Vertex

# For each extra, a module that shows it to be installed, and that module's package.
_EXTRAS: dict[Api | Platform, tuple[str, str]] = {
    Api.OPENAI: ("openai", "openai"),
    Platform.BEDROCK: ("boto3", "boto3"),
    Platform.VERTEX: ("google.auth", "google-auth"),
    Platform.FOUNDRY: ("azure.identity", "azure-identity"),
}


class _Adapter(Messages, Protocol):
    async def aclose(self) -> None: ...


def check_endpoints(catalog: Catalog, schedule_id: str | None = None) -> None:
    """Raise a UsageError unless this process can call the models of one schedule, or of all enabled ones.

    It also imports their SDKs, which takes a second that is better not spent in mid-run.
    """
    schedules = catalog.config.schedules.values()
    due = [each for each in schedules if (each.id == schedule_id if schedule_id else each.enabled)]
    check_models(catalog, sorted({name for schedule in due for name in models_of(schedule)}))


def check_models(catalog: Catalog, names: Iterable[str]) -> None:
    """Raise a UsageError unless this process can call these models."""
    endpoints = {endpoint_of(catalog.config, name, catalog.registry.models[name]): name for name in names}
    for endpoint, name in endpoints.items():
        _adapter_factory(catalog.config, name, endpoint)


@asynccontextmanager
async def routed_provider(catalog: Callable[[], Catalog]) -> AsyncIterator[Provider]:
    """Open a provider that sends each request through the adapter for its model."""
    async with aclosing(_Router(catalog)) as router:
        yield router


@dataclass
class _Router:
    """Routes each request to its model's adapter, which it opens on first use.

    Addresses and keys come from the live config, together, so that a reload never mixes old with new.
    """

    catalog: Callable[[], Catalog]
    adapters: dict[Endpoint, _Adapter] = field(default_factory=dict)
    latest: dict[object, Endpoint] = field(default_factory=dict)  # for each model, as it is served
    in_use: Counter[Endpoint] = field(default_factory=Counter)

    async def send(self, request: Request, model: Model, progress: Progress) -> Reply | Failure:
        return await self._call(request.plan.model, model, lambda each: each.send(request, model, progress))

    async def count(self, request: Request, model: Model) -> int | Failure | None:
        return await self._call(request.plan.model, model, lambda each: each.count(request, model))

    async def submit(self, request: Request, model: Model, progress: Progress) -> Submitted | Failure:
        return await self._batch(
            request.plan.model, model, lambda each: each.submit(request, model, progress)
        )

    async def poll(self, batch_id: str, name: str, model: Model) -> BatchResult | Failure | None:
        return await self._batch(name, model, lambda each: each.poll(batch_id, name, model))

    async def cancel(self, batch_id: str, name: str, model: Model) -> Failure | None:
        return await self._batch(name, model, lambda each: each.cancel(batch_id, name, model))

    async def aclose(self) -> None:
        while self.adapters:
            await self.adapters.popitem()[1].aclose()

    async def _batch[T](
        self, name: str, model: Model, work: Callable[[Batches], Awaitable[T]]
    ) -> T | Failure:
        async def checked(adapter: _Adapter) -> T | Failure:
            if isinstance(adapter, Batches):
                return await work(adapter)
            return Failure(Fault.PERMANENT, f"The API of {name} has no batches.")

        return await self._call(name, model, checked)

    async def _call[T](
        self, name: str, model: Model, work: Callable[[_Adapter], Awaitable[T]]
    ) -> T | Failure:
        await self._close_replaced()
        catalog = self.catalog()
        try:
            endpoint = endpoint_of(catalog.config, name, _live_model(catalog, name, model))
            if endpoint not in self.adapters:
                self.adapters[endpoint] = _adapter_factory(catalog.config, name, endpoint)()
        except UsageError as error:  # of a disabled schedule, or of a run that has outlived its table
            return Failure(Fault.PERMANENT, str(error))
        self.latest[name, _served_by(model)] = endpoint
        self.in_use[endpoint] += 1
        try:
            return await work(self.adapters[endpoint])
        finally:
            self.in_use -= Counter([endpoint])

    async def _close_replaced(self) -> None:
        """Close the clients of earlier keys, of which a key that rotates each hour would leave thousands."""
        unused = self.adapters.keys() - self.latest.values() - self.in_use.keys()
        for adapter in [self.adapters.pop(each) for each in unused]:
            await adapter.aclose()


def models_of(schedule: Schedule) -> Iterator[str]:
    yield schedule.model
    if schedule.child_model and DELEGATE.name in schedule.tools:
        yield schedule.child_model


def _live_model(catalog: Catalog, name: str, frozen: Model) -> Model:
    """The live config's entry for a run's model, or the frozen one if that needs no table of its own.

    A run stays on its platform and in its region, since it has their prices and features.
    """
    live = catalog.registry.models.get(name)
    if live and _served_by(live) == _served_by(frozen):
        return live
    if frozen.base_url or frozen.api_key_env:
        provider = frozen.platform if frozen.platform in CLOUDS else frozen.provider
        raise UsageError(f'This run needs [models."{name}"] with the provider {provider}, as it was.')
    return frozen


def _served_by(model: Model) -> object:
    return model.provider, model.platform, model.region


def _adapter_factory(config: Config, name: str, endpoint: Endpoint) -> Callable[[], _Adapter]:
    """A factory for the endpoint's adapter. Only the libraries that it needs are imported."""
    _check_extra(config, name, endpoint)
    if endpoint.api is Api.OPENAI:
        assert endpoint.base_url, "the config refuses such a table"
        return partial(OpenAIProvider, endpoint.key, endpoint.base_url, endpoint.headers)
    return partial(AnthropicProvider, _host(endpoint))


def _host(endpoint: Endpoint) -> Host:
    match endpoint.platform:
        case Platform.DIRECT:
            return Direct(endpoint)
        case Platform.BEDROCK:
            return Bedrock(endpoint)
        case Platform.VERTEX:
            return Vertex(endpoint)
        case Platform.FOUNDRY:
            return Foundry(endpoint)


def _check_extra(config: Config, name: str, endpoint: Endpoint) -> None:
    extra = endpoint.platform if endpoint.platform in CLOUDS else endpoint.api
    if extra not in _EXTRAS or (extra is Platform.FOUNDRY and endpoint.key):
        return
    module, package = _EXTRAS[extra]
    with suppress(ModuleNotFoundError):  # of the package above it
        if find_spec(module):
            return
    cause = f"needs the {package} package. In warmcron's checkout, run: pip install '.[{extra}]'"
    if extra is Platform.FOUNDRY:
        cause = f"without ANTHROPIC_FOUNDRY_API_KEY, it {cause}"
    table = config.settings.models.get(name)
    key = f"models.{name}.provider" if table and table.provider else "runtime.provider"
    raise ConfigError([config.problem(key, cause)])
