from datetime import UTC, datetime, timedelta
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st

from warmcron.budget.registry import built_in_models
from warmcron.budget.usage import Tokens
from warmcron.cache.counterfactual import Baseline, Sent, reprice

SONNET = built_in_models()["claude-sonnet-5-5"]
START = datetime(2027, 1, 1, tzinfo=UTC)


def uncached(minutes, prompt, history, prefix=10_000):
    cost = prompt * SONNET.tiers[0].input / 1_000_000
    at = START + timedelta(minutes=minutes)
    return Sent(at, SONNET, Tokens(input=prompt), cost, [("prefix", prefix)], history, scheduled=True)


def millionths(calls, baseline):
    return [each * 1_000_000 for each in reprice(calls, baseline)]


def test_a_ten_minute_gap_costs_each_policy_what_it_lets_expire():
    calls = [uncached(0, 11_000, "run"), uncached(10, 12_000, "run")]
    assert millionths(calls, Baseline.ALL_5M) == [27_500, 30_000]
    assert millionths(calls, Baseline.ALL_1H) == [44_000, 1100 + 4000]
    assert millionths(calls, Baseline.FIXED) == [40_000 + 2500, 1000 + 5000]
    assert millionths(calls, Baseline.OFF) == [22_000, 24_000]


def test_a_prompt_under_the_minimum_costs_the_same_under_every_policy():
    calls = [uncached(0, 300, "run", prefix=200), uncached(1, 400, "run", prefix=200)]
    assert all(millionths(calls, baseline) == [600, 800] for baseline in Baseline)


@settings(derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(1, 50_000), st.integers(0, 3)), max_size=20))
def test_every_price_lies_between_reading_it_all_and_writing_it_all(rows):
    calls = [uncached(*row) for row in sorted(rows)]
    for baseline in Baseline:
        for call, price in zip(calls, reprice(calls, baseline), strict=True):
            assert call.cost * Decimal("0.05") <= price <= call.cost * 2
