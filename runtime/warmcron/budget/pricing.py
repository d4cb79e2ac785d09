"""The exact price of usage, and the most that a request can cost."""

from dataclasses import dataclass, replace
from decimal import Decimal

from warmcron.budget.registry import Model, Registry
from warmcron.budget.usage import Tokens, Usage
from warmcron.errors import WarmcronError
from warmcron.store.states import Ttl

MILLION = Decimal(1_000_000)


class Unpriced(WarmcronError):
    """The provider reported usage that the registry has no price for."""


def price(registry: Registry, model_name: str, usage: Usage) -> Decimal:
    tokens = sum(_price_pass(registry, each.model or model_name, each, usage) for each in usage.passes)
    return tokens + usage.web_searches * registry.usd_per_web_search


def _price_pass(registry: Registry, name: str, tokens: Tokens, usage: Usage) -> Decimal:
    model = registry.models.get(name)
    if model is None:
        raise Unpriced(f"The provider used the model {name}, which has no price. Add [models.{name!r}].")
    if tokens.cache_write_1h and not model.has_one_hour_price:
        raise Unpriced(f"The provider wrote one-hour cache on {name}. Set its cache_write_1h_per_mtok.")
    amount = token_price(model, tokens)
    if usage.us_geo:
        amount *= model.us_multiplier
    if usage.fast:
        amount *= model.fast_multiplier
    if usage.batched:
        amount *= registry.batch_multiplier
    return amount


def token_price(model: Model, tokens: Tokens) -> Decimal:
    """The list price of one pass's tokens, before any multiplier."""
    tier = model.tier(tokens.prompt)
    amount = (
        tokens.input * tier.input
        + tokens.output * tier.output
        + tokens.cache_read * tier.read
        + tokens.cache_write_5m * tier.write_5m
        + tokens.cache_write_1h * tier.write(Ttl.ONE_HOUR)
    )
    return amount / MILLION


@dataclass(frozen=True)
class Exposure:
    """Upper bounds on what one request can be billed for, apart from its output."""

    prompt_tokens: int
    one_hour_tokens: int = 0  # the part of the prompt that can be written for an hour
    server_tool_uses: int = 0
    server_tool_tokens: int = 0  # what those uses can add to the context, all together
    web_searches: int = 0
    marked: bool = True  # for the cache; otherwise nothing is written, and nothing need be read
    batched: bool = False

    def of_the_prompt(self) -> Exposure:
        """The same bounds without any use of server-side tools."""
        return Exposure(self.prompt_tokens, self.one_hour_tokens, marked=self.marked, batched=self.batched)

    def resized(self, prompt_tokens: int) -> Exposure:
        return replace(self, prompt_tokens=prompt_tokens)


def worst_case(registry: Registry, model: Model, exposure: Exposure, max_tokens: int) -> Decimal:
    """The most that a request can cost: no cache read, all output used, and a workspace in the US."""
    searches = exposure.web_searches * registry.usd_per_web_search
    return _token_cost(registry, model, exposure, 0, max_tokens) * model.us_multiplier + searches


def likely_case(
    registry: Registry, model: Model, exposure: Exposure, cached: int, max_tokens: int
) -> Decimal:
    """The cost of a request that reads its first `cached` tokens from the cache and uses all its output."""
    searches = exposure.web_searches * registry.usd_per_web_search
    cached = min(cached, exposure.prompt_tokens)
    return _token_cost(registry, model, exposure, cached, max_tokens) + searches


def _token_cost(
    registry: Registry, model: Model, exposure: Exposure, cached: int, max_tokens: int
) -> Decimal:
    context = exposure.prompt_tokens + exposure.server_tool_tokens
    tier = model.tier(context)
    # A provider that takes no markers decides for itself what to write.
    may_write = exposure.marked or not model.markers
    fresh = max(tier.input, tier.read, tier.write_5m if may_write else 0)
    one_hour = max(min(exposure.one_hour_tokens, exposure.prompt_tokens) - cached, 0)
    amount = (
        cached * tier.read
        + (context - cached) * fresh
        + one_hour * (max(tier.write(Ttl.ONE_HOUR), fresh) - fresh)
        + max_tokens * tier.output
        # After each server-side use, the provider reads the whole context again.
        + exposure.server_tool_uses * context * (tier.read if exposure.marked else fresh)
    )
    if exposure.batched:
        amount *= registry.batch_multiplier
    return amount / MILLION
