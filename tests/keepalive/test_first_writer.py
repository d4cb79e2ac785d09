import pytest

from tests.keepalive.support import seconds_between, written
from warmcron.simulator.script import Fail, Say, in_order, tool_use, turns
from warmcron.simulator.tokens import text_of
from warmcron.store.records import Session

SLOW = Say("Done.", first_token_seconds=3, seconds=40)
STALLED = Say("Done.", first_token_seconds=200)


@pytest.fixture(autouse=True)
def long_prefix(world):
    world.configure(system_tokens=5000)


async def start_together(world, count, keys=""):
    for n in range(count):
        world.schedule(f'system = "{text_of(50, str(n))}"\n{keys}', f"job{n}", 'cron = "1 0 * * *"')
    async with world.daemon():
        await world.sleep("10m")
    return [seconds_between(world.calls[0], call) for call in world.calls]


def writers(world):
    return sum(written(call) > 5000 for call in world.calls)


async def test_one_occurrence_writes_and_the_rest_follow_when_its_response_starts(world):
    world.script(SLOW)
    assert await start_together(world, 5) == [0, 3, 3, 3, 3]
    assert writers(world) == 1


async def test_nobody_waits_on_a_warm_prefix(world):
    world.schedule('system = "Own words."')
    world.schedule('system = "Other words."', "other")
    await world.run()
    world.script(SLOW)
    assert (await start_together(world, 3))[1:] == [30, 30, 30]


async def test_a_failed_leader_holds_nobody_up(world):
    world.sim.model = in_order(Fail(403), SLOW)
    assert await start_together(world, 4) == [0, 0, 3, 3]
    assert writers(world) == 1


async def test_a_stalled_leader_is_replaced(world):
    world.sim.model = in_order(STALLED, SLOW)
    assert await start_together(world, 4) == [0, 20, 23, 23]


async def test_however_many_leaders_stall_nobody_waits_more_than_a_minute(world):
    world.script(STALLED)
    assert await start_together(world, 6) == [0, 20, 40, 60, 60, 60]


async def test_the_fixed_policy_does_not_wait(world):
    world.script(SLOW)
    assert await start_together(world, 3, 'cache.policy = "fixed"') == [0, 0, 0]
    assert writers(world) == 3


async def test_children_on_a_cold_prefix_write_it_once(world):
    world.prices = None
    world.schedule('tools = ["delegate"]\nchild_model = "claude-haiku-5-5"')
    parent = turns(
        Say(tool_use("delegate", tasks=[{"objective": f"Dig {n}."} for n in range(4)])), Say("Done.")
    )
    world.sim.model = lambda asked: SLOW if "Dig" in asked.first_text else parent(asked)
    await world.run()

    children = world.calls[1:5]
    assert [seconds_between(children[0], child) for child in children] == [0, 3, 3, 3]
    assert [written(child) > 5000 for child in children] == [True, False, False, False]


async def test_writing_one_prefix_wakes_only_its_own_followers(world):
    for name in ("quick", "slow"):
        for n in range(2):
            keys = (
                f'system = "{text_of(3000, name)}"\ntools = ["{"fetch" if name == "slow" else "remember"}"]'
            )
            world.schedule(keys, f"{name}{n}", 'cron = "1 0 * * *"')
    world.sim.model = lambda asked: Say("Done.", first_token_seconds=15 if "slow" in asked.first_text else 2)
    async with world.daemon():
        await world.sleep("40s")
        (follower,) = (each for each in world.all(Session) if each.waits_for == "prefix")
    assert (follower.schedule_id[:4], follower.fence) == ("slow", 1)
