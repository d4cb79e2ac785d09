"""Decides whether a ping is cheaper than letting a cache entry expire."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from math import ceil

from warmcron.budget.tiers import Tier
from warmcron.store.states import Ttl

AFTER_PREFIX_TOKENS = 330  # the provider's own words on tool use, which no marker on the prefix reaches
_MARGIN = timedelta(seconds=30)  # before expiry: time for a ping to arrive, and for one more if it fails
_TRANSIT = timedelta(seconds=5)  # an entry with less to live is treated as gone
_WORTHWHILE = 0.8  # between occurrences, pings must save a fifth, since plans change and daemons stop
_DOUBT = 1 / 3  # each recorded wait that speaks against pinging leaves this share of the allowance


def ping_time(warm_until: datetime) -> datetime:
    return warm_until - _MARGIN


def is_warm(warm_until: datetime | None, moment: datetime) -> bool:
    """Whether a request sent at `moment` arrives before an entry expires."""
    return warm_until is not None and moment + _TRANSIT < warm_until


def pings_to_bridge(gap: timedelta, ttl: Ttl) -> int:
    """How many pings keep an entry readable for `gap` past its present expiry."""
    return max(ceil((gap + _TRANSIT) / (ttl.lifetime - _MARGIN)), 0)


@dataclass(frozen=True)
class PingPrices:
    """The price of a ping, and of reading or rewriting the tokens that it keeps, in any one unit."""

    ping: float  # a ping reads everything up to the entry
    read: float  # what is at risk, read from the cache,
    write: float  # and written again

    @classmethod
    def of(cls, tier: Tier, tokens: int, at_risk: int, one_hour: int = 0) -> PingPrices:
        """Price a ping that reads `tokens` to keep `at_risk` of them.

        Of the tokens at risk, `one_hour` would be written again for an hour.
        """
        write = one_hour * tier.write(Ttl.ONE_HOUR) + (at_risk - one_hour) * tier.write_5m
        return cls(tokens * float(tier.read), at_risk * float(tier.read), float(write))

    @classmethod
    def of_prefix(cls, tier: Tier, tokens: int, at_risk: int) -> PingPrices:
        """Price a ping on a prefix alone, which needs a message after it that is paid for in full."""
        prices = cls.of(tier, tokens, at_risk)
        return replace(prices, ping=prices.ping + AFTER_PREFIX_TOKENS * float(tier.input))

    @property
    def loss(self) -> float:
        """The extra cost of letting the entry expire."""
        return self.write - self.read


def pays_until_next_use(prices: PingPrices, gap: timedelta, ttl: Ttl) -> bool:
    """Whether to bridge a gap of known length, counted from the entry's expiry."""
    return pings_to_bridge(gap, ttl) * prices.ping + prices.read <= _WORTHWHILE * prices.write


@dataclass(frozen=True)
class OpenWait:
    """A wait that is under way. Its lengths count from the start of the model call before it."""

    covered: timedelta  # until the entry expires
    at_most: timedelta  # until the wait's deadline
    recorded: Sequence[timedelta] = ()  # earlier waits of its kind
    exact: bool = False  # it will last until its deadline


def pays_during(prices: PingPrices, wait: OpenWait) -> bool:
    """Whether to send one more ping in a wait whose length is not known."""

    def pings_until(length: timedelta) -> int:
        return pings_to_bridge(min(length, wait.at_most) - wait.covered, Ttl.FIVE_MINUTES)

    to_deadline = pings_until(wait.at_most)
    if to_deadline == 0:
        return False
    if to_deadline * prices.ping < prices.loss:
        return True
    if wait.exact:
        return False
    needs = [need for need in map(pings_until, wait.recorded) if need > 0]
    if any(_mean_cost(prices, needs, give_up_after) < prices.loss for give_up_after in set(needs)):
        return True
    # A wait's length is recorded whether or not it is pinged, so pings here would not even buy knowledge.
    if needs and not _pays_from_the_start(prices, min(wait.recorded)):
        return False
    # With nothing to go by, stop once the pings have cost as much as the miss. That is never worse than
    # twice what hindsight would pay.
    sent = round((wait.covered - Ttl.FIVE_MINUTES.lifetime) / (Ttl.FIVE_MINUTES.lifetime - _MARGIN))
    return (sent + 1) * prices.ping <= prices.loss * _DOUBT ** len(needs)


def _pays_from_the_start(prices: PingPrices, length: timedelta) -> bool:
    return pings_to_bridge(length - Ttl.FIVE_MINUTES.lifetime, Ttl.FIVE_MINUTES) * prices.ping < prices.loss


def _mean_cost(prices: PingPrices, needs: Sequence[int], give_up_after: int) -> float:
    """The mean cost of waits that need so many pings each, if pinging stops after `give_up_after`."""
    lost = give_up_after * prices.ping + prices.loss
    return sum(need * prices.ping if need <= give_up_after else lost for need in needs) / len(needs)
