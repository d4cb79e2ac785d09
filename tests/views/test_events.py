"""Finding events by name."""

import pytest

from warmcron.views.events import EventFilter, Level, newest


def named(world, limit, *names, level=Level.DEBUG):
    found = world.store.query(lambda tx: newest(tx, EventFilter(level=level, names=names), limit))
    return [each.event for each in found]


@pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)
async def test_a_name_stands_for_itself_and_its_family(world):
    logged = ["tool.b", "tools.a", "tool", "cache.miss", "tool_x", "tool.a.c", "tool.b"]
    world.store.transact(lambda tx: [tx.log(name) for name in logged])
    assert named(world, None, "tool") == ["tool.b", "tool", "tool.a.c", "tool.b"]
    assert named(world, 3, "tool", "tool.b", "cache") == ["cache.miss", "tool.a.c", "tool.b"]
    assert named(world, 3, "too") == []


async def test_no_name_makes_the_search_walk_through_the_log(steps, world):
    world.store.transact(
        lambda tx: [tx.log(name) for name in ["cache.miss", *["tool.call.started"] * 20_000]]
    )
    for name, level, count in (("cache", Level.DEBUG, 1), ("tool", Level.INFO, 5), ("none", Level.DEBUG, 0)):
        steps.clear()
        assert len(named(world, 5, name, level=level)) == count
        assert len(steps) < 5, name
