from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warmcron.budget.registry import built_in_models
from warmcron.cache.batching import Rates, Route, Start, Work, choose
from warmcron.cache.last_call import likely_last
from warmcron.store.records import BatchStats
from warmcron.store.states import Ttl

NOW = datetime(2027, 1, 4, tzinfo=UTC)
TIER = built_in_models()["claude-sonnet-5-5"].tiers[0]
RATES = Rates.of(TIER, 0.5, cached=True)
WORK = Work(Start(15_000, RATES.write), 15_300, 2000, 600, calls=[25], pauses=[5], ttls=list(Ttl))
TAKEN = {"explorer": "another", "explorer_until": NOW + timedelta(hours=1)}


def measured(latency=120, reads=100, misses=0, **more):
    facts = {"latencies": (latency,), "timed_at": NOW, "reads": reads, "misses": misses}
    return BatchStats(id="model", **facts | more)


def chosen(stats, work=WORK, hours=12):
    return choose(work, RATES, stats, NOW, NOW + timedelta(hours=hours), "ours")


@pytest.mark.parametrize(
    ("stats", "route", "ttl"),
    [
        (BatchStats(id="model"), Route.LEARNING, Ttl.FIVE_MINUTES),
        (BatchStats(id="model", credit_usd=Decimal(-1)), Route.ALLOWANCE_SPENT, None),
        (measured(), Route.CHEAPER, Ttl.FIVE_MINUTES),
        (measured(latency=600), Route.CHEAPER, Ttl.ONE_HOUR),
        (measured(misses=50), Route.DEARER, None),
        (measured(latency=2 * 3600), Route.TOO_SLOW, None),
        (measured(latency=24 * 3600), Route.NO_TIME, None),
        (measured(latency=24 * 3600, timed_at=NOW - timedelta(days=3)), Route.LEARNING, Ttl.FIVE_MINUTES),
    ],
)
def test_the_route_and_the_ttl_follow_what_is_measured(stats, route, ttl):
    choice = chosen(stats)
    assert (choice.route, choice.ttls and choice.ttls.history) == (route, ttl)


def test_only_an_experiment_waits_its_turn():
    assert chosen(BatchStats(id="model", **TAKEN)).route is Route.UNPROVEN
    assert chosen(BatchStats(id="model"), replace(WORK, is_first=False)).route is Route.UNPROVEN
    assert chosen(measured(**TAKEN)).route is Route.CHEAPER


def test_an_experiment_goes_on_although_its_first_call_has_used_the_credit():
    stats = BatchStats(id="model", credit_usd=Decimal(-1), **TAKEN | {"explorer": "ours"})
    assert chosen(stats).route is Route.LEARNING


def test_a_single_cold_call_is_batched_whatever_the_hit_rate_and_the_credit():
    stats = measured(misses=100, credit_usd=Decimal(-1))
    assert chosen(stats, replace(WORK, calls=[1])).route is Route.CHEAPER


def test_a_run_stays_where_its_history_is_cached_when_the_two_ways_are_close():
    late = replace(WORK, prompt=100_000, calls=[5])
    live = replace(late, start=Start(98_000, RATES.read))
    in_batches = replace(late, start=Start(98_000, RATES.write, Ttl.FIVE_MINUTES, 1), in_batches=True)
    assert chosen(measured(misses=10), live).ttls is None
    assert chosen(measured(misses=10), in_batches).ttls


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(1, 60), st.integers(0, 9000), st.integers(0, 100), st.integers(1, 120))
def test_the_prices_are_those_of_the_calls_one_by_one(calls, growth, misses, fit):
    work = replace(WORK, calls=[calls], growth=growth, pauses=[0], ttls=[Ttl.FIVE_MINUTES])
    choice = chosen(measured(misses=misses, **TAKEN), work, hours=(fit + 0.5) / 30)
    miss_rate = (misses + 1) / 102

    def cost(batched):
        total = 0
        for call in range(calls):
            prompt = work.prompt + call * growth
            hits = 0 if call in (0, batched) else 1 - miss_rate if call < batched else 1
            read = hits * (prompt - growth)
            usd = read * RATES.read + (prompt - read) * RATES.write + work.output * RATES.output
            total += usd / 2 if call < batched else usd
        return total

    assert (choice.live_usd, choice.batch_usd) == pytest.approx((cost(0), cost(fit)))
    assert choice.ttls is None or choice.batch_usd < choice.live_usd


@pytest.mark.parametrize(
    ("lengths", "last"),
    [([], ()), ([2] * 3, ()), ([2] * 4, (2,)), ([2] * 20 + [9] * 4, (2, 9)), ([2, 3, 4, 5, 6] * 2, ())],
)
def test_a_call_is_taken_for_the_last_only_where_the_record_makes_that_pay(lengths, last):
    assert likely_last(lengths, TIER) == last


def test_no_call_is_left_unmarked_where_a_write_costs_no_more_than_input():
    assert likely_last([2] * 24, replace(TIER, write_5m=TIER.input)) == ()
