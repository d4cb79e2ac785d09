"""A message as server-sent events."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from warmcron.simulator.answer import Answer
from warmcron.simulator.script import Fault
from warmcron.simulator.tokens import Json

_ONLY_AT_START = ("cache_creation", "service_tier", "inference_geo", "speed")
_ONLY_AT_END = ("iterations", "server_tool_use")
_STOP_FIELDS = ("stop_reason", "stop_sequence", "stop_details")


@dataclass(frozen=True)
class Events:
    """A stream in the three parts between which time passes."""

    start: list[Json]
    first_token: list[Json]
    rest: list[Json]


def encode(events: list[Json]) -> bytes:
    return b"".join(
        b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event)) for event in events
    )


def events_of(answer: Answer, fault: Fault | None) -> Events:
    message, usage = answer.message, answer.message["usage"]
    opening: Json = message | dict.fromkeys(_STOP_FIELDS) | {"content": []}
    opening["usage"] = _without(usage, _ONLY_AT_END) | {"output_tokens": min(usage["output_tokens"] or 0, 1)}
    closing = {
        "type": "message_delta",
        "delta": {field: message[field] for field in _STOP_FIELDS},
        "usage": _without(usage, _ONLY_AT_START),
    }
    if fault is Fault.NO_USAGE:
        del opening["usage"], closing["usage"]

    last = len(message["content"]) - 1
    content = [
        event | {"index": index}
        for index, block in enumerate(message["content"])
        for event in _block_events(block, is_cut=answer.is_cut and index == last)
    ]
    rest: list[Json] = [*content[2:], closing, {"type": "message_stop"}]
    if fault is Fault.UNKNOWN_EVENTS:
        rest = [each for event in rest for each in ({"type": "future_event", "detail": {}}, event)]
    return Events([{"type": "message_start", "message": opening}, {"type": "ping"}], content[:2], rest)


def _block_events(block: Json, *, is_cut: bool) -> Iterator[Json]:
    empty: Json = {}
    deltas: list[Json] = []
    match block["type"]:
        case "text":
            empty = {"text": ""}
            deltas = _in_halves("text_delta", "text", block["text"])
        case "thinking":
            empty = {"thinking": "", "signature": ""}
            deltas = _in_halves("thinking_delta", "thinking", block["thinking"])
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        case "tool_use" | "server_tool_use":
            empty = {"input": {}}
            arguments = '{"' if is_cut else msgspec.json.encode(block["input"]).decode()
            deltas = _in_halves("input_json_delta", "partial_json", "" if arguments == "{}" else arguments)
    yield {"type": "content_block_start", "content_block": block | empty}
    for delta in deltas:
        yield {"type": "content_block_delta", "delta": delta}
    yield {"type": "content_block_stop"}


def _in_halves(kind: str, field: str, text: str) -> list[Json]:
    """Two pieces are the fewest that make a client join them."""
    middle = (len(text) + 1) // 2
    return [{"type": kind, field: piece} for piece in (text[:middle], text[middle:])]


def _without(usage: Json, keys: tuple[str, ...]) -> Json:
    return {key: value for key, value in usage.items() if key not in keys}
