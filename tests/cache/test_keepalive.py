from datetime import timedelta
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

from warmcron.budget.tiers import Tier
from warmcron.cache.keepalive import OpenWait, PingPrices, pays_during, pays_until_next_use, pings_to_bridge
from warmcron.store.states import Ttl

FIVE_MINUTES, STEP = timedelta(minutes=5), timedelta(seconds=270)
spans = st.integers(1, 86_400).map(lambda seconds: timedelta(seconds=seconds))
tiers = st.integers(10, 300).map(lambda read: Tier(*map(Decimal, (1, 5, read / 1000, 1.25, 2))))


@st.composite
def prices(draw):
    tokens = draw(st.integers(500, 500_000))
    return PingPrices.of(draw(tiers), tokens, draw(st.integers(0, tokens)))


def paid(prices, length, deadline, recorded=()):
    """What a wait costs beyond a read."""
    covered, cost = FIVE_MINUTES, 0
    while covered <= length and pays_during(prices, OpenWait(covered, deadline, recorded)):
        covered, cost = covered + STEP, cost + prices.ping
    return cost + (prices.loss if covered <= length else 0)


def hindsight(prices, length):
    needed = (length - FIVE_MINUTES) // STEP + 1 if length >= FIVE_MINUTES else 0
    return min(needed * prices.ping, prices.loss)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(prices(), spans, spans)
def test_a_wait_with_no_history_costs_at_most_twice_what_hindsight_would_pay(prices, one, other):
    length, deadline = sorted((one, other))
    assert paid(prices, length, deadline) <= 2 * hindsight(prices, length) + 1e-6


@settings(derandomize=True, deadline=None)
@given(prices(), spans)
def test_a_wait_that_is_always_the_same_comes_to_cost_what_hindsight_would_pay(prices, length):
    cost = paid(prices, length, timedelta(days=1), [length] * 8)
    assert cost <= hindsight(prices, length) + prices.ping + 1e-6


@settings(derandomize=True, deadline=None)
@given(prices(), spans, st.sampled_from(Ttl))
def test_a_gap_is_bridged_only_for_a_fifth_less_than_a_write(prices, gap, ttl):
    pings = pings_to_bridge(gap, ttl)
    assert pings * (ttl.lifetime - timedelta(seconds=30)) > gap
    assert pays_until_next_use(prices, gap, ttl) == (pings * prices.ping + prices.read <= 0.8 * prices.write)


def test_a_wait_that_is_known_to_be_too_long_gets_no_ping():
    prices, hours = PingPrices(ping=1, read=1, write=25), timedelta(hours=5)
    assert pays_during(prices, OpenWait(FIVE_MINUTES, hours))
    assert not pays_during(prices, OpenWait(FIVE_MINUTES, hours, exact=True))


@settings(derandomize=True, deadline=None)
@given(prices(), spans)
def test_one_wait_that_was_too_long_is_enough_to_stop_pinging_its_like(prices, length):
    if hindsight(prices, length) == prices.loss:
        assert paid(prices, length, timedelta(days=1), [length]) <= prices.loss
