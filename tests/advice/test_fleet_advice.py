from tests.advice.support import LONG, advice, by_hand, follow
from warmcron.simulator.script import Say, finish, tool_use


async def recorded(world, model):
    world.configure(system_tokens=3000)
    world.tool()
    world.tool("spare", description=LONG)
    world.schedule('tools = ["work", "spare"]\nfor_each = ["acme", "globex"]', when='every = "2h"')
    world.sim.model = lambda asked: Say(finish("Done.") if asked.turn else tool_use(model(asked)))
    for name in ("job.acme", "job.globex"):
        await by_hand(world, name=name)


async def test_advice_on_a_fleet_is_one_edit_of_its_file(world):
    await recorded(world, lambda asked: "work")
    (one,) = advice(world, "unused_tools", "job")
    assert (one.schedules, len(one.edits)) == (["job.acme", "job.globex"], 1)
    follow(world.root, one.edits)
    assert world.catalog().config.schedule("job.globex").tools == ("work",)


async def test_no_tool_is_dropped_that_another_member_calls(world):
    await recorded(world, lambda asked: "spare" if "globex" in asked.first_text else "work")
    assert not advice(world, "unused_tools")
