"""What one attempt consumed, in the provider's own counts."""

from dataclasses import dataclass

_MOST_TOKENS = 2**31  # more is no real count, and its price could overflow the ledger


def is_count(value: object) -> bool:
    """Whether a figure from a provider can be a real count."""
    return isinstance(value, int) and 0 <= value < _MOST_TOKENS


@dataclass(frozen=True, slots=True)
class Tokens:
    """The token counts of one pass through one model."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write_5m: int = 0
    cache_write_1h: int = 0
    model: str | None = None  # set where the pass ran on another model than the request's

    @property
    def cache_write(self) -> int:
        return self.cache_write_5m + self.cache_write_1h

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write


@dataclass(frozen=True, slots=True)
class Usage:
    """Everything that one attempt is billed for."""

    passes: tuple[Tokens, ...] = ()
    web_searches: int = 0
    us_geo: bool = False
    fast: bool = False
    batched: bool = False

    @property
    def total(self) -> Tokens:
        if len(self.passes) == 1:
            return self.passes[0]
        return Tokens(
            input=sum(each.input for each in self.passes),
            output=sum(each.output for each in self.passes),
            cache_read=sum(each.cache_read for each in self.passes),
            cache_write_5m=sum(each.cache_write_5m for each in self.passes),
            cache_write_1h=sum(each.cache_write_1h for each in self.passes),
        )
