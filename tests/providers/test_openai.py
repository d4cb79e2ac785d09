"""Runs on an OpenAI-compatible server, through the daemon and the real SDK."""

import json
from contextlib import asynccontextmanager
from decimal import Decimal
from itertools import pairwise

import pytest

from tests.support.chat_server import DROP, HANG, ChatServer, Refuse, calls, delta, piece, says, usage
from tests.support.prefixes import markers
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.store.records import Attempt, Prefix

DONE = says("Done.")
OOPS = {"error": {"type": "server_error", "message": "Oops."}}
LOCAL = 'model = "local"\ntools = ["work"]\n'


@asynccontextmanager
async def serving(world, *replies, keys="", schedule=LOCAL):
    world.prices = None
    async with ChatServer(*replies).serve() as server:
        world.configure(server.table(keys), system_tokens=5000)
        world.tool(timeout='"1h"')
        world.schedule(schedule, when='every = "1h"')
        yield server


async def test_each_request_extends_the_one_before_and_holds_no_cache_hint(world):
    replies = [[delta(content="Looking."), *calls("work", n=1)], calls("work", n=2), DONE]
    async with serving(world, *replies, schedule=LOCAL + 'effort = "low"\nsystem = "Be brief."') as server:
        occurrence = await world.run()
        streamed = []
        await world.ask(occurrence, "Why?", streamed.append)
    assert (occurrence.status, occurrence.result, streamed) == ("succeeded", "Done.", ["Do", "ne."])
    assert len(server.received) == 4
    for before, after in pairwise(each.raw for each in server.received):
        assert after.startswith(before[: before.rindex(b'],"max_tokens"')])
        assert b"cache_control" not in after
    body = server.received[1].body
    assert (body["reasoning_effort"], body["stream_options"]) == ("low", {"include_usage": True})
    system, user, asking, result = body["messages"]
    assert system["content"].endswith("\n\nBe brief.")
    assert user["content"].startswith("Do the job.\n\n")
    call = {"id": "call_work", "type": "function", "function": {"name": "work", "arguments": '{"n":1}'}}
    assert asking == {"role": "assistant", "content": "Looking.", "tool_calls": [call]}
    assert result == {"role": "tool", "tool_call_id": "call_work", "content": "result 1"}


async def test_a_provider_that_caches_by_itself_gets_no_cache_planning(world):
    async with serving(world, *[calls("work", seconds=900), DONE] * 3) as server, world.daemon():
        await world.sleep("3h 30m")
    assert [each.status for each in world.occurrences()] == ["succeeded"] * 3
    assert len(server.received) == len(world.all(Attempt)) == 6
    assert not world.all(Prefix)
    for event in ("cache.miss", "cache.ttl.decided", "cache.keepalive.stopped"):
        assert not world.events(event)


async def test_runs_on_one_prefix_do_not_wait_for_a_first_writer(world):
    async with serving(world, [HANG]) as server:
        world.schedule(LOCAL, name="twin")
        async with world.daemon():
            await world.start()
            await world.start("twin")
            await world.sleep("5s")
            assert len(server.received) == 2
    assert all(attempt.cost_usd == attempt.reserved_usd > 0 for attempt in world.all(Attempt))


@pytest.mark.parametrize(
    ("keys", "counts", "micro_usd"),
    [
        ("", usage(cached_tokens=800, cache_write_tokens=100), 2100),
        ("cache_read_per_mtok = 0.5", usage(cached_tokens=800), 900),
        ("cache_write_per_mtok = 3", usage(cached_tokens=800, cache_write_tokens=100), 2200),
        ("cache_write_per_mtok = 3", usage(cached_tokens=800, cache_write_tokens=900), 2300),
        ("", {"usage": {"prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1100}}, 3000),
    ],
)
async def test_every_kind_of_token_has_its_price(world, keys, counts, micro_usd):
    async with serving(world, [delta("stop", content="Done."), counts], keys=keys):
        await world.run()
    (attempt,) = world.all(Attempt)
    assert (attempt.cost_usd, attempt.estimated) == (Decimal(micro_usd) / 10**6, False)


@pytest.mark.parametrize(
    "ending",
    [[], [DROP], [HANG], [usage(0, 0)], [usage(completion=-5)], [usage(10**19)], [OOPS], [{"choices": [7]}]],
)
async def test_a_finished_reply_without_real_counts_is_kept_and_costs_its_reservation(world, ending):
    async with serving(world, [usage(completion=1), delta("stop", content="Done."), *ending]):
        assert (await world.run()).result == "Done."
    (attempt,) = world.all(Attempt)
    assert (attempt.cost_usd, attempt.estimated) == (attempt.reserved_usd, True)


async def test_counts_are_not_undone_by_a_later_chunk_without_real_ones(world):
    async with serving(world, [*DONE, usage(0, 0)]):
        await world.run()
    (attempt,) = world.all(Attempt)
    assert (attempt.input_tokens, attempt.estimated) == (1000, False)


async def test_a_stream_that_stays_open_after_its_usage_is_complete(world):
    async with serving(world, [*DONE, HANG]):
        assert (await world.run()).result == "Done."
    (attempt,) = world.all(Attempt)
    assert (attempt.ended_at - attempt.started_at).total_seconds() < 5  # of virtual time


@pytest.mark.parametrize(
    "ending", [[], [DROP], [OOPS], [{"choices": [7]}], [delta("error")], [delta("abort"), usage()]]
)
async def test_a_broken_stream_is_charged_its_reservation_and_tried_again(world, ending):
    async with serving(world, [delta(content="Hal"), *ending], DONE):
        assert (await world.run()).result == "Done."
    broken, _ = world.all(Attempt)
    assert broken.cost_usd == broken.reserved_usd > 0


async def test_a_server_that_is_down_costs_nothing(world):
    async with serving(world, DONE, schedule=LOCAL + 'limits.run_time = "10s"'):
        pass
    assert (await world.run()).status == "failed"
    assert {attempt.cost_usd for attempt in world.all(Attempt)} == {0}


async def test_a_rate_limit_is_waited_out_by_the_run_and_not_by_the_sdk(world):
    async with serving(world, Refuse(429, {"message": "Slow."}, {"retry-after": "30"}), DONE) as server:
        assert (await world.run()).status == "succeeded"
    refused, answered = world.all(Attempt)
    assert (len(server.received), refused.cost_usd) == (2, 0)
    assert (answered.started_at - refused.started_at).total_seconds() >= 30


@pytest.mark.parametrize(
    ("reply", "reason", "detail"),
    [
        (Refuse(429, {"message": "No credit.", "code": "insufficient_quota"}), "spend_limit", "No credit."),
        (Refuse(400, {"message": "Long.", "code": "context_length_exceeded"}), "context_window", "Long."),
        (Refuse(400, {"message": "Long.", "type": "exceed_context_size_error"}), "context_window", "Long."),
        (Refuse(401, "Who?"), "provider_error", "api_key_env"),
        (Refuse(404, {"message": "No such model."}), "provider_error", "base_url"),
        ([{"error": {"message": "Bad.", "type": "BadRequestError", "code": 400}}], "provider_error", "Bad."),
        ([{"error": {"message": "No credit.", "code": 402}}], "spend_limit", "No credit."),
        (says("Well", "content_filter"), "refusal", "refused"),
        ([delta("stop", refusal="Not that."), usage()], "refusal", "Not that."),
        (says("Well", "brand_new"), "unexpected_stop", "brand_new"),
    ],
)
async def test_a_lasting_fault_ends_the_run_with_its_reason(world, reply, reason, detail):
    async with serving(world, calls("work"), reply) as server:
        occurrence = await world.run()
    assert (occurrence.reason, len(server.received)) == (reason, 2)
    assert detail in occurrence.detail


async def test_a_server_that_wants_the_newer_name_for_the_output_limit_gets_it(world):
    refusal = Refuse(400, {"message": "'max_tokens' is not supported. Use 'max_completion_tokens'."})
    async with serving(world, refusal, calls("work"), DONE) as server:
        assert (await world.run()).status == "succeeded"
    limits = [[key for key in each.body if key.startswith("max_")] for each in server.received]
    assert limits == [["max_tokens"], ["max_completion_tokens"], ["max_completion_tokens"]]


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("work", '{"n":1}', index=0), piece("work", '{"n":2}', index=1)],
        [piece("work", '{"n":'), piece(None, "1}"), piece("work", '{"n":2}')],
        [piece("work", '{"n":1}', index=0, id="a"), piece("work", '{"n":2}', index=0, id="b")],
        [piece("work", {"n": 1}, index=0, id="a"), piece("work", {"n": 2}, index=1, id="a")],
        [piece("work", '{"n":', index=0), piece("work", '{"n":2}', index=1), piece("work", "1}", index=0)],
    ],
    ids=["no ids", "no indexes", "one index", "one id, and objects", "interleaved, and names repeated"],
)
async def test_tool_calls_survive_the_quirks_of_compatible_servers(world, pieces):
    async with serving(world, [*pieces, delta("stop"), usage()], DONE) as server:
        assert (await world.run()).status == "succeeded"
    asking, *results = server.received[1].body["messages"][2:]
    ids = [call["id"] for call in asking["tool_calls"]]
    assert len(set(filter(None, ids))) == 2
    assert [(each["tool_call_id"], each["content"]) for each in results] == [
        (ids[0], "result 1"),
        (ids[1], "result 2"),
    ]


@pytest.mark.parametrize(
    ("name", "arguments", "finish_reason"),
    [("work", '{"n": ', "tool_calls"), ("work", "[1]", "stop"), (None, "{}", "stop"), ("work", "", "length")],
)
async def test_a_garbled_or_cut_off_call_is_answered_with_an_error(world, name, arguments, finish_reason):
    async with serving(world, [piece(name, arguments), delta(finish_reason), usage()], DONE) as server:
        assert (await world.run()).status == "succeeded"
    asking, result = server.received[1].body["messages"][2:]
    assert json.loads(asking["tool_calls"][0]["function"]["arguments"]) == {}
    assert result["content"].startswith("Error: ")


async def test_a_character_that_is_split_between_chunks_is_whole_again(world):
    async with serving(world, [delta(content="\ud83d"), delta("stop", content="\ude00\ud83d"), usage()]):
        assert (await world.run()).result == "\U0001f600\ufffd"


@pytest.mark.parametrize("setting", ['effort = "none"', ""])
async def test_a_model_that_takes_tools_only_without_reasoning_can_run(world, setting):
    refusal = Refuse(400, {"message": "Function tools are not supported. Set reasoning_effort to 'none'."})
    replies = [*[refusal] * (not setting), calls("work"), DONE]
    async with serving(world, *replies, schedule=LOCAL + setting) as server:
        assert (await world.run()).status == "succeeded"
    assert [each.body.get("reasoning_effort") for each in server.received[-2:]] == ["none", "none"]


async def test_an_effort_that_the_schedule_set_is_never_lowered(world):
    refusal = Refuse(400, {"message": "Function tools are not supported. Set reasoning_effort to 'none'."})
    async with serving(world, refusal, schedule=LOCAL + 'effort = "high"') as server:
        occurrence = await world.run()
    assert (occurrence.reason, len(server.received)) == ("provider_error", 1)


async def test_reasoning_goes_back_with_its_tool_calls_in_the_fields_that_it_came_in(world):
    signed = {"google": {"thought_signature": "c2ln"}}
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "AA=="}
    reply = [
        delta(reasoning_content="First ", reasoning_details=[text | {"text": "First ", "signature": None}]),
        delta(reasoning_content="look.", reasoning_details=[text | {"text": "look.", "signature": "s"}]),
        delta(reasoning_details=[sealed, sealed], extra_content=signed),
        piece("work", "{}", id="a", extra_content=signed),
        piece("work", "{}", id="b"),
        delta("stop"),
        usage(),
    ]
    async with serving(world, reply, [delta(reasoning_content="Good."), *DONE]) as server:
        assert (await world.run()).result == "Done."
    call = {"type": "function", "function": {"name": "work", "arguments": "{}"}}
    assert server.received[1].body["messages"][2] == {
        "role": "assistant",
        "content": None,
        "tool_calls": [call | {"id": "a", "extra_content": signed}, call | {"id": "b"}],
        "reasoning_content": "First look.",
        "extra_content": signed,
        "reasoning_details": [text | {"text": "First look.", "signature": "s"}, sealed, sealed],
    }


@pytest.mark.parametrize(
    ("pieces", "answer"),
    [
        (
            [
                [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}],
                [{"type": "text", "text": "Do"}],
                "ne.",
            ],
            "Done.",
        ),
        (["\n<th", "ink>Hm.</think>\n\n", "Done."], "Done."),
        (["<thought>Hm.</thought>Done."], "Done."),
        (["<b>Done.</b>"], "<b>Done.</b>"),
        (["Strip <think> and\n</think>\ntags."], "Strip <think> and\n</think>\ntags."),
    ],
)
async def test_the_answer_is_the_text_without_the_reasoning(world, pieces, answer):
    async with serving(world, [*(delta(content=each) for each in pieces), delta("stop"), usage()]):
        occurrence, streamed = await world.run(), []
        await world.ask(occurrence, "Why?", streamed.append)
    assert occurrence.result == "".join(streamed) == answer


async def test_reasoning_whose_opening_tag_was_in_the_prompt_is_no_part_of_the_report(world):
    async with serving(world, says("Hm.\n</think>\n\nDone.")):
        assert (await world.run()).result == "Done."


@pytest.mark.parametrize("reply", [[delta("stop", reasoning_content="Hm."), usage()], says("<think>Hm.")])
async def test_reasoning_alone_is_no_report(world, reply):
    async with serving(world, reply):
        occurrence = await world.run()
    assert (occurrence.status, occurrence.result) == ("failed", None)


@pytest.mark.parametrize("chunk", [{"choices": [7]}, delta(content=[{"type": "audio"}]), delta(content=7)])
async def test_a_reply_that_cannot_be_parsed_is_bought_only_twice(world, chunk):
    async with serving(world, Refuse(503, "Busy."), [chunk]) as server:
        occurrence = await world.run()
    assert (occurrence.reason, len(server.received)) == ("provider_error", 3)
    assert "not a message" in occurrence.detail


async def test_a_claude_parent_can_have_a_child_on_another_provider(world):
    world.script(Say(tool_use("delegate", tasks=[{"objective": "Look."}])), Say(finish("All in.")))
    schedule = 'child_model = "local"\ntools = ["delegate"]\nthinking = "adaptive"'
    async with serving(world, calls("work"), says("Seen."), schedule=schedule) as server:
        assert (await world.run()).result == "All in."
    assert "Seen." in world.calls[1].asked.results[0].text
    assert b"thinking" not in server.received[0].raw
    assert not world.events("cache.miss")


async def test_a_claude_child_of_another_providers_parent_has_markers(world):
    schedule = 'model = "local"\nchild_model = "claude-sonnet-5-5"\ntools = ["delegate"]'
    async with serving(world, calls("delegate", tasks=[{"objective": "Look."}]), DONE, schedule=schedule):
        assert (await world.run()).status == "succeeded"
    assert markers(world.calls[0]) == [("tools", "5m"), ("system", "5m"), ("messages", "5m")]
