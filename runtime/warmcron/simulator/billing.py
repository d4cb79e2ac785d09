"""The provider's side of the bill."""

from dataclasses import dataclass
from decimal import Decimal

from warmcron.simulator.tokens import Json


@dataclass(frozen=True)
class Prices:
    """US dollars for a million tokens."""

    input: Decimal
    output: Decimal
    cache_read: Decimal
    cache_write_5m: Decimal
    cache_write_1h: Decimal


@dataclass(frozen=True, slots=True)
class Billed:
    """Token counts."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0

    def __add__(self, other: Billed) -> Billed:
        return Billed(*(getattr(self, kind) + getattr(other, kind) for kind in _KINDS))

    def __sub__(self, other: Billed) -> Billed:
        return Billed(*(getattr(self, kind) - getattr(other, kind) for kind in _KINDS))

    def cost(self, prices: Prices) -> Decimal:
        return sum((getattr(self, kind) * getattr(prices, kind) for kind in _KINDS), Decimal()) / 1_000_000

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
        if iterations := usage.get("iterations"):
            return sum(map(Billed.from_usage, iterations), Billed())
        written = usage.get("cache_creation_input_tokens") or 0
        for_an_hour = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        return Billed(
            input=usage.get("input_tokens") or 0,
            output=usage.get("output_tokens") or 0,
            cache_read=usage.get("cache_read_input_tokens") or 0,
            cache_write_5m=max(written - for_an_hour, 0),
            cache_write_1h=for_an_hour,
        )


_KINDS = tuple(Billed.__dataclass_fields__)
