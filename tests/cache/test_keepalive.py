from datetime import timedelta
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

from warmcron.budget.registry import Tier
from warmcron.cache.keepalive import OpenWait, Stakes, pays_during, pays_until_next_use, pings_to_bridge
from warmcron.store.states import Ttl

FIVE_MINUTES, STEP = timedelta(minutes=5), timedelta(seconds=270)
spans = st.integers(1, 86_400).map(lambda seconds: timedelta(seconds=seconds))
tiers = st.integers(10, 300).map(lambda read: Tier(*map(Decimal, (1, 5, read / 1000, 1.25, 2))))


@st.composite
def stakes(draw):
    tokens = draw(st.integers(500, 500_000))
    return Stakes.of(draw(tiers), tokens, draw(st.integers(0, tokens)))


def paid(stakes, length, deadline, recorded=()):
    """What a wait costs beyond a read."""
    covered, cost = FIVE_MINUTES, 0
    while covered <= length and pays_during(stakes, OpenWait(covered, deadline, recorded)):
        covered, cost = covered + STEP, cost + stakes.ping
    return cost + (stakes.loss if covered <= length else 0)


def hindsight(stakes, length):
    needed = (length - FIVE_MINUTES) // STEP + 1 if length >= FIVE_MINUTES else 0
    return min(needed * stakes.ping, stakes.loss)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(stakes(), spans, spans)
def test_a_wait_with_no_history_costs_at_most_twice_what_hindsight_would_pay(stakes, one, other):
    length, deadline = sorted((one, other))
    assert paid(stakes, length, deadline) <= 2 * hindsight(stakes, length) + 1e-6


@settings(derandomize=True, deadline=None)
@given(stakes(), spans)
def test_a_wait_that_is_always_the_same_comes_to_cost_what_hindsight_would_pay(stakes, length):
    cost = paid(stakes, length, timedelta(days=1), [length] * 8)
    assert cost <= hindsight(stakes, length) + stakes.ping + 1e-6


@settings(derandomize=True, deadline=None)
@given(stakes(), spans, st.sampled_from(Ttl))
def test_a_gap_is_bridged_only_for_a_fifth_less_than_a_write(stakes, gap, ttl):
    pings = pings_to_bridge(gap, ttl)
    assert pings * (ttl.lifetime - timedelta(seconds=30)) > gap
    assert pays_until_next_use(stakes, gap, ttl) == (pings * stakes.ping + stakes.read <= 0.8 * stakes.write)


def test_a_wait_that_is_known_to_be_too_long_gets_no_ping():
    stakes, hours = Stakes(ping=1, read=1, write=25), timedelta(hours=5)
    assert pays_during(stakes, OpenWait(FIVE_MINUTES, hours))
    assert not pays_during(stakes, OpenWait(FIVE_MINUTES, hours, exact=True))


@settings(derandomize=True, deadline=None)
@given(stakes(), spans)
def test_one_wait_that_was_too_long_is_enough_to_stop_pinging_its_like(stakes, length):
    if hindsight(stakes, length) == stakes.loss:
        assert paid(stakes, length, timedelta(days=1), [length]) <= stakes.loss
