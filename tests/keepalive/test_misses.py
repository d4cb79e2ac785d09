from decimal import Decimal

import pytest

from tests.keepalive.support import misses, wait_on
from warmcron.simulator.cache import PromptCache
from warmcron.simulator.script import Say, in_order, tool_use
from warmcron.simulator.server import ModelFacts
from warmcron.simulator.tokens import text_of
from warmcron.store.records import Attempt

FIXED = 'tools = ["work"]\ncache.policy = "fixed"'


@pytest.fixture(autouse=True)
def one_schedule(world):
    world.configure(system_tokens=3000)
    world.tool(timeout='"12h"')
    world.schedule(FIXED)


def price(miss, rate):
    """What its tokens cost beyond a read."""
    return miss["missed_tokens"] * (Decimal(rate) - Decimal("0.1")) / 1_000_000


async def test_a_history_that_expires_is_explained_with_its_gap_and_its_price(world):
    world.script(*wait_on(tool_use("work", seconds=600)))
    await world.run()

    (miss,), (_, before, after) = misses(world), world.calls
    assert (miss["cause"], miss["detail"]) == ("expired", "The history expired in a gap of 10m.")
    cached = before.billed.cache_read + before.billed.cache_write_5m
    assert miss["missed_tokens"] == cached - after.billed.cache_read
    assert Decimal(miss["miss_usd"]) == price(miss, "2.5") == world.all(Attempt)[-1].miss_usd


async def test_a_prefix_that_expires_is_priced_at_the_one_hour_rate(world):
    await world.run()
    await world.sleep("2h")
    await world.run()
    (miss,) = misses(world)
    assert (miss["cause"], miss["detail"]) == ("expired", "The prefix expired in a gap of 2h.")
    assert miss["missed_tokens"] == pytest.approx(world.calls[1].billed.cache_write_1h, rel=0.12)
    assert Decimal(miss["miss_usd"]) == pytest.approx(price(miss, "4"), rel=Decimal("0.05"))


async def test_a_request_below_the_minimum_is_priced_as_plain_input(world):
    world.configure("[models.claude-sonnet-5-5]\nmin_cacheable_tokens = 4096")
    world.tool()
    world.sim._models = {"claude-sonnet-5-5": ModelFacts(min_cacheable_tokens=4096)}
    world.script(Say(tool_use("work")), Say("Done."))
    await world.run()
    (miss,) = misses(world)
    assert (miss["cause"], Decimal(miss["miss_usd"])) == ("below_minimum", price(miss, "2"))
    assert "4096" in miss["detail"]


async def test_a_summary_is_a_deliberate_rewrite(world):
    world.configure("[models.claude-sonnet-5-5]\ncontext_window = 24_000", system_tokens=3000)
    world.tool(function=lambda n: text_of(6000, str(n)))
    steps = (Say(tool_use("work", n=n)) for n in range(2))
    world.sim.model = in_order(*steps, Say(text_of(300)), Say("Done."))
    await world.run()
    (miss,) = misses(world)
    assert (miss["cause"], Decimal(miss["miss_usd"])) == ("rewrite", price(miss, "2.5"))


@pytest.mark.parametrize(
    ("edited", "block"),
    [("tools = []", "tools[0] (finish)"), ('tools = ["work"]\neffort = "low"', "thinking or effort")],
)
async def test_a_changed_prefix_names_the_first_block_that_differs(world, edited, block):
    await world.run()
    world.schedule(edited)
    await world.run()
    (miss,) = misses(world)
    assert (miss["cause"], miss["detail"]) == ("changed", f"Since the last occurrence, {block} has changed.")
    assert Decimal(miss["miss_usd"]) > 0


async def test_a_small_edit_after_a_long_shared_text_is_explained_too(world):
    world.schedule(f'{FIXED}\nsystem = "{text_of(500, "old")}"')
    await world.run()
    world.schedule(f'{FIXED}\nsystem = "{text_of(500, "new")}"')
    await world.run()
    (miss,) = misses(world)
    assert (miss["cause"], miss["detail"]) == ("changed", "Since the last occurrence, system[2] has changed.")


async def test_a_five_minute_entry_that_a_longer_marker_passes_over_is_a_rewrite(world):
    world.schedule('system = "Own words."', when='cron = "1 0 * * *"')
    async with world.daemon():
        await world.sleep("1441m")
    world.schedule(f'system = "{text_of(1000)}"\ncache.policy = "fixed"', "other")
    await world.run("other")
    assert world.calls[-1].billed.cache_read == 0
    assert [miss["cause"] for miss in misses(world)] == ["expired", "rewrite"]


async def test_a_miss_with_no_known_cause_is_a_warning(world):
    def lose_the_cache():
        world.sim._cache = PromptCache(world.rules)
        return "Lost."

    world.tools["work"] = lose_the_cache
    world.script(Say(tool_use("work")), Say("Done."))
    await world.run()
    (event,) = world.events("cache.miss")
    assert (event.level, event.fields["cause"]) == ("warning", "unexplained")
    assert Decimal(event.fields["miss_usd"]) > price(event.fields, "2.5")


async def test_each_call_asks_the_provider_to_compare_it_with_the_one_before(world):
    world.script(Say(tool_use("work")), Say("Done."))
    await world.run()
    follows = [call.asked.body["diagnostics"]["previous_message_id"] for call in world.calls]
    assert follows == [None, world.all(Attempt)[0].message_id]
