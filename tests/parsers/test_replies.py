"""Whatever a provider streams becomes a failure, or a reply that can be priced and stored."""

from dataclasses import astuple

import anyio
import msgspec
from hypothesis import example, given
from hypothesis import strategies as st

from tests.parsers.support import damaged, json_of, pieces, seeded
from warmcron.budget.registry import built_in_models
from warmcron.providers.anthropic import replies as anthropic
from warmcron.providers.failures import failure_of
from warmcron.providers.openai import replies as openai
from warmcron.providers.provider import Progress, Reply
from warmcron.providers.sending import attempt
from warmcron.providers.tool_input import tool_input

USAGE = {
    "input_tokens": 9,
    "output_tokens": 1,
    "cache_read_input_tokens": 5,
    "cache_creation_input_tokens": 3,
}
EVENTS = [
    {"type": "message_start", "message": {"id": "m", "usage": USAGE}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a"}},
    {
        "type": "content_block_start",
        "index": 1,
        "content_block": {"type": "tool_use", "id": "t", "name": "n", "input": {}},
    },
    {"type": "content_block_delta", "index": 1, "delta": {"type": "input_json_delta", "partial_json": "{}"}},
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 7}},
]
CALL = {"index": 0, "id": "t", "function": {"name": "n", "arguments": "{}"}, "extra_content": {"a": "b"}}
CHUNKS = [
    {"id": "m", "choices": [{"delta": {"content": "a", "reasoning_details": [{"type": "r", "text": "b"}]}}]},
    {"choices": [{"delta": {"tool_calls": [CALL]}, "finish_reason": "stop"}]},
    {"usage": {"prompt_tokens": 9, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 5}}},
]


def outcome_of(assembler, events, finish):
    async def exchange():
        for event in events:
            assembler.take(event)
        return finish()

    return anyio.run(lambda: attempt(exchange(), Progress(), OSError))


def assert_usable(reply):
    if isinstance(reply, Reply):
        msgspec.json.encode([reply.id, reply.content, reply.stop_reason, reply.refusal])
        assert isinstance(reply.id, str | None)
        for tokens in (reply.first_pass, *(reply.usage.passes if reply.usage else ())):
            assert all(isinstance(count, int) and 0 <= count < 2**31 for count in astuple(tokens)[:5])
        for block in reply.content:
            assert isinstance(block["type"], str)
            if block["type"] == "text":
                assert isinstance(block["text"], str)
            if block["type"] == "tool_use":
                assert [type(block[key]) for key in ("id", "name", "input")] == [str, str, dict]


@seeded
@given(damaged(EVENTS, json_of(["type"], ["7", "text"], most=2)))
def test_a_damaged_stream_of_events(events):
    assembler = anthropic.Assembler(Progress())
    assert_usable(outcome_of(assembler, events, assembler.reply))


@seeded
@given(damaged(CHUNKS, json_of(["type"], ["7", "\ud83d"], most=2)))
@example(
    [{"choices": [{"delta": {"reasoning_details": [{"text": half}]}}]} for half in "\ud83d\ude00"] + CHUNKS
)
def test_a_damaged_stream_of_chunks(chunks):
    assembler = openai.Assembler(Progress(), turn=1)
    assert_usable(outcome_of(assembler, chunks, assembler.outcome))


@seeded
@given(pieces("<think>", "</think>", "<", "a", "\n", "\ud83d\ude00", most=6), st.integers(0, 20))
def test_a_reply_is_the_same_wherever_its_text_is_split(text, at):
    def content(*parts):
        assembler = openai.Assembler(Progress(), turn=1)
        for part in parts:
            assembler.take({"choices": [{"delta": {"content": part}}]})
        assembler.take({"choices": [{"finish_reason": "stop"}]})
        return assembler.outcome().content

    assert content(text[:at], text[at:]) == content(text)


@seeded
@given(pieces("[", "]", "1", "0", ".", "e", "-", "999", '"', "\\ud800", "\\u0000", ",", "9" * 5000, most=5))
def test_a_tools_input_is_garbled_or_reads_back(value):
    if (parsed := tool_input(f'{{"a": {value}}}')) is not None:
        assert tool_input(msgspec.json.encode(parsed).decode()) == parsed


@seeded
@given(
    json_of(["error", "message", "type", "request_id"], ["a", "\ud83d"]),
    pieces("1", "-", "nan", "e999", most=2),
)
@example({"error": {"message": "Cut at \ud83d"}}, "")
def test_any_error_becomes_a_failure_that_can_be_stored(body, retry_after):
    model = built_in_models()["claude-sonnet-5-5"]
    assert failure_of(500, body, {"retry-after": retry_after}, model).message.encode()
