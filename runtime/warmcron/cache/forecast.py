"""What the planner is expected to do with a prefix, and what a run will cost, from the timetable alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from warmcron.budget.registry import Model
from warmcron.cache import ttl_choice
from warmcron.cache.keepalive import PingPrices, pays_until_next_use, pings_to_bridge
from warmcron.store.states import Ttl

# What is assumed of a schedule that has no recorded runs.
ASSUMED_CALLS = 4
ASSUMED_OUTPUT_TOKENS = 500  # in each call
ASSUMED_RESULT_TOKENS = 1500  # of tool results between two calls
_MILLION = 1e6


@dataclass(frozen=True)
class StretchForecast:
    """The forecast for one stretch of a prefix between uses. Shares and prices are means over the gaps."""

    ttl: Ttl
    warm_share: float  # of uses that read it
    pings: float  # in a gap
    use_rate: float  # dollars for a million of its tokens at a use,
    ping_rate: float  # and in the gap before that use


def keeping(
    uses: Sequence[datetime], model: Model, tokens: int, *, auto: bool, longest: Ttl
) -> StretchForecast:
    """Forecast a stretch's TTL, hit rate and pings from the times of its uses.

    `longest` is the TTL of the stretch before it, which this one cannot outlast.
    """
    tier = model.tier(tokens)
    longest = longest if model.prices_one_hour else Ttl.FIVE_MINUTES
    prices = PingPrices.of_prefix(tier, tokens, tokens)
    ping_rate = prices.ping / tokens
    ping = ping_rate if model.pings else ttl_choice.NO_PINGS
    stretch = ttl_choice.Stretch("", 1, Ttl.ONE_HOUR, uses, uses, pinned=not auto, ping=ping)
    ttl = next(ttl_choice.choose(stretch, tier, longest)).ttl
    gaps = [later - earlier for earlier, later in pairwise(uses)]
    bridged = [need for gap in gaps if (need := _pings(gap, ttl, prices, auto and model.pings)) is not None]
    warm, pings = (len(bridged) / len(gaps), sum(bridged) / len(gaps)) if gaps else (0.0, 0.0)
    use_rate = warm * float(tier.read) + (1 - warm) * float(tier.write(ttl))
    return StretchForecast(ttl, warm, pings, use_rate, pings * ping_rate)


def _pings(gap: timedelta, ttl: Ttl, prices: PingPrices, may_ping: bool) -> int | None:
    """The number of pings that bridge a gap, or None if the entry is left to expire."""
    needed = pings_to_bridge(gap - ttl.lifetime, ttl)
    pays = may_ping and pays_until_next_use(prices, gap - ttl.lifetime, ttl)
    return needed if needed == 0 or pays else None


def prefix_usd(stretches: Sequence[tuple[int, StretchForecast]]) -> tuple[float, float]:
    """The cost of a prefix to a run's first call, and the cost of the pings before that call.

    Each stretch comes with its number of tokens.
    """
    first_call = sum(tokens * each.use_rate for tokens, each in stretches)
    return first_call / _MILLION, sum(tokens * each.ping_rate for tokens, each in stretches) / _MILLION


def run_usd(model: Model, calls: int, opening_tokens: int, prefix_tokens: int, *, cached: bool) -> float:
    """The cost of an assumed run, less the first call's `prefix_tokens`, which `prefix_usd` prices."""
    usd, prompt, known = 0.0, opening_tokens, prefix_tokens
    for call in range(calls):
        tier = model.tier(prompt)
        caches = cached and prompt >= model.min_cacheable_tokens
        usd += (prompt - known) * float(tier.write_5m if caches else tier.input)
        usd += (known if call else 0) * float(tier.read) + ASSUMED_OUTPUT_TOKENS * float(tier.output)
        known = prompt if caches else 0
        prompt += ASSUMED_OUTPUT_TOKENS + ASSUMED_RESULT_TOKENS
    return usd / _MILLION
