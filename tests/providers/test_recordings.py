"""Real API exchanges, served again on loopback to the adapter."""

import json
import os
from contextlib import aclosing
from decimal import Decimal
from pathlib import Path

import anthropic
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from warmcron.budget.pricing import price
from warmcron.budget.registry import registry_with
from warmcron.context.plan import Plan
from warmcron.context.request import Request
from warmcron.context.transcript import Message, text_block
from warmcron.providers.anthropic.client import AnthropicProvider
from warmcron.providers.endpoint import Endpoint
from warmcron.providers.platforms.direct import Direct
from warmcron.providers.provider import Fault, Progress

FOLDER = os.environ.get("WARMCRON_TEST_RECORDINGS")
REGISTRY = registry_with({})
PLAN = Plan("m", tools=({"name": "finish"},))
HELLO = (Message.of("user", [text_block("Hello.")]),)

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(not FOLDER, reason="WARMCRON_TEST_RECORDINGS is not set")]


def recorded(pattern):
    paths = sorted(Path(FOLDER).glob(f"{pattern}.jsonl"))
    assert paths
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def serving(exchange):
    async def answer(request):
        if "sse" in exchange:
            return web.Response(text=exchange["sse"], content_type="text/event-stream")
        return web.json_response(exchange["response"], status=exchange["status"])

    app = web.Application()
    app.router.add_post("/v1/messages", answer)
    return Server(app, host="127.0.0.1")


async def replay(exchange):
    async with (
        serving(exchange) as server,
        aclosing(AnthropicProvider(Direct(Endpoint(str(server.make_url("")), "dummy")))) as provider,
    ):
        request = Request(
            PLAN, HELLO, max_tokens=10 if "sse" in exchange else 0
        )  # only pings are not streamed
        return await provider.send(request, REGISTRY.models["claude-sonnet-5-5"], Progress())


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value


async def test_every_stream_gives_the_content_that_the_sdk_makes_of_it():
    streams = [each for each in recorded("*") if "sse" in each]
    assert len(streams) > 5
    for exchange in streams:
        async with serving(exchange) as server:
            client = anthropic.AsyncAnthropic(api_key="dummy", base_url=str(server.make_url("")))
            async with client, client.beta.messages.stream(model="m", max_tokens=1, messages=[]) as stream:
                expected = (await stream.get_final_message()).to_dict(mode="json", warnings=False)
        reply = await replay(exchange)
        assert without_nulls(reply.content) == without_nulls(expected["content"])
        assert reply.stop_reason == expected["stop_reason"]


async def test_every_answer_has_its_usage_read():
    for exchange in recorded("*"):
        if exchange["status"] == 200:
            assert (await replay(exchange)).usage.total.prompt > 0


@pytest.mark.parametrize(
    ("name", "five_minutes", "one_hour", "searches"),
    [
        ("cache-mixed-ttl", 19, 4544, 0),
        ("cache-mixed-ttl-tools", 336, 9366, 0),
        ("cache-web-search-server-breakpoint-sse", 17_269, 0, 1),
        ("compaction-threshold-cache-write", 55_096, 0, 0),
    ],
)
async def test_writes_are_split_by_ttl_wherever_the_api_reports_them(name, five_minutes, one_hour, searches):
    usage = (await replay(recorded(name)[0])).usage
    assert (usage.total.cache_write_5m, usage.total.cache_write_1h) == (five_minutes, one_hour)
    assert usage.web_searches == searches


@pytest.mark.parametrize(
    ("name", "micro_usd"),
    [
        ("inference-geo-us", Decimal("1.1") * (18 * 2 + 4 * 10)),
        ("advisor-iterations", (1128 + 1262) * 2 + (110 + 11) * 10 + 2518 * 5 + 22 * 25),
    ],
)
async def test_geography_and_each_iterations_model_set_the_price(name, micro_usd):
    exchange = recorded(name)[0]
    usage = (await replay(exchange)).usage
    assert price(REGISTRY, exchange["request"]["model"], usage) * 1_000_000 == micro_usd


async def test_no_recorded_error_is_taken_for_a_passing_one():
    faults = [(await replay(each)).fault for each in recorded("error-*") if each["status"] != 200]
    assert set(faults) == {Fault.PERMANENT, Fault.TOO_LONG}
