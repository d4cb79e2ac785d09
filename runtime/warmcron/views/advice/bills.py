"""What a recorded request paid for each part of its prompt and its reply."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

from warmcron.budget.pricing import MILLION
from warmcron.budget.registry import Model
from warmcron.budget.tiers import Tier
from warmcron.store.records import ZERO, Attempt
from warmcron.store.states import Ttl


@dataclass(frozen=True)
class Bill:
    attempt: Attempt
    model: Model

    @property
    def usd(self) -> Decimal:
        """The price of all its tokens, which leaves out web searches."""
        return self.prompt_usd() + self.output_usd

    @property
    def output_usd(self) -> Decimal:
        return self.at(self.tier.output, self.attempt.output_tokens)

    @cached_property
    def tier(self) -> Tier:
        return self.model.tier(self.attempt.prompt_tokens)

    def prompt_usd(self, start: int = 0, end: int | None = None) -> Decimal:
        """The price of the prompt's tokens from `start` to `end`."""
        return self._listed(start, self.attempt.prompt_tokens if end is None else end) * self._scale / MILLION

    def at(self, rate: Decimal, tokens: int) -> Decimal:
        """The price of tokens at one of the tier's rates."""
        return rate * tokens * self._scale / MILLION

    def _listed(self, start: int, end: int) -> Decimal:
        """A million times the list price. A prompt is read, then written, and its end is neither."""
        attempt, tier = self.attempt, self.tier
        total, position = ZERO, 0
        for tokens, rate in (
            (attempt.cache_read_tokens, tier.read),
            (attempt.cache_write_1h_tokens, tier.write(Ttl.ONE_HOUR)),
            (attempt.cache_write_5m_tokens, tier.write_5m),
            (attempt.input_tokens, tier.input),
        ):
            if tokens and position < end:
                total += rate * max(min(position + tokens, end) - max(position, start), 0)
            position += tokens
        return total

    @cached_property
    def _scale(self) -> Decimal:
        """The charge as a multiple of the list price. More than the regional surcharge is not for tokens."""
        attempt = self.attempt
        listed = self._listed(0, attempt.prompt_tokens) + self.tier.output * attempt.output_tokens
        return min(attempt.cost_usd * MILLION / listed, self.model.us_multiplier) if listed else ZERO
