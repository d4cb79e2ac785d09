import subprocess
import sys
from decimal import Decimal

import anthropic
import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.simulator.support import (
    KEY,
    ask,
    assistant,
    body,
    call,
    connected,
    marked,
    result,
    text,
    tool,
    user,
)
from warmcron.simulator.script import Broken, Fail, Say, finish, in_order, thinking, tool_use, turns
from warmcron.simulator.server import Billed, ModelFacts, Prices, Rules, Simulator
from warmcron.simulator.tokens import count_block, text_of

pytestmark = pytest.mark.anyio

both_ways = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def sim():
    return Simulator(turns(Say("ok")))


@pytest.fixture
async def client(sim):
    async with connected(sim) as client:
        yield client


async def event_names(client):
    stream = await client.post(
        "/v1/messages",
        cast_to=object,
        body=body(user("hi"), stream=True),
        stream=True,
        stream_cls=anthropic.AsyncStream[object],
    )
    return {event.event: event.data async for event in anthropic.AsyncStream.raw_events(stream.response)}


@settings(derandomize=True)
@given(st.integers(1, 5000), st.text())
def test_text_of_has_exactly_the_tokens_asked_for(tokens, seed):
    assert count_block(text(text_of(tokens, seed))) == tokens
    assert text_of(tokens + 1, seed) != text_of(tokens + 1, seed + "x")


@both_ways
async def test_the_sdk_reads_back_what_the_script_said(sim, client, stream):
    sim.model = turns(
        Say(thinking("hm"), "naïve\n☃", tool_use("look", name="a"), tool_use("look"), finish("bye"))
    )
    message = await ask(client, user("hi"), stream=stream)
    thought, words, *calls = message["content"]
    assert (thought["thinking"], words["text"], message["stop_reason"]) == ("hm", "naïve\n☃", "tool_use")
    assert [each["input"] for each in calls] == [{"name": "a"}, {}, {"status": "report", "text": "bye"}]
    assert len({each["id"] for each in calls}) == 3
    assert Billed.from_usage(message["usage"]) == sim.exchanges[0].billed


async def test_the_script_sees_the_conversation(sim, client):
    async def model(asked):
        return Say(str(asked.turn))

    sim.model = model
    messages = user("one", "two"), assistant(call("a")), user(result("a", "bad", is_error=True), "three")
    message = await ask(client, *messages, system="Be good.", tools=[tool("look")])
    asked = sim.exchanges[0].asked
    assert message["content"] == [text("1")]
    assert (asked.first_text, asked.last_text, asked.system_text) == ("one\ntwo", "three", "Be good.")
    assert [(each.text, each.is_error) for each in asked.results] == [("bad", True)]
    assert (asked.tool_names, asked.headers["Content-Type"]) == (["look"], "application/json")


async def test_a_ping_never_reaches_the_model_and_its_hook_can_fail_it(sim, client):
    sim.model = in_order(Say("first"), Say("last"))
    pong = await ask(client, user("hi"), max_tokens=0)
    assert (pong["content"], pong["stop_reason"], pong["usage"]["output_tokens"]) == ([], "max_tokens", 0)
    said = [(await ask(client, user("hi")))["content"][0]["text"] for _ in range(3)]
    assert said == ["first", "last", "last"]
    sim.on_ping = lambda _: Fail(429)
    with pytest.raises(anthropic.RateLimitError):
        await ask(client, user("hi"), max_tokens=0)
    assert [exchange.is_ping for exchange in sim.exchanges] == [True, False, False, False, True]


@both_ways
async def test_output_is_cut_at_max_tokens(sim, client, stream):
    sim.model = turns(Say(text_of(100), finish("bye")))
    message = await ask(client, user("hi"), max_tokens=10, stream=stream)
    assert [block["text"] for block in message["content"]] == [text_of(100)[:40]]
    assert (message["stop_reason"], message["usage"]["output_tokens"]) == ("max_tokens", 10)
    message = await ask(client, user("hi"), max_tokens=102, stream=stream)
    assert (message["stop_reason"], message["content"][1]["input"]) == ("max_tokens", {})


async def test_output_is_cut_where_the_window_ends():
    sim = Simulator(turns(Say(text_of(100))), models={"claude-test": ModelFacts(context_window=50)})
    async with connected(sim) as client:
        message = await ask(client, user("hi"))
    assert message["stop_reason"] == "model_context_window_exceeded"
    assert sim.billed.input + sim.billed.output == 50


async def test_counting_tokens_is_free_and_leaves_the_cache_alone(sim, client):
    messages = [user(marked(text_of(600)))]
    counted = await client.messages.count_tokens(model="claude-test", messages=messages)
    await ask(client, *messages)
    assert len(sim.exchanges) == 1
    assert counted.input_tokens == sim.billed.input + sim.billed.cache_write_5m


async def test_the_bill_prices_each_kind_of_token_and_outlives_the_exchanges(sim, client):
    sim.model = turns(Say("ok", output_tokens=50))
    for _ in range(2):
        await ask(client, user(marked(text_of(97))), system=[marked(text_of(1000), "1h")])
    sim.exchanges.clear()
    prices = Prices(*map(Decimal, ("4", "20", "0.2", "5", "8")))
    assert sim.bill(prices) == Decimal(6 * 4 + 100 * 20 + 220 + 100 * 5 + 1000 * 8) / 1_000_000


async def test_scripted_usage_is_reported_and_billed(sim, client):
    passes = [{"input_tokens": 10, "output_tokens": 1}, {"input_tokens": 20, "output_tokens": 2}]
    sim.model = turns(Say("ok", usage={"inference_geo": "us", "iterations": passes}))
    assert (await ask(client, user("hi")))["usage"]["inference_geo"] == "us"
    assert sim.billed == Billed(input=30, output=3)


@pytest.mark.parametrize(
    ("blocks", "category", "is_billed"), [((), "cyber", False), ((), "bio", True), (("I",), "cyber", True)]
)
async def test_a_refusal_is_billed_by_its_output_and_category(sim, client, blocks, category, is_billed):
    sim.model = turns(Say(*blocks, stop_reason="refusal", stop_details={"category": category}))
    assert (await ask(client, user("hi")))["usage"]["input_tokens"] == 7
    assert sim.billed.input == 7 * is_billed


@both_ways
async def test_a_scripted_failure_has_the_api_s_shape_and_is_free(sim, client, stream):
    sim.model = turns(Fail(429, retry_after=7, error_code="ramp_limit_exceeded"))
    with pytest.raises(anthropic.RateLimitError) as raised:
        await ask(client, user("hi"), stream=stream)
    error = raised.value.body["error"]
    assert (error["type"], error["details"]) == ("rate_limit_error", {"error_code": "ramp_limit_exceeded"})
    assert raised.value.response.headers["retry-after"] == "7"
    assert (sim.exchanges[0].status, sim.billed) == (429, Billed())


@pytest.mark.parametrize("is_billed", [True, False])
async def test_an_error_can_follow_the_200(is_billed):
    sim = Simulator(
        turns(Broken(Say("ok"), "error_event")), rules=Rules(mid_stream_error_is_billed=is_billed)
    )
    async with connected(sim) as client:
        with pytest.raises(anthropic.APIStatusError, match="overloaded_error") as raised:
            await ask(client, user("hi"), stream=True)
    assert (raised.value.status_code, sim.billed.input) == (200, 7 * is_billed)


async def test_a_stream_can_end_early_lack_usage_or_hold_unknown_events(sim, client):
    sim.model = in_order(*(Broken(Say("ok"), how) for how in ("early_end", "no_usage", "unknown_events")))
    assert list(await event_names(client))[-1] == "content_block_delta"
    assert "usage" not in "".join((await event_names(client)).values())
    assert {"future_event", "message_stop"} <= set(await event_names(client))
    assert sim.billed == Billed(input=21, output=3)


@both_ways
async def test_a_broken_connection_is_billed(sim, client, stream):
    sim.model = turns(Broken(Say("ok"), "disconnect"))
    with pytest.raises(anthropic.APIConnectionError):
        await ask(client, user("hi"), stream=stream)
    assert sim.billed == Billed(input=7, output=1)


async def test_a_request_dropped_before_the_script_answers_pays_for_its_input(sim, client):
    async def model(_):
        scope.cancel()
        await anyio.sleep_forever()

    sim.model = model
    with anyio.CancelScope() as scope:
        await ask(client, user("hi"))
    assert sim.billed == Billed(input=7)


async def test_a_mistake_in_the_script_is_raised_when_serving_ends():
    async def use():
        async with connected(Simulator(lambda _: "not a reply")) as client:
            with pytest.raises(anthropic.InternalServerError):
                await ask(client, user("hi"))

    with pytest.raises(TypeError, match="not a reply"):
        await use()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"messages": [user("hi"), assistant("ok"), user("go")]}, None),
        ({"model": "another", "system": "other"}, "model_changed"),
        ({"tools": [tool("look")], "system": "other"}, "tools_changed"),
        ({"system": "other"}, "system_changed"),
        ({"messages": [user("other")]}, "messages_changed"),
        ({"tool_choice": {"type": "none"}}, "unavailable"),
        ({"diagnostics": {"previous_message_id": "msg_gone"}}, "previous_message_not_found"),
    ],
)
async def test_diagnostics_name_the_first_difference(client, change, reason):
    first = await ask(client, user("hi"), diagnostics={"previous_message_id": None})
    request = {"diagnostics": {"previous_message_id": first["id"]}, "stream": True} | change
    found = (await ask(client, user("hi"), **request))["diagnostics"]
    assert first["diagnostics"] is None
    assert (found and found["cache_miss_reason"]["type"]) == reason


def test_a_blocking_client_can_use_a_simulator_in_a_thread(sim):
    with sim.serve_in_thread() as base_url, anthropic.Anthropic(api_key=KEY, base_url=base_url) as client:
        assert client.messages.create(**body(user("hi"))).content[0].text == "ok"


def test_the_simulator_shares_no_logic_with_the_product():
    code = (
        "import sys, warmcron.simulator.server, warmcron.simulator.virtual_time\n"
        "print(*{name.split('.')[1] for name in sys.modules if name.startswith('warmcron.')})"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, env={})
    assert set(loaded.stdout.split()) <= {"simulator", "clock", "errors"}
