from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import accumulate

from hypothesis import given, settings
from hypothesis import strategies as st

from warmcron.budget.tiers import Tier
from warmcron.cache.ttl_choice import HORIZON, Stretch, choose
from warmcron.store.states import Ttl

START = datetime(2027, 1, 4, tzinfo=UTC)
TIER = Tier(*map(Decimal, ("1", "5", "0.05", "1.25", "2")))


def moments(minutes):
    return list(accumulate((timedelta(minutes=gap) for gap in minutes), initial=START))


uses = st.lists(st.sampled_from([1, 4, 15, 70, 400, 1440]), max_size=HORIZON).map(moments)
stretches = st.builds(Stretch, st.just("a"), st.integers(1, 50_000), st.sampled_from(Ttl), uses, uses)


@settings(derandomize=True, deadline=None)
@given(stretches)
def test_the_same_evidence_never_switches_a_prefix_back(stretch):
    (first,) = choose(stretch, TIER)
    (second,) = choose(replace(stretch, ttl=first.ttl), TIER)
    assert second.ttl is first.ttl


@settings(derandomize=True, deadline=None)
@given(stretches, stretches)
def test_an_hour_never_follows_five_minutes(trunk, branch):
    ttls = [choice.ttl for choice in choose(replace(trunk, branches=[branch]), TIER)]
    assert ttls != [Ttl.FIVE_MINUTES, Ttl.ONE_HOUR]


def test_a_record_outweighs_the_timetable_only_once_it_is_long():
    def after(days):
        stretch = Stretch("a", 10_000, Ttl.ONE_HOUR, moments([1440] * days), moments([15] * HORIZON))
        return next(choose(stretch, TIER)).ttl

    assert [after(1), after(3), after(4)] == [Ttl.ONE_HOUR, Ttl.ONE_HOUR, Ttl.FIVE_MINUTES]
