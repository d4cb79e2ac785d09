import asyncio
from dataclasses import replace

import pytest


@pytest.fixture
def world(world, monkeypatch):
    """These tests pass days, in which nothing needs a glance and idle connections may close."""
    play = world.play

    async def unhurried(test):
        monkeypatch.setattr("aiohttp.connector.monotonic", asyncio.get_running_loop().time)
        world.surroundings = replace(world.surroundings, clock=replace(world.clock, glance_seconds=6 * 3600))
        await test()

    world.play = lambda virtual, test: play(virtual, lambda: unhurried(test))
    return world
