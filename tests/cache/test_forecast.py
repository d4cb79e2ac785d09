from decimal import Decimal

import pytest

from tests.support.world import SONNET
from warmcron.cache import forecast
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.simulator.tokens import text_of
from warmcron.tools.toolbox import Toolbox
from warmcron.views.outlook import outlooks


@pytest.mark.parametrize(
    ("minutes", "policy"), [(15, "auto"), (180, "auto"), (1440, "auto"), (180, "fixed"), (15, "off")]
)
async def test_a_run_that_is_as_assumed_costs_what_was_forecast(world, minutes, policy):
    world.configure(system_tokens=20_000)
    world.tool(function=lambda n, **_: text_of(forecast.ASSUMED_RESULT_TOKENS, str(n)))
    world.schedule(
        f'tools = ["work"]\n[cache]\npolicy = "{policy}"\n[limits]\ndaily_usd = 100',
        when=f'every = "{minutes}m"',
    )
    turns = [tool_use("work", n=n) for n in range(forecast.ASSUMED_CALLS - 1)]
    world.script(*(Say(text_of(forecast.ASSUMED_OUTPUT_TOKENS), each) for each in [*turns, finish("Done.")]))
    catalog = world.catalog()
    async with Toolbox(dict, world.clock) as toolbox:
        tools = await toolbox.describe(catalog.define(catalog.config.schedule("job")).toolset)
    (outlook,) = outlooks(None, catalog, {"job": tools}, world.clock.now())

    async with world.daemon():
        await world.sleep(f"{minutes * 3 + 1}m")
        settled = world.sim.bill(SONNET)
        await world.sleep(f"{minutes * 2}m")
    each_run = (world.sim.bill(SONNET) - settled) / 2
    assert outlook.forecast.usd / outlook.forecast.due_times == pytest.approx(each_run, rel=Decimal("0.08"))
