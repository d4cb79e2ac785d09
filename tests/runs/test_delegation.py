from decimal import Decimal

import pytest

from tests.support.prefixes import markers
from warmcron.scheduling import control
from warmcron.simulator.script import Fail, Say, finish, tool_use, turns
from warmcron.store.records import Attempt, Session


@pytest.fixture(autouse=True)
def a_parent(world):
    setting(world)


def setting(world, config="", schedule=""):
    world.configure(config, system_tokens=5000)
    world.tool(timeout='"1h"')
    world.tool("other")
    world.schedule(f'tools = ["work", "other", "delegate"]\n{schedule}')


def family(world, tasks, child):
    parent = turns(Say(tool_use("delegate", tasks=tasks)), Say(finish("All in.")))
    world.sim.model = lambda asked: child(asked) if is_child(asked) else parent(asked)


def is_child(asked):
    return "You are a child agent" in asked.first_text


def children(world):
    return [each for each in world.all(Session) if each.parent_id]


def tasks(count):
    return [{"objective": f"Part {n}"} for n in range(1, count + 1)]


def parent_saw(world):
    return [call for call in world.calls if not is_child(call.asked)][1].asked.results[0]


async def test_the_parent_sees_every_outcome_in_the_order_of_the_tasks(world):
    replies = {"1": Say("One.", seconds=30), "2": Fail(400, message="Bad."), "3": Say("Three.", seconds=10)}
    world.expects_rejections = True
    family(world, tasks(3), lambda asked: replies[asked.first_text[-1]])
    occurrence = await world.run()

    assert (occurrence.status, occurrence.result, occurrence.model_calls) == ("succeeded", "All in.", 2)
    report = parent_saw(world).text
    assert report.index("One.") < report.index("Task 2: failed") < report.index("Three.")
    assert occurrence.cost_usd == world.sim.bill(world.prices)


async def test_children_run_together_on_the_parents_prefix_and_the_default_ttl(world):
    family(world, tasks(8), lambda asked: Say("Done.", seconds=60))
    await world.run()

    parent, *rest = world.calls
    own = [call for call in rest if is_child(call.asked)]
    assert len(own) == 8
    assert len({call.started_at for call in own}) == 1
    assert {call.billed.cache_read for call in own} == {parent.billed.cache_write_1h}
    assert {ttl for call in own for _, ttl in markers(call)} == {"5m"}


async def test_each_attempt_is_counted_once_under_the_session_that_made_it(world):
    family(world, tasks(2), lambda asked: Say("Done.", output_tokens=1000))
    occurrence = await world.run()
    attempts = world.all(Attempt)
    assert sorted(each.source for each in attempts) == ["child", "child", "scheduled", "scheduled"]
    assert len({each.session_id for each in attempts}) == 3
    assert sum(each.cost_usd for each in attempts) == occurrence.cost_usd


async def test_the_parent_holds_no_worker_while_it_waits(world):
    setting(world, "[runtime]\nmax_concurrent_runs = 1")
    family(world, tasks(3), lambda asked: Say("Done.", seconds=10))
    assert (await world.run()).status == "succeeded"
    assert [each.status for each in children(world)] == ["succeeded"] * 3


async def test_a_child_is_refused_what_it_was_not_given_and_cannot_delegate(world):
    tries = Say(tool_use("work"), tool_use("other"), tool_use("delegate", tasks=tasks(1)))
    family(world, [{"objective": "Look.", "tools": ["work"]}], turns(tries, Say("Done.")))
    await world.run()

    first, second = (call.asked for call in world.calls if is_child(call.asked))
    assert first.tool_names == world.calls[0].asked.tool_names
    assert [result.is_error for result in second.results] == [False, True, True]


@pytest.mark.parametrize("asked_for", [tasks(9), [{"objective": "x", "tools": ["shell"]}], []])
async def test_a_delegation_beyond_the_rules_starts_nobody(world, asked_for):
    family(world, asked_for, turns(Say("Done.")))
    await world.run()
    assert parent_saw(world).is_error
    assert not children(world)


async def test_several_delegate_calls_in_a_turn_share_the_limit_of_eight(world):
    twice = Say(*[tool_use("delegate", tasks=tasks(5))] * 2)
    world.sim.model = lambda asked: twice if asked.turn == 0 and not is_child(asked) else Say("Done.")
    await world.run()
    assert len(children(world)) == 5


async def test_a_child_has_twelve_calls(world):
    family(world, tasks(1), lambda asked: Say("Noted.", tool_use("work", n=asked.turn)))
    assert (await world.run()).status == "succeeded"
    assert children(world)[0].progress.model_calls == 12
    assert "partial (model_calls)" in parent_saw(world).text


async def test_a_child_has_900_seconds(world):
    family(world, tasks(1), turns(Say(tool_use("work", seconds=3000)), Say("So far.")))
    await world.run()
    (child,) = children(world)
    assert (child.outcome.reason, child.outcome.result) == ("run_time", "So far.")
    assert 700 < (child.ended_at - child.started_at).total_seconds() <= 900


async def test_children_end_in_time_for_their_parents_wrap_up(world):
    setting(world, schedule='[limits]\nrun_time = "200s"')
    family(world, tasks(2), turns(Say(tool_use("work", seconds=3000)), Say("So far.")))
    occurrence = await world.run()
    assert "So far." in parent_saw(world).text
    assert (occurrence.ended_at - occurrence.started_at).total_seconds() <= 200


async def test_greedy_children_share_a_small_cap_and_leave_the_parent_its_answer(world):
    setting(world, schedule="[limits]\ncost_usd = 0.5")
    family(
        world,
        tasks(3),
        lambda asked: Say("Noted.", tool_use("work", n=asked.turn), output_tokens=asked.body["max_tokens"]),
    )
    occurrence = await world.run()
    assert occurrence.result == "All in."
    assert occurrence.cost_usd <= Decimal("0.5")
    assert parent_saw(world).text.count("partial (cost_usd)") == 3


async def test_children_can_run_on_a_cheaper_model(world):
    world.prices = None
    setting(world, schedule='child_model = "claude-haiku-4-5"\nthinking = "adaptive"')
    family(world, tasks(1), turns(Say("Done.")))
    await world.run()
    body = world.calls[1].asked.body
    assert (body["model"], "thinking" in body) == ("claude-haiku-4-5", False)


async def test_a_child_without_a_server_tool_is_not_sent_it(world):
    world.schedule('tools = ["work", "web_search", "delegate"]')
    family(world, [{"objective": "Look.", "tools": ["work"]}], turns(Say("Done.")))
    await world.run()
    assert "web_search" not in world.calls[1].asked.tool_names
    assert world.events("context.rewritten")[0].fields["action"] == "limit_server_tools"


async def test_cancelling_cascades_and_nothing_is_sent_afterwards(world):
    slow = {"1": Say(tool_use("work", seconds=600)), "2": Say("Slow.", seconds=200)}
    family(world, tasks(2), lambda asked: slow[asked.first_text[-1]])
    async with world.daemon():
        await world.start()
        await world.sleep("1m")
        await world.do(lambda tx: control.cancel(tx, world.occurrences()[0]))
        await world.sleep("1s")
        sent, (cancelled,) = len(world.calls), world.occurrences()
        await world.sleep("8h")

    assert (cancelled.status, cancelled.reason) == ("cancelled", "requested")
    assert [each.status for each in children(world)] == ["cancelled"] * 2
    assert len(world.calls) == sent
    assert cancelled.cost_usd == sum(each.cost_usd for each in world.all(Attempt) if each.occurrence_id)


@pytest.mark.parametrize("count", [2, 8])
async def test_children_can_search_within_the_default_cap(world, count):
    world.schedule('tools = ["delegate", "web_search", "web_fetch"]')
    family(world, tasks(count), turns(Say("Found.", seconds=20)))
    await world.run()
    assert [each.status for each in children(world)] == ["succeeded"] * count


async def test_children_that_queue_past_their_parents_time_do_not_make_it_late(world):
    setting(world, "[runtime]\nmax_concurrent_runs = 2", '[limits]\nrun_time = "100s"')
    family(world, tasks(8), turns(Say("Slow.", seconds=999)))
    occurrence = await world.run()
    assert occurrence.result == "All in."
    assert (occurrence.ended_at - occurrence.started_at).total_seconds() <= 100
