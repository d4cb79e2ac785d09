from dataclasses import replace

import pytest


@pytest.fixture
def world(world):
    """These tests pass days, in which nothing needs a poll."""
    play = world.play

    async def unhurried(test):
        world.dependencies = replace(world.dependencies, clock=replace(world.clock, poll_seconds=6 * 3600))
        await test()

    world.play = lambda virtual, test: play(virtual, lambda: unhurried(test))
    return world
