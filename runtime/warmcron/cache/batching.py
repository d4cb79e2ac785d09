"""Decides whether a run's next call goes in a batch, and with what TTL, by pricing the rest of the run."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import product
from math import sqrt
from statistics import fmean, median_high

from warmcron.budget.tiers import Tier
from warmcron.store.records import BatchStats, BatchTtls
from warmcron.store.states import Ttl

_ASSUMED_LATENCY = (120.0,)  # seconds, until a batch has been timed
_STALE = timedelta(days=2)  # batches that were slow this long ago are worth trying again
_WORTH_STARTING = 0.9  # batches must save a tenth before a run takes to them, so that it does not flap
_EXPIRY_MARGIN = 10  # seconds; when in its life a batch reads the cache is not known


class Route(StrEnum):
    """How a call is sent, and why. The first two are in a batch, and the rest are live."""

    CHEAPER = "cheaper"
    LEARNING = "learning"

    DEARER = "dearer"
    TOO_SLOW = "too_slow"
    NO_TIME = "no_time"
    UNPROVEN = "unproven"
    ALLOWANCE_SPENT = "allowance_spent"
    CAP_CROWDED = "cap_crowded"
    BY_HAND = "by_hand"
    NOT_OFFERED = "not_offered"
    BATCH_LATE = "batch_late"
    BATCH_FAILED = "batch_failed"


BATCHED = (Route.CHEAPER, Route.LEARNING)


@dataclass(frozen=True)
class Choice:
    """A route, with the expected dollars for the rest of the run where those were weighed."""

    route: Route
    ttls: BatchTtls | None = None  # None for a live call
    live_usd: float | None = None
    batch_usd: float | None = None


@dataclass(frozen=True)
class Rates:
    """Live prices in dollars a token, for the TTLs that a batch's history may have."""

    read: float
    writes: dict[Ttl, float]
    output: float
    batch_multiplier: float

    @classmethod
    def of(cls, tier: Tier, batch_multiplier: float, *, cached: bool) -> Rates:
        read = float(tier.read if cached else tier.input)
        writes = {ttl: float(tier.write(ttl) if cached else tier.input) / 1e6 for ttl in Ttl}
        return cls(read / 1e6, writes, float(tier.output) / 1e6, batch_multiplier)

    @property
    def write(self) -> float:
        return self.writes[Ttl.FIVE_MINUTES]


@dataclass(frozen=True)
class Start:
    """The tokens that the next call could read from a cache: the history, or on a first call the prefix."""

    tokens: int
    live_rate: float  # what each would cost a live call
    batch_ttl: Ttl | None = None  # of their entry in the batches' cache, if they have one,
    batch_warm: float = 0  # and the chance that it has not expired
    prefix_ttl: Ttl = Ttl.FIVE_MINUTES  # the least that the prefix is to be written for


@dataclass(frozen=True)
class Work:
    """What is left of a run."""

    start: Start
    prompt: int  # tokens of the next call
    growth: float  # tokens that each later call adds
    output: float  # tokens of each reply
    calls: Sequence[int]  # equally likely numbers of calls, the next included
    pauses: Sequence[float]  # equally likely seconds from a reply to the next call
    ttls: Sequence[Ttl]  # that its history may ask for
    is_first: bool = True  # no call has been answered
    in_batches: bool = False  # its last call was batched


def choose(
    work: Work, rates: Rates, stats: BatchStats, now: datetime, go_live_at: datetime, session_id: str
) -> Choice:
    """Weigh batches until `go_live_at`, and live calls after that, against live calls from now on.

    Batches that pay at a cautious hit rate are taken. Those that pay only at a hopeful one are an
    experiment, which one session at a time may make while the model has credit.
    """
    seconds = (go_live_at - now).total_seconds()
    live = fmean(_live_usd(work, rates, 0, calls) for calls in work.calls)
    to_beat = live if work.in_batches else live * _WORTH_STARTING
    has_credit = _has_credit(work, rates, stats)

    def best(route: Route, miss_rate: float, latencies: Sequence[float]) -> Choice:
        usd, ttl = min(
            ((_batch_usd(work, rates, ttl, miss_rate, latencies, seconds), ttl) for ttl in work.ttls),
            key=lambda each: each[0],
        )
        prefix = max(ttl, work.start.prefix_ttl, key=lambda each: each.lifetime)
        return Choice(route, BatchTtls(prefix, ttl), live, usd)

    def pays(choice: Choice) -> bool:
        return choice.batch_usd is not None and choice.batch_usd < to_beat

    latencies = latencies_of(stats)
    cautious = best(Route.CHEAPER, (stats.misses + 1) / (stats.reads + 2), latencies)
    if pays(cautious) and (has_credit or work.in_batches or pays(best(Route.CHEAPER, 1, latencies))):
        return cautious
    hope = max(stats.misses - sqrt(stats.misses), 0) / (stats.reads + 1)
    hopeful = best(Route.LEARNING, hope, _ASSUMED_LATENCY if is_stale(stats, now) else latencies)
    if pays(hopeful):
        if _may_explore(work, stats, now, session_id, has_credit):
            return hopeful
        route = Route.UNPROVEN if has_credit else Route.ALLOWANCE_SPENT
    elif not _batches_that_fit(work, latencies, seconds):
        route = Route.NO_TIME
    else:
        route = Route.TOO_SLOW if pays(best(Route.CHEAPER, hope, _ASSUMED_LATENCY)) else Route.DEARER
    return Choice(route, None, live, cautious.batch_usd)


def _has_credit(work: Work, rates: Rates, stats: BatchStats) -> bool:
    """Whether batches have paid their way. Until one misses, they may owe the price of a cold write."""
    overdraft = work.prompt * rates.write if work.is_first and not round(stats.misses) else 0
    return float(stats.credit_usd) + overdraft >= 0


def _may_explore(work: Work, stats: BatchStats, now: datetime, session_id: str, has_credit: bool) -> bool:
    if stats.explorer_until and now < stats.explorer_until < now + _STALE:  # later only by a wrong clock
        # Its first call has cost more than a warm one would, which only going on can earn back.
        return stats.explorer == session_id
    # An experiment that began late in a run would stake a large context.
    return has_credit and (work.is_first or work.in_batches)


def latencies_of(stats: BatchStats) -> Sequence[float]:
    return stats.latencies or _ASSUMED_LATENCY


def is_stale(stats: BatchStats, now: datetime) -> bool:
    """Whether no batch has been timed for long enough that the provider may have changed."""
    return stats.timed_at is None or abs(now - stats.timed_at) > _STALE


def outlasts(ttl: Ttl, gap_seconds: float) -> bool:
    """Whether an entry is still there for a batch that ends this long after the one that used it."""
    return gap_seconds + _EXPIRY_MARGIN < ttl.lifetime.total_seconds()


def warm_share(ttl: Ttl, latencies: Sequence[float], pauses: Sequence[float]) -> float:
    """The chance that an entry lasts from one batch to the next."""
    return fmean(outlasts(ttl, latency + pause) for latency, pause in product(latencies, pauses))


def live_price(rates: Rates, start: Start, prompt: int, output: float) -> float:
    """What one call would cost live."""
    known = min(start.tokens, prompt)
    return known * start.live_rate + (prompt - known) * rates.write + output * rates.output


def _batches_that_fit(work: Work, latencies: Sequence[float], seconds: float) -> int:
    usual = median_high(latencies)
    return int((seconds - usual) // max(usual + fmean(work.pauses), 1)) + 1 if seconds >= usual else 0


def _batch_usd(
    work: Work, rates: Rates, ttl: Ttl, miss_rate: float, latencies: Sequence[float], seconds: float
) -> float:
    """The mean cost of batching as many calls as fit in the time, and of going live for the rest."""
    start, write = work.start, rates.writes[ttl]
    # A one-hour marker cannot read a five-minute entry.
    is_readable = start.batch_ttl is not None and start.batch_ttl.lifetime >= ttl.lifetime
    hits = start.batch_warm * is_readable * (1 - miss_rate)
    known = min(start.tokens, work.prompt)
    rewrite = max(write, rates.writes[start.prefix_ttl])
    first = known * (hits * rates.read + (1 - hits) * rewrite) + (work.prompt - known) * write
    hits = warm_share(ttl, latencies, work.pauses) * (1 - miss_rate)
    reread, fit = hits * rates.read + (1 - hits) * write, _batches_that_fit(work, latencies, seconds)

    def cost(calls: int) -> float:
        batched = min(calls, fit)
        usd = first + _later_prompts(work, 1, batched, reread, write) + batched * work.output * rates.output
        return (usd * rates.batch_multiplier if batched else 0) + _live_usd(work, rates, batched, calls)

    return fmean(map(cost, work.calls))


def _live_usd(work: Work, rates: Rates, first: int, calls: int) -> float:
    """The cost of the calls from number `first` on, live. After a batch, the context is written again."""
    if first >= calls:
        return 0
    start = Start(0, 0) if first else work.start
    usd = live_price(rates, start, round(work.prompt + first * work.growth), work.output)
    usd += _later_prompts(work, first + 1, calls, rates.read, rates.write)
    return usd + (calls - first - 1) * work.output * rates.output


def _later_prompts(work: Work, first: int, calls: int, reread: float, write: float) -> float:
    """The cost of the prompts from number `first` on, each of which extends the one before."""
    count = max(calls - first, 0)
    mean_before = work.prompt + ((first + calls - 1) / 2 - 1) * work.growth
    return count * (mean_before * reread + work.growth * write)
