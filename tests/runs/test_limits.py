from decimal import Decimal

import pytest

from tests.support.prefixes import cache_key
from warmcron.config.problems import ConfigError
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.simulator.tokens import text_of


@pytest.fixture(autouse=True)
def one_tool(world):
    world.configure()
    world.tool(timeout='"12h"')


def tireless(calls_a_turn=1, **arguments):
    """Works for ever, and reports only when told that it is the last turn."""

    def model(asked):
        if "last turn" in asked.last_text:
            return Say(finish("Half done."))
        return Say(*(tool_use("work", n=asked.turn * 100 + n, **arguments) for n in range(calls_a_turn)))

    return model


async def run_with(world, limits, model):
    world.schedule(f'tools = ["work"]\n[limits]\n{limits}')
    world.sim.model = model
    return await world.run()


async def test_the_sixty_fourth_call_is_the_wrap_up(world):
    occurrence = await run_with(world, "", tireless())
    assert (occurrence.status, occurrence.reason, occurrence.result) == (
        "partial",
        "model_calls",
        "Half done.",
    )
    assert occurrence.model_calls == len(world.calls) == 64


async def test_the_wrap_up_only_appends(world):
    await run_with(world, "model_calls = 3", tireless())
    before, wrap_up = world.calls[-2:]
    assert cache_key(wrap_up).startswith(cache_key(before))
    assert "tool_choice" not in wrap_up.asked.body


async def test_tools_run_right_up_to_their_limit(world):
    occurrence = await run_with(world, "tool_calls = 5", tireless(calls_a_turn=3))
    assert (occurrence.status, occurrence.reason, occurrence.tool_calls) == ("partial", "tool_calls", 5)
    assert [result.is_error for result in world.calls[-1].asked.results] == [False, False, True]


async def test_the_default_tool_limit_is_256(world):
    occurrence = await run_with(world, "", tireless(calls_a_turn=50))
    assert (occurrence.reason, occurrence.tool_calls) == ("tool_calls", 256)


async def test_a_wrap_up_that_asks_for_more_tools_gets_none_and_keeps_the_notes(world):
    occurrence = await run_with(
        world, "model_calls = 3", lambda asked: Say(f"Note {asked.turn}.", tool_use("work", n=asked.turn))
    )
    assert occurrence.result == "Note 0.\n\nNote 1.\n\nNote 2."
    assert len(world.events("tool.call.started")) == 2


async def test_a_slow_tool_is_stopped_in_time_for_the_wrap_up(world):
    occurrence = await run_with(world, 'run_time = "100s"', tireless(seconds=5000))
    assert (occurrence.status, occurrence.reason, occurrence.result) == ("partial", "run_time", "Half done.")
    assert (occurrence.ended_at - occurrence.started_at).total_seconds() <= 100
    assert "stopped" in world.calls[-1].asked.results[0].text


async def test_a_slow_reply_is_dropped_in_time_for_the_wrap_up(world):
    def model(asked):
        return Say("Out of time.") if "last turn" in asked.last_text else Say("Slow.", seconds=500)

    occurrence = await run_with(world, 'run_time = "100s"', model)
    assert (occurrence.reason, occurrence.result) == ("run_time", "Out of time.")
    assert (occurrence.ended_at - occurrence.started_at).total_seconds() <= 100


async def test_the_default_time_limit_is_a_day(world):
    occurrence = await run_with(world, '[cache]\npolicy = "fixed"', tireless(seconds=40_000))
    assert occurrence.reason == "run_time"
    assert 23 * 3600 < (occurrence.ended_at - occurrence.started_at).total_seconds() <= 24 * 3600


@pytest.mark.parametrize("cap", ["0.05", "0.3", "5"])
async def test_the_dollar_cap_holds_and_leaves_room_for_the_wrap_up(world, cap):
    def greedy(asked):
        if "last turn" in asked.last_text:
            return Say(finish("Half done."), output_tokens=asked.body["max_tokens"])
        return Say(tool_use("work", n=asked.turn), output_tokens=asked.body["max_tokens"])

    world.tools["work"] = lambda n: text_of(7000, seed=str(n))
    occurrence = await run_with(world, f"cost_usd = {cap}", greedy)
    assert (occurrence.status, occurrence.reason, occurrence.result) == ("partial", "cost_usd", "Half done.")
    assert Decimal(cap) / 3 < occurrence.cost_usd <= Decimal(cap)


async def test_a_cap_too_low_for_one_call_sends_nothing(world):
    occurrence = await run_with(world, "cost_usd = 0.001", tireless())
    assert (occurrence.status, occurrence.reason) == ("failed", "cost_usd")
    assert not world.calls


async def test_a_model_that_repeats_one_call_is_stopped(world):
    occurrence = await run_with(world, "", lambda asked: Say(tool_use("work", n=1)))
    assert (occurrence.status, occurrence.reason, occurrence.tool_calls) == ("partial", "repeated_call", 8)


async def test_polling_whose_result_changes_is_not_a_repeat(world):
    states = iter(range(100))
    world.tools["work"] = lambda: f"{next(states)}% done"
    occurrence = await run_with(
        world, "", lambda asked: Say(tool_use("work")) if asked.turn < 12 else Say("Up.")
    )
    assert occurrence.status == "succeeded"


async def test_config_can_lift_the_ceilings_on_calls(world):
    world.configure("[runtime]\nmax_model_calls = 120\nmax_tool_calls = 500")
    world.tool(read_only="true")
    occurrence = await run_with(world, "model_calls = 100\ntool_calls = 400", tireless(calls_a_turn=3))
    assert (occurrence.reason, occurrence.model_calls, occurrence.tool_calls) == ("model_calls", 100, 297)


@pytest.mark.parametrize(("ceiling", "default"), [(200, 64), (10, 10)])
async def test_a_ceiling_lowers_a_default_and_never_raises_it(world, ceiling, default):
    world.configure(f"[runtime]\nmax_model_calls = {ceiling}")
    world.schedule()
    config = world.catalog().config
    assert config.schedule("job").limits.model_calls == default
    assert config.settings.delegation.child_model_calls == min(12, ceiling)


@pytest.mark.parametrize(
    ("config", "schedule", "place"),
    [
        ("", "limits.tool_calls = 257", "job.toml: limits.tool_calls: must be at most 256"),
        (
            "[defaults]\nlimits.model_calls = 65",
            "",
            "config.toml: defaults.limits.model_calls: must be at most 64",
        ),
        ("[delegation]\nchild_model_calls = 65", "", "delegation.child_model_calls: must be at most 64"),
    ],
)
async def test_a_limit_above_its_ceiling_is_refused_with_the_way_to_lift_it(world, config, schedule, place):
    world.configure(config)
    world.schedule(schedule)
    with pytest.raises(ConfigError, match=rf"{place}. To allow more, raise runtime\.max_"):
        world.catalog()


LONG = Say(finish(text_of(100)), output_tokens=30_000)


async def test_a_reply_that_is_cut_off_at_the_default_size_is_redone_with_more_room(world):
    occurrence = await run_with(world, "", lambda asked: LONG)
    assert (occurrence.status, occurrence.result) == ("succeeded", text_of(100))
    assert [call.asked.body["max_tokens"] for call in world.calls] == [16_000, 64_000]


async def test_more_room_stays_within_the_cap(world):
    occurrence = await run_with(world, "cost_usd = 0.75", lambda asked: LONG)
    assert occurrence.status == "succeeded"
    assert 30_000 < world.calls[1].asked.body["max_tokens"] < 64_000


async def test_a_size_that_the_schedule_sets_is_kept(world):
    world.schedule("max_tokens = 16000")
    world.script(LONG)
    assert (await world.run()).reason == "max_tokens"
    assert {call.asked.body["max_tokens"] for call in world.calls} == {16_000}
