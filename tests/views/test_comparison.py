"""Two occurrences side by side, and the changes of definition that history shows."""

from decimal import Decimal

import pytest

from tests.support.trials import by_hand, remembering, trial
from tests.web.support import on_both_databases
from warmcron.errors import UsageError
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.store import retention
from warmcron.store.states import Status
from warmcron.views.comparison import changed_lines, compare, pair
from warmcron.views.definitions import Difference
from warmcron.views.encoding import json_line
from warmcron.views.occurrences import Selection, history


def compared(world, first, second=None):
    return world.store.query(lambda tx: compare(tx, *pair(tx, first.id, second and second.id)))


def notes(world, **selection):
    found = world.store.query(lambda tx: history(tx, Selection(**selection), 50))
    return [(each.kind, each.changed) for each in reversed(found)]


@on_both_databases
async def test_history_names_the_keys_that_changed_and_a_trial_is_no_change_to_the_next_run(world):
    world.configure()
    world.tool("look", read_only="true")
    world.schedule('tools = ["look"]')
    first = await world.run()
    await trial(world, effort="low")
    world.schedule(name="other")  # which shares its prefix, and so changes its stored definition
    await world.run()
    world.configure('[context]\nsystem = "Be kind."')
    world.tool("look", read_only="true", timeout='"1m"')
    world.schedule('tools = ["look"]\n[limits]\nrun_time = "1h"')
    await world.run()
    world.script(Say(finish("No.", "failed")))
    await world.run()
    await by_hand(world, first)
    edits = ("limits.run_time", "tools.look.timeout", "context.system")
    assert notes(world) == [
        ("", ()),
        ("rerun", edits),
        ("trial", ("effort",)),
        ("", ()),
        ("", edits),
        ("", ()),
    ]
    assert notes(world, statuses=[Status.FAILED]) == [("rerun", edits), ("", ())]


async def test_it_gives_each_sides_work_and_cost_and_what_set_them_apart(world):
    world.prices = None
    world.configure(system_tokens=3000)
    world.tool("look", read_only="true")
    world.tool("push")
    world.schedule('tools = ["look", "push", "remember"]')
    world.script(Say(tool_use("look"), tool_use("push")), remembering("Dear."))
    first = await world.run()
    await world.ask(first, "Why?")
    world.script(Say(tool_use("look"), tool_use("push")), remembering("Cheap."))
    second = await trial(world, first, model="claude-haiku-5-5")

    shown = compared(world, second)
    assert shown == compared(world, first, second)
    assert shown.definition == [Difference("model", "claude-sonnet-5-5", "claude-haiku-5-5")]
    assert (shown.given, shown.same_result) == ([], True)
    assert [(each.requests, each.tools, each.refused, each.memory) for each in shown.sides] == [
        (2, {"look": 1, "push": 1, "remember": 1}, {}, "Dear."),
        (2, {"look": 1, "remember": 1}, {"push": 1}, "Cheap."),
    ]
    dear = shown.first
    assert dear.uncached_usd == Decimal(2 * dear.prompt_tokens + 10 * dear.output_tokens) / 10**6
    assert (dear.cost_usd, shown.second.cost_usd) == (first.cost_usd, second.cost_usd)
    assert ["was refused push" in each for each in shown.caveats] == [True]

    await world.sleep("1h")
    later = await world.run()
    assert [(each.key, each.second) for each in compared(world, later).given][1:] == [("memory", "Dear.")]
    with pytest.raises(UsageError, match="no run before it"):
        compared(world, first)


async def test_an_old_targets_secret_stays_hidden_and_a_pruned_run_still_has_its_cost(world):
    world.prices = None  # a pruned run's attempts are gone
    world.configure()
    world.schedule('deliver = ["https://127.0.0.1:9/hook/old-secret-path"]')
    first = await trial(world)
    await world.sleep("1d")
    world.schedule('deliver = ["file://reports"]')
    second = await trial(world)
    assert [each.key for each in compared(world, first, second).definition] == ["deliver"]
    assert "old-secret" not in json_line(compared(world, first, second))

    await world.do(lambda tx: retention.prune_runs(tx, first.ended_at))
    shown = compared(world, first, second)
    assert (shown.definition, shown.first.cost_usd, shown.same_result) == (None, first.cost_usd, False)
    assert "past runtime.retention" in shown.caveats[0]


def test_a_long_text_shows_its_changed_lines_and_counts_those_left_out():
    lines = [f"line {n}" for n in range(1000)]
    edited = [*lines[:500], "new", *lines[501:]]
    assert changed_lines(Difference("prompt", "\n".join(lines), "\n".join(edited))) == [
        *((" ", "line 499"), ("-", "line 500"), ("+", "new"), (" ", "line 501"))
    ]
    assert changed_lines(Difference("news", None, "\n".join(lines)))[-1][1].startswith("800 more lines")


def test_changes_that_lie_apart_have_a_gap_between_them_and_close_ones_have_none():
    shown = changed_lines(Difference("news", "\n".join("abcdefghi"), "\n".join("bcDefgI")))
    assert "".join(mark + line for mark, line in shown) == "-a b c-d+D e… g-h-i+I"
