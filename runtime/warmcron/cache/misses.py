"""Compares the expected cache read with the real one, and prices the difference."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import StrEnum

from warmcron.budget.pricing import MILLION
from warmcron.budget.registry import Model
from warmcron.budget.usage import Tokens
from warmcron.store.states import Assumption, Ttl

_FRAMING_TOKENS = 32  # counts of the same bytes differ by a few tokens from one request to the next


class Cause(StrEnum):
    EXPIRED = "expired"
    BELOW_MINIMUM = "below_minimum"
    REWRITE = "rewrite"
    CHANGED = "changed"
    BATCH = "batch"
    UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class Reliance:
    """The assumption without which an entry would be gone, and when a model call last used that entry."""

    on: Assumption
    since: datetime


@dataclass(frozen=True)
class Expectation:
    """What a cache that never expired would read, and what is known to stand in the way."""

    tokens: int = 0
    cause: Cause = Cause.UNEXPLAINED
    detail: str = "The request extends one that should still be cached."
    slack: int = _FRAMING_TOKENS  # a smaller shortfall is an error of the prediction
    relies: Reliance | None = None


@dataclass(frozen=True)
class Miss:
    cause: Cause
    detail: str
    tokens: int
    usd: Decimal


def found_its_entry(ping: Tokens) -> bool:
    """Whether a ping hit the cache. A ping repeats cached bytes, so a hit writes next to nothing."""
    return ping.cache_read > 0 and ping.cache_write <= _FRAMING_TOKENS


def explain(expected: Expectation, seen: Tokens, model: Model, diagnosis: str | None) -> Miss | None:
    """The cause and the extra cost of a cache miss, or None if the request read what was expected."""
    tokens = min(expected.tokens, seen.cache_read + seen.cache_write or seen.prompt) - seen.cache_read
    if seen.cache_read >= expected.tokens - expected.slack or tokens <= 0:
        return None
    cause, detail = expected.cause, expected.detail
    if expected.tokens < model.min_cacheable_tokens:
        cause = Cause.BELOW_MINIMUM
        detail = f"The model caches nothing shorter than {model.min_cacheable_tokens} tokens."
    elif cause is Cause.UNEXPLAINED and diagnosis:
        cause = Cause.CHANGED if diagnosis.endswith("_changed") else cause
        detail = f"The provider's diagnostics say {diagnosis}."
    tier = model.tier(seen.prompt)
    one_hour = min(tokens, seen.cache_write_1h)
    five_minutes = min(tokens - one_hour, seen.cache_write_5m)
    paid = one_hour * tier.write(Ttl.ONE_HOUR) + five_minutes * tier.write_5m
    paid += (tokens - one_hour - five_minutes) * tier.input
    return Miss(cause, detail, tokens, (paid - tokens * tier.read) / MILLION)
