"""Recorded traffic, replayed. Token counts differ, so these compare which kinds of token were billed."""

import json
import os
import re
from itertools import groupby, pairwise
from pathlib import Path

import anthropic
import httpx2
import pytest

from tests.simulator.support import KEY, ask, connected
from warmcron.simulator.script import Say, thinking, turns
from warmcron.simulator.server import Billed, ModelFacts, Simulator

FOLDER = os.environ.get("WARMCRON_TEST_RECORDINGS")
pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(not FOLDER, reason="set WARMCRON_TEST_RECORDINGS to a folder of recorded exchanges"),
]

MINIMUMS = {"claude-haiku-4-5-20251001": 4096, "claude-haiku-4-5": 4096}


def every_name():
    return sorted(path.stem for path in Path(FOLDER).glob("*.jsonl"))


def load(*names):
    lines = [line for name in names for line in Path(FOLDER, f"{name}.jsonl").read_bytes().splitlines()]
    return [json.loads(line) for line in lines]


def current(request):
    """The request without what has since been withdrawn, and without thinking that the real API signed."""
    messages = [
        message | {"content": [block for block in message["content"] if block["type"] != "thinking"]}
        if isinstance(message["content"], list)
        else message
        for message in request["messages"]
    ]
    return {key: value for key, value in request.items() if key != "temperature"} | {"messages": messages}


async def post(client, request):
    response = await client.post("/v1/messages", cast_to=httpx2.Response, body=request)
    return response.text


def opening(recorded):
    if "response" in recorded:
        return recorded["response"]
    return next(events(recorded["sse"]))["message"]


def events(sse):
    return (json.loads(line[5:]) for line in sse.splitlines() if line.startswith("data:"))


def pattern(billed):
    return {
        kind for kind in ("input", "cache_read", "cache_write_5m", "cache_write_1h") if getattr(billed, kind)
    }


async def replay(recording, models=None):
    sim = Simulator(turns(Say("ok")), models=models)
    async with connected(sim) as client:
        for recorded in recording:
            await post(client, current(recorded["request"]))
    return [exchange.billed for exchange in sim.exchanges]


async def replay_to_scale(recording):
    """Replay with the model's minimum converted to simulated tokens, at the first request's rate."""
    first = recording[0]
    (simulated,) = await replay([first])
    rate = size(simulated) / size(Billed.from_usage(opening(first)["usage"]))
    model = first["request"]["model"]
    return await replay(
        recording, {model: ModelFacts(min_cacheable_tokens=round(MINIMUMS.get(model, 1024) * rate))}
    )


def size(billed):
    return billed.input + billed.cache_read + billed.cache_write_5m + billed.cache_write_1h


def assert_alike(simulated, recording):
    real = [Billed.from_usage(opening(recorded)["usage"]) for recorded in recording]
    assert list(map(pattern, simulated)) == list(map(pattern, real))
    assert reads_all_before(simulated) == reads_all_before(real)


def reads_all_before(bills):
    return [b.cache_read == size(a) - a.input for a, b in pairwise(bills)]


@pytest.mark.parametrize(
    "names",
    [
        "cache-agent-loop-moving-marker",
        "cache-auto-5m",
        "cache-auto-1h",
        "cache-auto-1h-sse",
        "cache-mixed-ttl",
        "cache-mixed-ttl-tools",
        "cache-four-breakpoints",
        "cache-1h-thinking-write cache-1h-thinking-read-sse",
        "cache-haiku-system",
        "cache-mid-conversation-system",
        "cache-below-minimum-then-above",
        "parallel-tool-calls",
    ],
)
async def test_a_cold_recording_reads_and_writes_as_it_did(names):
    recording = load(*names.split())
    assert_alike(await replay_to_scale(recording), recording)


async def test_a_recording_that_starts_warm_reads_and_writes_as_it_did():
    recording = load("cache-auto-multi-turn")
    assert_alike((await replay_to_scale([recording[0], *recording]))[1:], recording)


async def test_every_request_that_the_api_accepted_is_accepted():
    recording = [each for each in load(*every_name()) if each["status"] == 200]
    assert len(await replay(recording)) == len(recording) > 0


async def test_diagnostics_report_changed_tools_as_they_did():
    previous, simulated, real = None, [], []
    async with connected(Simulator(turns(Say("ok")))) as client:
        for recorded in load("cache-diagnostics-tools-changed"):
            message = await ask(
                client, **recorded["request"] | {"diagnostics": {"previous_message_id": previous}}
            )
            previous = message["id"]
            for found, reply in ((simulated, message), (real, recorded["response"])):
                reason = (reply["diagnostics"] or {}).get("cache_miss_reason", {})
                found.append((reason.get("type"), set(reason)))
    assert simulated == real


async def test_a_stream_has_the_recorded_events_with_the_ttl_split_only_at_its_start():
    def outline(sse):
        seen = [event for event in events(sse) if event["type"] != "ping"]
        return [kind for kind, _ in groupby(event["type"] for event in seen)], set(seen[-2]["usage"])

    recorded, _ = load("cache-auto-1h-sse")
    async with connected(Simulator(turns(Say("ok")))) as client:
        sse = await post(client, current(recorded["request"]))
    assert outline(sse) == outline(recorded["sse"])
    assert set(opening(recorded)["usage"]) <= set(opening({"sse": sse})["usage"])


async def assert_refused_alike(client, request, recorded):
    def shape(response):
        return (
            set(response),
            response["type"],
            re.sub(r"\d+ tokens > \d+", "", json.dumps(response["error"], sort_keys=True)),
        )

    with pytest.raises(anthropic.APIStatusError) as raised:
        await post(client, request)
    assert (raised.value.status_code, shape(raised.value.body)) == (
        recorded["status"],
        shape(recorded["response"]),
    )


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("error-400-effort", KEY),
        ("error-400-prompt-too-long", KEY),
        ("error-401", "another"),
        ("error-404-model-stream-request", KEY),
    ],
)
async def test_an_error_has_the_recorded_status_and_body(name, key):
    models = {
        "claude-opus-4-6": ModelFacts(effort_levels=("low", "medium", "high", "max")),
        # The recorded request was shortened, so the window is too.
        "claude-haiku-4-5-20251001": ModelFacts(context_window=20),
    }
    (recorded,) = load(name)
    async with connected(Simulator(turns(Say("ok")), models=models, api_key=key)) as client:
        await assert_refused_alike(client, recorded["request"], recorded)


async def test_thinking_under_a_changed_system_prompt_gets_the_recorded_error():
    (recorded,) = load("error-400-thinking-binding")
    request = recorded["request"]
    async with connected(Simulator(turns(Say(thinking(), "ok")))) as client:
        first = await ask(client, request["messages"][0], system="The prompt before the date was added.")
        request["messages"][1]["content"] = first["content"]
        await assert_refused_alike(client, request, recorded)
