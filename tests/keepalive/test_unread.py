"""A call that is nearly always a run's last writes no history."""

from decimal import Decimal

import pytest

from warmcron.cache.counterfactual import Baseline
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.simulator.tokens import text_of
from warmcron.views.conversations import request_body
from warmcron.views.costs import costs
from warmcron.views.occurrences import Selection

DONE = Say(finish("Done."))


def set_up(world, toml="", calls=2):
    world.configure(system_tokens=4000)
    world.tool(timeout='"1h"')
    world.tool("read", lambda n=0, seconds=0: text_of(3000, str(n)))
    world.schedule(f'tools = ["work", "read"]\n{toml}', when='every = "30m"')
    world.script(*[Say(tool_use("read", n=n)) for n in range(calls - 1)], DONE)


async def test_the_usual_last_call_reads_what_is_cached_and_writes_nothing(world):
    set_up(world)
    async with world.daemon():
        await world.sleep("190m")

    lasts = [call.billed for call in world.calls[1::2]]
    assert [each.cache_write_5m > 3000 for each in lasts] == [True] * 4 + [False] * 2
    assert (lasts[-1].cache_read, lasts[-1].cache_write_5m) == (lasts[0].cache_read, 0)
    assert not world.events("cache.miss")
    newest = world.occurrences()[-1].id
    assert world.store.query(lambda tx: request_body(tx, newest, 2)) == world.calls[-1].asked.raw
    (report,) = world.store.query(lambda tx: costs(tx, Selection()))
    saved = report.comparison.baseline_usd[Baseline.FIXED] - report.cost_usd
    assert saved == pytest.approx(2 * 3000 * Decimal("0.5e-6"), rel=Decimal("0.1"))


async def test_a_job_of_one_call_still_keeps_its_prefix_warm(world):
    set_up(world, calls=1)
    world.schedule(when='every = "2h"')
    async with world.daemon():
        await world.sleep("17h")

    assert [call.billed.cache_write_5m for call in world.calls[4:]] == [0] * 4
    assert all(call.billed.cache_read > 4000 for call in world.calls[1:])
    assert len(world.pings) <= 2 * len(world.calls)


async def test_a_run_that_goes_on_after_all_keeps_its_history_through_a_wait(world):
    set_up(world, calls=3)
    async with world.daemon():
        await world.sleep("130m")
        reads = [Say(tool_use("read", n=n)) for n in range(2)]
        world.script(*reads, Say(tool_use("work", seconds=400)), DONE)
        await world.sleep("40m")

    marked, unmarked, after = (call.billed for call in world.calls[-3:])
    assert unmarked.cache_write_5m == 0
    assert after.cache_read == unmarked.cache_read == marked.cache_read + marked.cache_write_5m
    assert [ping.billed.cache_read for ping in world.pings] == [after.cache_read]


async def test_the_fixed_policy_marks_every_call(world):
    set_up(world, 'cache.policy = "fixed"')
    async with world.daemon():
        await world.sleep("190m")

    assert all(call.billed.cache_write_5m for call in world.calls)


async def test_a_wrap_up_writes_nothing(world):
    set_up(world, "limits.model_calls = 3", calls=5)
    await world.run()

    assert [call.billed.cache_write_5m > 0 for call in world.calls] == [True, True, False]


async def test_a_wrap_up_reads_the_history_that_a_rewrite_left_alone(world):
    set_up(world)
    world.schedule('tools = ["read", "web_search"]\nlimits.model_calls = 3')
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
    replies = iter([Say(tool_use("read")), Say(search, stop_reason="pause_turn"), DONE])
    world.sim.model = lambda asked: next(replies)
    await world.run()

    _, paused, wrap_up = (call.billed for call in world.calls)
    assert world.events("context.rewritten")
    assert wrap_up.cache_read == paused.cache_read + paused.cache_write_5m


async def test_a_last_call_that_may_search_is_marked_since_the_server_would_write_it_too(world):
    set_up(world)
    world.schedule('tools = ["read", "web_search"]', when='every = "30m"')
    async with world.daemon():
        await world.sleep("190m")

    assert [call.billed.cache_write_5m > 3000 for call in world.calls[1::2]] == [True] * 6
