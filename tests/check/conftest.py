from dataclasses import replace

import pytest

from tests.check.support import model


@pytest.fixture
def world(world):
    """Its model can answer a check. Hours pass, in which nothing needs a poll."""
    play = world.play

    async def unhurried(test):
        world.dependencies = replace(world.dependencies, clock=replace(world.clock, poll_seconds=6 * 3600))
        await test()

    world.sim.model = model()
    world.configure()
    world.play = lambda virtual, test: play(virtual, lambda: unhurried(test))
    return world
