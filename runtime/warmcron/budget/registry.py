"""What each model costs and accepts: the built-in facts, with the operator's overlay."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum, auto
from functools import cache, cached_property
from importlib.resources import files
from types import MappingProxyType
from typing import Any

import msgspec

from warmcron.budget import platforms
from warmcron.budget.tiers import Tier, tier_for
from warmcron.config.platforms import GLOBAL, VERTEX_REGION, Platform
from warmcron.config.settings import Api, ModelOverlay, Runtime
from warmcron.store.transaction import digest

_PRICE_KEYS = {
    "input_per_mtok": "input",
    "output_per_mtok": "output",
    "cache_read_per_mtok": "read",
    "cache_write_per_mtok": "write_5m",
    "cache_write_1h_per_mtok": "write_1h",
}


class Feature(StrEnum):
    """What a model may be unable to do on its endpoint. Each is a field of `Model`."""

    MARKERS = auto()
    ONE_HOUR = auto()
    PINGS = auto()
    DIAGNOSTICS = auto()
    COUNTING = auto()
    BATCHES = auto()
    WEB_SEARCH = auto()
    WEB_FETCH = auto()
    TOOL_SEARCH = auto()


# What each API cannot do. The planner reads these facts, and never a provider's name.
_UNSUPPORTED: dict[Api, dict[str, Any]] = {
    Api.ANTHROPIC: {},
    Api.OPENAI: {**dict.fromkeys(Feature, False), "thinking_modes": (), "efforts": None},
}
_SERVER_TOOLS = (Feature.WEB_SEARCH, Feature.WEB_FETCH, Feature.TOOL_SEARCH)


@dataclass(frozen=True)
class Model:
    """One model's prices, limits, endpoint and cache features."""

    tiers: tuple[Tier, ...]
    context_window: int = 200_000
    max_output_tokens: int = 64_000
    min_cacheable_tokens: int = 1024
    thinking_modes: tuple[str, ...] | None = None  # None where it is not known
    efforts: tuple[str, ...] | None = ("low", "medium", "high", "xhigh", "max")  # likewise
    modes_up_to_high: tuple[str, ...] = ("between_tools",)  # thinking modes that take no higher effort
    fast_multiplier: Decimal = Decimal(1)
    us_multiplier: Decimal = Decimal(1)
    provider: Api = Api.ANTHROPIC  # the format of its requests
    platform: Platform = Platform.DIRECT
    region: str | None = None  # of a cloud platform
    remote_id: str | None = None  # what its platform calls it, where that is not its name
    base_url: str | None = None  # None for the one that ANTHROPIC_BASE_URL names, or Anthropic's own
    api_key_env: str | None = None
    markers: bool = True  # the request says what to cache; otherwise the provider decides by itself
    one_hour: bool = True  # a marker can ask for an hour; see `prices_one_hour`
    pings: bool = True  # a request for no output refreshes the cache
    diagnostics: bool = True  # the provider can say why its cache missed
    counting: bool = True  # it counts a prompt's tokens for nothing
    web_search: bool = True
    web_fetch: bool = True
    tool_search: bool = True  # the search for deferred tools
    batches: bool = True  # its API has Message Batches; an endpoint that lacks them shows that by refusing
    images: bool = True
    pdfs: bool = True
    image_tokens: int = 4784  # the most that an image, or the picture of a page, can cost
    bills_by_area: bool = True  # a token for each 28 pixels square; otherwise any image may cost the most
    max_media_mb: int = 60  # of a request's images and PDFs in Base64, which is under half the API's limit

    def tier(self, prompt_tokens: int) -> Tier:
        return tier_for(self.tiers, prompt_tokens)

    def has(self, feature: Feature) -> bool:
        return bool(getattr(self, feature))

    def without(self, *features: Feature) -> Model:
        """A copy that lacks these features, and keeps every price."""
        lacks: dict[str, Any] = dict.fromkeys(features, False)
        return replace(self, **lacks)

    @property
    def prices_one_hour(self) -> bool:
        """Whether a request may ask for the one-hour cache."""
        return self.markers and self.one_hour and self.has_one_hour_price

    @property
    def has_one_hour_price(self) -> bool:
        return all(tier.write_1h is not None for tier in self.tiers)

    @property
    def key_variable(self) -> str | None:
        """The variable that must hold the API key. A cloud platform or a `base_url` has none by default.

        So the Anthropic key is not sent to another server.
        """
        is_anthropics = self.platform is Platform.DIRECT and not self.base_url
        return self.api_key_env or ("ANTHROPIC_API_KEY" if is_anthropics else None)


@dataclass(frozen=True)
class Registry:
    models: dict[str, Model]
    usd_per_web_search: Decimal = Decimal("0.01")
    batch_multiplier: Decimal = Decimal("0.5")  # on every token, but not on searches

    @cached_property
    def encoded(self) -> bytes:
        return msgspec.json.encode(self)

    @cached_property
    def version(self) -> str:
        """A digest that changes whenever any price, limit or endpoint does."""
        return digest(self.encoded)


@cache
def built_in_models() -> Mapping[str, Model]:
    facts = tomllib.loads(files(__package__).joinpath("models.toml").read_text("utf-8"), parse_float=Decimal)
    return msgspec.convert(facts, dict[str, Model])


def missing_prices(name: str, overlay: ModelOverlay) -> list[str]:
    """The keys that a new model's table must still set before it can be used."""
    required = ["input_per_mtok", "output_per_mtok"]
    if overlay.provider is not Api.OPENAI:
        required += ["cache_read_per_mtok", "cache_write_per_mtok"]
    return [key for key in required if name not in built_in_models() and getattr(overlay, key) is None]


def registry_with(
    overlays: Mapping[str, ModelOverlay],
    runtime: Runtime = Runtime(),  # noqa: B008 (frozen)
    environment: Mapping[str, str] = MappingProxyType({}),
) -> Registry:
    """Build the registry from built-in and configured models. A model that lacks a price is left out."""
    tables = dict.fromkeys(built_in_models(), ModelOverlay()) | dict(sorted(overlays.items()))
    return Registry(
        {
            name: _overlaid(_served(name, table, runtime, environment), table)
            for name, table in tables.items()
            if not missing_prices(name, table)
        }
    )


def _served(name: str, table: ModelOverlay, runtime: Runtime, environment: Mapping[str, str]) -> Model:
    """A model as its platform serves it, before its table's own facts."""
    built_in = built_in_models().get(name)
    model = replace(built_in or _new_model(table), **_assumed(name, table))
    provider = table.provider or (Api.ANTHROPIC if table.base_url or table.api_key_env else runtime.provider)
    if isinstance(provider, Api):
        return replace(model, provider=provider, **_UNSUPPORTED[provider])

    region = table.region or (runtime.region if provider is runtime.provider else None)
    if provider is Platform.VERTEX:
        region = region or environment.get(VERTEX_REGION, "").strip().lower()
    if built_in and platforms.is_regional(provider, region or None, table.model_id):
        tiers = tuple(tier.times(platforms.REGIONAL_PREMIUM) for tier in model.tiers)
        model = replace(model, tiers=tiers, us_multiplier=Decimal(1))  # which is the same premium
    region = region or GLOBAL
    remote_id = table.model_id or (platforms.remote_id(provider, region, name) if built_in else name)
    return replace(model, platform=provider, region=region, remote_id=remote_id, **platforms.FACTS[provider])


def _overlaid(model: Model, table: ModelOverlay) -> Model:
    facts = table.model_dump(exclude_none=True, exclude={"provider", "region", "model_id", "headers"})
    prices = {field: facts.pop(key) for key, field in _PRICE_KEYS.items() if key in facts}
    if "server_tools" in facts:
        facts |= dict.fromkeys(_SERVER_TOOLS, facts.pop("server_tools"))
    return replace(model, tiers=tuple(replace(tier, **prices) for tier in model.tiers), **facts)


def _assumed(name: str, overlay: ModelOverlay) -> dict[str, Any]:
    """What is assumed of images and PDFs at a model's own server, until its table says otherwise."""
    if not overlay.base_url:
        return {}
    is_anthropic = overlay.provider is not Api.OPENAI
    return {
        "images": is_anthropic,
        "pdfs": is_anthropic,
        "bills_by_area": is_anthropic and name in built_in_models(),
        "max_media_mb": 16,  # Bedrock takes 20 MB in all
    }


def _new_model(table: ModelOverlay) -> Model:
    """A model that is not built in. Cached tokens cost what others do, until its table says otherwise."""
    fresh, output = table.input_per_mtok, table.output_per_mtok
    assert fresh is not None
    assert output is not None
    return Model((Tier(fresh, output, read=fresh, write_5m=fresh),), diagnostics=False)
