"""Ways in which a gateway or a platform can fall short of the documented API."""

import random
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto

from warmcron.simulator.prompt import FIVE_MINUTES, ONE_HOUR, Prompt
from warmcron.simulator.rejection import invalid


class Flaw(StrEnum):
    REFUSES_MARKERS = auto()
    IGNORES_MARKERS = auto()
    REFUSES_THE_HOUR = auto()
    IGNORES_THE_HOUR = auto()  # it writes, reports and bills five minutes
    HOUR_IS_SHORT = auto()  # it reports and bills an hour, and keeps the entry for five minutes
    REFUSES_PINGS = auto()
    PINGS_MISS = auto()  # they reach a cache of their own
    PINGS_DO_NOT_RENEW = auto()
    UNDERCOUNTS = auto()  # count_tokens gives half
    DROPS_TOOLS = auto()  # the script is shown none


@dataclass
class Flaws:
    """The endpoint's flaws. A test can change them at any time."""

    present: set[Flaw] = field(default_factory=set)
    hit_rate: float = 1  # the chance that a live request can read the cache at all
    chance: random.Random = field(default_factory=lambda: random.Random(0))

    def __contains__(self, flaw: Flaw) -> bool:
        return flaw in self.present

    def misses(self) -> bool:
        return self.chance.random() >= self.hit_rate

    def as_received(self, prompt: Prompt, *, is_ping: bool) -> Prompt:
        """The prompt with the markers that reach the cache. Raises Rejected for what is refused."""
        if not self.present:
            return prompt
        ttls = {block.ttl for block in prompt.blocks if block.ttl}
        if is_ping and Flaw.REFUSES_PINGS in self:
            raise invalid("max_tokens: must be greater than or equal to 1")
        if ttls and Flaw.REFUSES_MARKERS in self:
            raise invalid("cache_control: Extra inputs are not permitted")
        if ONE_HOUR in ttls and Flaw.REFUSES_THE_HOUR in self:
            raise invalid("cache_control.ttl: Extra inputs are not permitted")
        if Flaw.IGNORES_MARKERS in self:
            return replace(prompt, blocks=[replace(each, ttl=None) for each in prompt.blocks])
        if Flaw.IGNORES_THE_HOUR in self:
            blocks = [replace(each, ttl=each.ttl and FIVE_MINUTES) for each in prompt.blocks]
            return replace(prompt, blocks=blocks)
        return prompt
