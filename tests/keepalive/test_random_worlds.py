from datetime import timedelta
from decimal import Decimal
from random import Random

import anyio
import pytest

from tests.keepalive.support import attempts_from, cold_pings, misses
from warmcron.simulator.script import Fail, Say, tool_use
from warmcron.simulator.server import Rules
from warmcron.simulator.tokens import TOOL_PREAMBLE_TOKENS, text_of

PERIODS = ["7m", "20m", "50m", "1h", "90m", "3h"]


@pytest.fixture
def random(world, seed):
    world.rules = Rules(hit_refreshes_earlier_entries=bool(seed % 2))
    return Random(seed)


@pytest.mark.parametrize("seed", range(8))
async def test_a_ping_is_never_sent_cold(world, random):
    def model(asked):
        seconds = random.choice([0, 5, 290, 400])
        pace = {"seconds": seconds, "first_token_seconds": random.choice([0, 0, 2, seconds])}
        words = text_of(random.choice([1, 3000]), str(random.random()))
        steps = [
            Say(words, tool_use("work", seconds=random.choice([1, 269, 299, 700, 4000])), **pace),
            Say(words, tool_use("push"), **pace),
            Say(words, tool_use("delegate", tasks=[{"objective": "Dig."}] * 2), **pace),
            Fail(529),
        ]
        goes_on = asked.turn < 2 and "Dig." not in asked.first_text and random.random() < 0.6
        return random.choice(steps) if goes_on else Say("Done.", **pace)

    def write_schedule(name):
        own = f'system = "{text_of(random.choice([0, 100, 6000]), name)}"'
        policy = f'cache.policy = "{random.choice(["auto", "auto", "auto", "fixed"])}"'
        keys = f'tools = ["work", "push", "delegate"]\nlimits.approval_wait = "12m"\n{own}\n{policy}'
        world.schedule(keys, name, f'every = "{random.choice(PERIODS)}"')

    world.configure(system_tokens=random.choice([3000, 15_000]))
    world.tool(timeout='"2h"')
    world.tool("push", approval="true")
    world.sim.model = model
    world.sim.on_ping = lambda asked: Fail(529) if random.random() < 0.2 else None
    write_schedule("a")
    for _ in range(2):
        write_schedule("b")
        async with world.daemon():
            await world.sleep("4h")
        world.time.step(timedelta(minutes=random.choice([0, 4, 70])))
    assert world.pings
    assert not cold_pings(world)
    assert "unexplained" not in [miss["cause"] for miss in misses(world)]


@pytest.mark.parametrize("seed", range(24))
async def test_a_first_wait_costs_at_most_about_twice_what_hindsight_would_pay(world, random):
    prefix, history = random.choice([600, 5000, 20_000]), random.choice([300, 4000, 15_000])
    seconds = round(300 * 2 ** random.uniform(0, 6.5))
    world.configure(system_tokens=prefix)
    world.tool(timeout='"20h"')
    world.schedule('tools = ["work"]', when="at = 2027-01-04T00:01:00")
    world.script(
        Say(text_of(history), tool_use("work")), Say(tool_use("work", seconds=seconds)), Say("Done.")
    )
    async with world.daemon():
        await anyio.sleep(seconds + 60)

    prices, before = world.prices, world.calls[1].billed
    prefix, tokens = world.calls[0].billed.cache_write_1h, before.cache_read + before.cache_write_5m
    loss = prices.cache_write_5m - prices.cache_read
    prefix_ping = prefix * prices.cache_read + TOOL_PREAMBLE_TOKENS * prices.input  # no marker reaches those
    hindsight = min(
        ((seconds - 300) // 270 + 1) * tokens * prices.cache_read,  # keep all of it,
        seconds // 3570 * prefix_ping + (tokens - prefix) * loss,  # the prefix,
        tokens * loss,  # or nothing
    )
    paid = sum(ping.cost_usd for ping in attempts_from(world, "keepalive_run"))
    paid += sum(Decimal(miss["miss_usd"]) for miss in misses(world))
    assert paid * 1_000_000 <= Decimal("2.2") * hindsight
