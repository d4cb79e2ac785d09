"""Chooses each prefix's TTL by replaying its uses under both."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import accumulate, cycle, islice, pairwise
from math import inf
from operator import add

from warmcron.budget.tiers import Tier
from warmcron.cache.keepalive import PingPrices, pays_until_next_use, pings_to_bridge
from warmcron.store.states import Ttl

NO_PINGS = inf  # the price of a ping that would not be sent
HORIZON = 24  # uses that a replay looks at, in either direction
_SWITCH_RATIO = 0.9  # a switch must save a tenth, so that a prefix does not flap
_DECISIVE_USES = 5  # recorded uses that outweigh a timetable which disagrees with them
_ONE_BURST = timedelta(seconds=30)  # sessions that start this close together count as one use


def bursts(moments: Iterable[datetime]) -> Iterator[datetime]:
    """Sorted moments, with each cluster reduced to its first."""
    last = None
    for moment in moments:
        if last is None or moment - last >= _ONE_BURST:
            yield (last := moment)


def replay(uses: Sequence[datetime], ttl: Ttl, tier: Tier, ping: float | None = None) -> float:
    """The price of a million prefix tokens over these uses, from cold, with the pings that pay.

    `ping` is what one ping costs for a million tokens that it keeps, where that is more than reading them.
    """
    prices, write = PingPrices.of(tier, 1, 1), float(tier.write(ttl))
    prices = replace(prices, ping=ping or prices.ping)
    cost = write if uses else 0.0
    for earlier, later in pairwise(uses):
        gap = later - earlier - ttl.lifetime
        if pings := pings_to_bridge(gap, ttl):
            cost += pings * prices.ping + prices.read if pays_until_next_use(prices, gap, ttl) else write
        else:
            cost += prices.read
    return cost


@dataclass(frozen=True)
class Stretch:
    """The tokens between one breakpoint and the one before it, and the stretches that continue it."""

    hash: str
    tokens: int
    ttl: Ttl
    recorded: Sequence[datetime]
    timetable: Sequence[datetime]
    pinned: bool = False  # a schedule on the fixed policy sends it with one hour regardless
    branches: Sequence[Stretch] = ()
    ping: float | None = None  # as in `replay`


@dataclass(frozen=True)
class Choice:
    """A prefix's chosen TTL, and what each TTL would cost by its record and by its timetable."""

    hash: str
    ttl: Ttl
    recorded_usd: dict[Ttl, float]
    timetable_usd: dict[Ttl, float]


def choose(stretch: Stretch, tier: Tier, longest: Ttl = Ttl.ONE_HOUR) -> Iterator[Choice]:
    """Choose a TTL for each stretch of the tree. None is longer than the one before, as the API requires."""
    recorded = {ttl: _cost(stretch, ttl, tier, by_record=True) for ttl in Ttl}
    timetable = {ttl: _cost(stretch, ttl, tier, by_record=False) for ttl in Ttl}
    now = stretch.ttl
    other = Ttl.FIVE_MINUTES if now is Ttl.ONE_HOUR else Ttl.ONE_HOUR
    record_says_switch = recorded[other] < _SWITCH_RATIO * recorded[now]
    timetable_says_switch = timetable[other] < _SWITCH_RATIO * timetable[now] or not stretch.timetable
    switch = record_says_switch and (timetable_says_switch or len(stretch.recorded) >= _DECISIVE_USES)
    ttl = other if switch else now
    if stretch.pinned or longest is Ttl.FIVE_MINUTES:
        ttl = longest
    yield Choice(stretch.hash, ttl, recorded, timetable)
    for branch in stretch.branches:
        yield from choose(branch, tier, ttl)


def _cost(stretch: Stretch, ttl: Ttl, tier: Tier, *, by_record: bool) -> float:
    uses = _extended(stretch.recorded) if by_record else stretch.timetable
    allowed = list(Ttl) if ttl is Ttl.ONE_HOUR else [ttl]
    below = sum(
        min(_cost(branch, each, tier, by_record=by_record) for each in allowed) for branch in stretch.branches
    )
    return stretch.tokens * replay(uses, ttl, tier, stretch.ping) / 1e6 + below


def _extended(uses: Sequence[datetime]) -> list[datetime]:
    """Extend recorded uses to the horizon by repeating their gaps.

    In a short record, the first write would outweigh the gaps.
    """
    gaps = (later - earlier for earlier, later in pairwise(uses))
    return (
        list(islice(accumulate(cycle(gaps), add, initial=uses[0]), max(HORIZON, len(uses)))) if uses else []
    )
