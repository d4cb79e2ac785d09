from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warmcron.budget.pricing import Exposure, Unpriced, price, worst_case
from warmcron.budget.registry import registry_with
from warmcron.budget.usage import Tokens, Usage
from warmcron.config.settings import ModelOverlay

REGISTRY = registry_with({})
FOUR_PRICES = {
    "input_per_mtok": 1,
    "output_per_mtok": 2,
    "cache_read_per_mtok": 0.1,
    "cache_write_per_mtok": 1,
}


@pytest.mark.parametrize(
    ("model", "usage", "usd"),
    [
        ("claude-opus-5", Usage((Tokens(cache_write_5m=600_000, cache_write_1h=400_000),)), "7.75"),
        ("claude-sonnet-5-5", Usage((Tokens(1000, 100, 10_000),)), "0.004"),
        ("claude-sonnet-5-5", Usage((Tokens(1000, 100, 10_000),), us_geo=True, web_searches=2), "0.0244"),
        ("claude-opus-5-5", Usage((Tokens(1000, 100),), us_geo=True, fast=True), "0.0132"),
        ("claude-haiku-5-5", Usage((Tokens(1, 1000, 99_999),)), "0.00150009"),
        ("claude-haiku-5-5", Usage((Tokens(2, 1000, 99_999),)), "0.00750095"),
        ("claude-haiku-5-5", Usage((Tokens(120_000), Tokens(10_000))), "0.061"),
        ("claude-sonnet-5", Usage((Tokens(1000), Tokens(1000, model="claude-opus-4-8"))), "0.007"),
    ],
)
def test_usage_is_priced_exactly(model, usage, usd):
    assert price(REGISTRY, model, usage) == Decimal(usd)


def test_what_has_no_price_is_refused():
    registry = registry_with({"mine": ModelOverlay(**FOUR_PRICES), "half": ModelOverlay(input_per_mtok=1)})
    assert "half" not in registry.models
    with pytest.raises(Unpriced, match="cache_write_1h_per_mtok"):
        price(registry, "mine", Usage((Tokens(cache_write_1h=1),)))
    with pytest.raises(Unpriced, match="other"):
        price(registry, "mine", Usage((Tokens(1, model="other"),)))


def test_an_overlay_changes_what_it_names_and_the_version():
    changed = registry_with({"claude-sonnet-5-5": ModelOverlay(output_per_mtok=20)})
    assert price(changed, "claude-sonnet-5-5", Usage((Tokens(1_000_000, 1_000_000),))) == 22
    assert changed.version != REGISTRY.version == registry_with({}).version


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    name=st.sampled_from(sorted(REGISTRY.models)),
    counts=st.tuples(*[st.integers(0, 80_000)] * 5),
    slack=st.integers(0, 50_000),
    us_geo=st.booleans(),
)
def test_no_usage_costs_more_than_its_worst_case(name, counts, slack, us_geo):
    tokens = Tokens(*counts)
    exposure = Exposure(tokens.prompt + slack, tokens.cache_write_1h + slack)
    worst = worst_case(REGISTRY, REGISTRY.models[name], exposure, tokens.output)
    assert price(REGISTRY, name, Usage((tokens,), us_geo=us_geo)) <= worst
