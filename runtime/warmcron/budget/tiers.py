"""A model's prices by the size of the prompt. Views import this without loading the config's models."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal

from warmcron.store.states import Ttl

_PRICES = ("input", "output", "read", "write_5m", "write_1h")


@dataclass(frozen=True)
class Tier:
    """Prices in dollars per million tokens, for prompts of at most `up_to` tokens."""

    input: Decimal
    output: Decimal
    read: Decimal
    write_5m: Decimal
    write_1h: Decimal | None = None
    up_to: int | None = None

    def write(self, ttl: Ttl) -> Decimal:
        """The price of a cache write with this TTL. A TTL that has no price is sent as the default."""
        return self.write_1h if ttl is Ttl.ONE_HOUR and self.write_1h is not None else self.write_5m

    def times(self, factor: Decimal) -> Tier:
        prices = {name: getattr(self, name) for name in _PRICES}
        return replace(self, **{name: price and price * factor for name, price in prices.items()})


def tier_for(tiers: Iterable[Tier], prompt_tokens: int) -> Tier:
    return next(tier for tier in tiers if tier.up_to is None or prompt_tokens <= tier.up_to)
