"""Two daemons on one database. They run on virtual time, so without the job queue, whose timers are real."""

import pytest


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_each_ping_is_sent_by_one_node_and_goes_on_when_one_leaves(world, database_url):
    world.configure(system_tokens=20_000)
    world.schedule(when='every = "2h"')
    async with world.daemon():
        async with world.daemon():
            await world.sleep("3h 5m")
        await world.sleep("1h")

    times = [ping.started_at for ping in world.pings]
    assert len(times) == len(set(times)) == 2
    assert all(ping.billed.cache_read > 20_000 for ping in world.pings)
    assert [call.billed.cache_read > 20_000 for call in world.calls] == [False, True]
