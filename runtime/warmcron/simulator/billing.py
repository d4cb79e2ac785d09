"""The provider's side of the bill."""

from dataclasses import dataclass, replace
from decimal import Decimal

from warmcron.simulator.tokens import Json


@dataclass(frozen=True)
class Prices:
    """US dollars for a million tokens, and for one web search."""

    input: Decimal
    output: Decimal
    cache_read: Decimal
    cache_write_5m: Decimal
    cache_write_1h: Decimal
    web_search: Decimal = Decimal("0.01")


@dataclass(frozen=True, slots=True)
class Billed:
    """Counts of tokens, and of web searches."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    web_searches: int = 0

    def __add__(self, other: Billed) -> Billed:
        return Billed(*(getattr(self, kind) + getattr(other, kind) for kind in _KINDS))

    def __sub__(self, other: Billed) -> Billed:
        return Billed(*(getattr(self, kind) - getattr(other, kind) for kind in _KINDS))

    def cost(self, prices: Prices) -> Decimal:
        return self.token_cost(prices) + self.web_searches * prices.web_search

    def token_cost(self, prices: Prices) -> Decimal:
        return sum((getattr(self, kind) * getattr(prices, kind) for kind in _TOKENS), Decimal()) / 1_000_000

    def as_usage(self) -> Json:
        return {
            "input_tokens": self.input,
            "cache_creation_input_tokens": self.cache_write_5m + self.cache_write_1h,
            "cache_read_input_tokens": self.cache_read,
            "cache_creation": {
                "ephemeral_5m_input_tokens": self.cache_write_5m,
                "ephemeral_1h_input_tokens": self.cache_write_1h,
            },
            "output_tokens": self.output,
        }

    @staticmethod
    def from_usage(usage: Json) -> Billed:
        searches = (usage.get("server_tool_use") or {}).get("web_search_requests") or 0
        if iterations := usage.get("iterations"):
            return replace(sum(map(Billed.from_usage, iterations), Billed()), web_searches=searches)
        written = usage.get("cache_creation_input_tokens") or 0
        for_an_hour = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        return Billed(
            input=usage.get("input_tokens") or 0,
            output=usage.get("output_tokens") or 0,
            cache_read=usage.get("cache_read_input_tokens") or 0,
            cache_write_5m=max(written - for_an_hour, 0),
            cache_write_1h=for_an_hour,
            web_searches=searches,
        )


_KINDS = tuple(Billed.__dataclass_fields__)
_TOKENS = tuple(kind for kind in _KINDS if kind != "web_searches")
