"""A model whose real output limit is lower than the registry has it."""

import pytest

from warmcron.simulator.script import Say, finish, in_order
from warmcron.simulator.server import ModelFacts


@pytest.fixture(autouse=True)
def a_lower_limit(world):
    world.models = {"claude-sonnet-5-5": ModelFacts(max_output_tokens=16_384)}
    world.expects_rejections = True


async def test_a_run_whose_larger_retry_is_refused_goes_on_at_the_default_size(world):
    world.schedule()
    long = Say(finish("Long."), output_tokens=30_000)
    world.sim.model = in_order(long, long, Say(finish("Brief.")))
    assert (await world.run()).result == "Brief."
    assert [call.asked.body["max_tokens"] for call in world.calls] == [16_000, 64_000, 16_000, 16_000]
