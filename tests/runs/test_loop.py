from itertools import pairwise

import pytest

from tests.support.prefixes import cache_key, markers
from warmcron.simulator.script import Say, finish, in_order, redacted_thinking, thinking, tool_use
from warmcron.store.records import Session
from warmcron.tools.tool import Output


@pytest.fixture(autouse=True)
def one_schedule(world):
    world.configure(system_tokens=2000)
    world.tool()
    world.schedule('tools = ["work"]')


async def test_a_tool_round_trip_ends_in_a_typed_report(world):
    world.script(Say("Looking.", tool_use("work", n=7)), Say(finish("Seven.")))
    occurrence = await world.run()

    assert (occurrence.status, occurrence.result) == ("succeeded", "Seven.")
    assert (occurrence.model_calls, occurrence.tool_calls) == (2, 1)
    assert occurrence.cost_usd == world.sim.bill(world.prices)
    assert [result.text for result in world.calls[1].asked.results] == ["result 7"]
    (session,) = world.all(Session)
    assert session.schedule_id == "job"


async def test_each_request_extends_the_one_before_byte_for_byte_and_reads_it(world):
    world.script(*(Say(thinking("Hm."), tool_use("work", n=n)) for n in range(4)), Say("Done."))
    await world.run()

    for before, after in pairwise(world.calls):
        assert cache_key(after).startswith(cache_key(before))
        assert after.billed.cache_read >= before.billed.cache_read + before.billed.cache_write_5m
    assert not world.events("cache.miss")


async def test_the_prefix_is_marked_for_an_hour_and_the_history_by_default(world):
    world.script(Say(tool_use("work")), Say("Done."))
    await world.run()
    assert [markers(call) for call in world.calls] == [
        [("tools", "1h"), ("system", "1h"), ("messages", "5m")]
    ] * 2


async def test_thinking_blocks_return_unchanged(world):
    world.script(Say(thinking(""), redacted_thinking(), tool_use("work")), Say("Done."))
    assert (await world.run()).status == "succeeded"  # the simulator checks each signature
    sent_back = world.calls[1].asked.body["messages"][1]["content"]
    assert [block["type"] for block in sent_back] == ["thinking", "redacted_thinking", "tool_use"]


async def test_model_effort_and_thinking_reach_the_request(world):
    world.prices = None
    world.schedule('model = "claude-opus-4-6"\neffort = "low"\nthinking = 2000')
    await world.run()
    body = world.calls[0].asked.body
    assert body["model"] == "claude-opus-4-6"
    assert body["thinking"] == {"type": "enabled", "budget_tokens": 2000}
    assert body["output_config"] == {"effort": "low"}


@pytest.mark.parametrize(
    ("reply", "status", "reason", "result"),
    [
        (Say("Plain words."), "succeeded", None, "Plain words."),
        (Say("Cut here", stop_reason="stop_sequence"), "succeeded", None, "Cut here"),
        (Say("Stray words.", finish("", "quiet")), "quiet", None, None),
        (Say(finish("No access.", "failed")), "failed", "agent_failed", "No access."),
        (Say(), "failed", "empty_answer", None),
        (Say(" \n"), "failed", "empty_answer", None),
        (Say(thinking("Only this.")), "failed", "empty_answer", None),
        (Say(finish(" ")), "failed", "empty_answer", None),
        (Say("Half an ans", stop_reason="refusal"), "failed", "refusal", None),
        (Say("So far", stop_reason="model_context_window_exceeded"), "partial", "context_window", "So far"),
        (Say("So far", stop_reason="something_new"), "failed", "unexpected_stop", "So far"),
        (Say("Too lo", stop_reason="max_tokens"), "partial", "max_tokens", "Too lo"),
    ],
)
async def test_each_kind_of_reply_has_its_outcome(world, reply, status, reason, result):
    world.script(reply)
    occurrence = await world.run()
    assert (occurrence.status, occurrence.reason, occurrence.result) == (status, reason, result)


@pytest.mark.parametrize("stop_reason", ["max_tokens", "schema_enforcement_failed", "server_timeout"])
async def test_a_call_in_a_broken_reply_is_not_run(world, stop_reason):
    ran = []
    world.tools["work"] = lambda **arguments: ran.append(arguments) or "ran"
    world.sim.model = in_order(Say(tool_use("work"), stop_reason=stop_reason), Say("Recovered."))
    assert (await world.run()).result == "Recovered."
    assert not ran


async def test_a_paused_turn_is_sent_back_as_it_is(world):
    searching = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
    world.schedule('tools = ["web_search"]')
    world.script(Say("Searching.", searching, stop_reason="pause_turn"), Say("Found."))
    assert (await world.run()).result == "Found."
    assert world.calls[1].asked.body["messages"][-1]["role"] == "assistant"


async def test_a_failed_tool_does_not_fail_a_run_that_recovers(world):
    world.tools["work"] = lambda: Output("It broke.", is_error=True)
    world.script(Say(tool_use("work")), Say("Done another way."))
    assert (await world.run()).status == "succeeded"
    assert world.calls[1].asked.results[0].is_error


@pytest.mark.parametrize("call", [tool_use("shell", command="ls"), tool_use("work", n="seven")])
async def test_an_unlisted_tool_or_bad_input_is_refused_at_once(world, call):
    world.script(Say(call), Say("Done."))
    await world.run()
    assert world.calls[1].asked.results[0].is_error
    assert len(world.events("tool.call.refused")) == 1


async def test_finish_beside_a_call_that_fails_does_not_end_the_run(world):
    world.tools["work"] = lambda: Output("Push rejected.", is_error=True)
    world.script(Say(tool_use("work"), finish("Pushed.")), Say(finish("Could not push.", "failed")))
    assert (await world.run()).result == "Could not push."


async def test_finish_beside_a_call_that_works_needs_no_further_turn(world):
    world.script(Say(finish("Pushed."), tool_use("work")))
    occurrence = await world.run()
    assert (occurrence.result, occurrence.model_calls, occurrence.tool_calls) == ("Pushed.", 1, 1)


async def test_a_step_beyond_the_lookback_still_reads_the_history(world):
    many = [block for n in range(15) for block in (f"Step {n}.", tool_use("work", n=n))]
    world.schedule('tools = ["work"]\nsystem = "Own text."')
    world.script(Say(tool_use("work")), Say(*many), Say("Done."))
    await world.run()
    assert len(markers(world.calls[2])) == 4
    assert not world.events("cache.miss")


async def test_two_occurrences_differ_only_after_the_prompt(world):
    await world.run()
    await world.sleep("15m")
    await world.run()
    first, second = (call.asked.body for call in world.calls)
    assert first["messages"][0]["content"][0] == second["messages"][0]["content"][0]
    assert first["messages"][0]["content"][1] != second["messages"][0]["content"][1]
    assert world.calls[1].billed.cache_read == world.calls[0].billed.cache_write_1h > 2000
    assert len({event.fields["prefix_hash"] for event in world.events("context.frozen")}) == 1


async def test_with_the_cache_off_nothing_is_marked(world):
    world.schedule('[cache]\npolicy = "off"')
    await world.run()
    assert markers(world.calls[0]) == []


async def test_a_secret_reaches_neither_the_model_nor_the_result(world):
    key = world.environ["ANTHROPIC_API_KEY"]
    world.tools["work"] = lambda: f"The key is {key}."
    world.script(Say(tool_use("work")), Say(f"I guess {key}."))
    assert (await world.run()).result == "I guess [secret]."
    assert world.calls[1].asked.results[0].text == "The key is [secret]."


async def test_a_tools_secret_stays_masked_after_the_config_has_forgotten_it(world):
    world.environ["DEPLOY_PHRASE"] = "open-sesame-please"
    tool = '[tools.show]\ndescription = "Shows."\ncommand = ["printenv", "DEPLOY_PHRASE"]'
    world.configure(f'{tool}\nsecrets = ["DEPLOY_PHRASE"]\napproval = true')
    world.schedule('tools = ["show"]')
    world.script(Say(tool_use("show")), Say("Done."))
    async with world.daemon():
        await world.start()
        await world.sleep("1s")

    world.configure()
    world.schedule()
    await world.answer()
    async with world.daemon():
        await world.sleep("3s")
    assert world.calls[1].asked.results[0].text.strip() == "[secret]"
