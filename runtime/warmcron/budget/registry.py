"""What each model costs and accepts: the built-in facts, with the operator's overlay."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache, cached_property
from importlib.resources import files

import msgspec

from warmcron.config.settings import ModelOverlay
from warmcron.store.states import Ttl
from warmcron.store.transaction import digest

_PRICE_KEYS = {
    "input_per_mtok": "input",
    "output_per_mtok": "output",
    "cache_read_per_mtok": "read",
    "cache_write_per_mtok": "write_5m",
    "cache_write_1h_per_mtok": "write_1h",
}


@dataclass(frozen=True)
class Tier:
    """Dollars per million tokens, for prompts of up to so many tokens."""

    input: Decimal
    output: Decimal
    read: Decimal
    write_5m: Decimal
    write_1h: Decimal | None = None
    up_to: int | None = None

    def write(self, ttl: Ttl) -> Decimal:
        """What a marker with this TTL is charged. One that has no price is sent as the default."""
        return self.write_1h if ttl is Ttl.ONE_HOUR and self.write_1h is not None else self.write_5m


@dataclass(frozen=True)
class Model:
    tiers: tuple[Tier, ...]
    context_window: int = 200_000
    max_output_tokens: int = 64_000
    min_cacheable_tokens: int = 1024
    thinking_modes: tuple[str, ...] | None = None  # None where it is not known
    fast_multiplier: Decimal = Decimal(1)
    us_multiplier: Decimal = Decimal(1)
    diagnostics: bool = True

    def tier(self, prompt_tokens: int) -> Tier:
        return next(tier for tier in self.tiers if tier.up_to is None or prompt_tokens <= tier.up_to)

    @property
    def prices_one_hour(self) -> bool:
        return all(tier.write_1h is not None for tier in self.tiers)


@dataclass(frozen=True)
class Registry:
    models: dict[str, Model]
    usd_per_web_search: Decimal = Decimal("0.01")

    @cached_property
    def encoded(self) -> bytes:
        return msgspec.json.encode(self)

    @cached_property
    def version(self) -> str:
        """Changes whenever any price or limit does."""
        return digest(self.encoded)


@cache
def built_in_models() -> Mapping[str, Model]:
    facts = tomllib.loads(files(__package__).joinpath("models.toml").read_text("utf-8"), parse_float=Decimal)
    return msgspec.convert(facts, dict[str, Model])


def missing_prices(name: str, overlay: ModelOverlay) -> list[str]:
    """The keys that a new model's table must still set before it can be used."""
    required = [] if name in built_in_models() else [key for key in _PRICE_KEYS if "_1h_" not in key]
    return [key for key in required if getattr(overlay, key) is None]


def registry_with(overlays: Mapping[str, ModelOverlay]) -> Registry:
    models = dict(built_in_models())
    for name, overlay in sorted(overlays.items()):
        if missing_prices(name, overlay):
            continue
        facts = overlay.model_dump(exclude_none=True)
        prices = {field: facts.pop(key) for key, field in _PRICE_KEYS.items() if key in facts}
        base = models.get(name) or Model(tiers=(Tier(**prices),), diagnostics=False)
        models[name] = replace(base, tiers=tuple(replace(tier, **prices) for tier in base.tiers), **facts)
    return Registry(models)
