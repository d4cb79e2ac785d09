from decimal import Decimal
from functools import partial

import pytest

from tests.advice import support
from tests.advice.support import by_hand, follow, monthly_bill
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.simulator.tokens import text_of

advice = partial(support.advice, kind="could_wait")


def declare(world, period, toml="", system_tokens=0, **tool):
    world.configure(system_tokens=system_tokens)
    world.tool(function=lambda: text_of(2000), **tool)
    world.script(Say(tool_use("work")), Say(finish(text_of(500))))
    world.schedule(f'tools = ["work"]\n{toml}', when=f'every = "{period}"')


@pytest.mark.parametrize(("toml", "within"), [("", "1h"), ('limits.run_time = "45m"', "30m")])
async def test_a_schedule_that_starts_cold_saves_at_most_half_and_is_told_that_this_is_unobserved(
    world, toml, within
):
    declare(world, "2h", toml)
    bill = await monthly_bill(world, "2h")
    (one,) = advice(world)
    assert one.usd_per_month == pytest.approx(bill / 2, rel=Decimal("0.02"))
    assert [each.new for each in one.edits] == [f'ready_within = "{within}"']
    assert one.saving.startswith("at most")
    assert "upper bound" in one.detail
    assert "has not been observed" in one.detail


@pytest.mark.parametrize(
    ("period", "setting"),
    [
        ("30m", {}),
        ("1h", {"toml": 'limits.run_time = "10m"'}),
        ("1h", {"system_tokens": 30_000}),
        ("1h", {"toml": 'limits.approval_wait = "1m"', "approval": "true"}),
    ],
    ids=["too often", "too little time", "a warm prefix is cheaper", "a person is asked"],
)
async def test_a_schedule_that_batches_would_not_suit_is_left_alone(world, period, setting):
    declare(world, period, **setting)
    await monthly_bill(world, period)
    assert support.report(world).judged == 1
    assert not advice(world)


async def test_batches_that_always_hit_save_nearly_the_bound_and_no_more(world):
    declare(world, "2h")
    before = await monthly_bill(world, "2h")
    (one,) = advice(world)
    follow(world.root, one.edits)
    saved = before - await monthly_bill(world, "2h")
    assert one.usd_per_month * Decimal("0.8") < saved < one.usd_per_month * Decimal("1.02")
    assert not advice(world)


async def test_runs_by_hand_do_not_show_that_nobody_is_waiting(world):
    declare(world, "1d")
    await by_hand(world)
    assert not advice(world)
