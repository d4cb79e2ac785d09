"""The words in which a test, a benchmark or the demo says what the model answers."""

import itertools
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from warmcron.simulator.tokens import Json, blocks_of


def tool_use(name: str, /, **arguments: Any) -> Json:
    """A tool call. The server gives it an id."""
    return {"type": "tool_use", "name": name, "input": arguments}


def finish(text: str, status: str = "report") -> Json:
    return tool_use("finish", status=status, text=text)


def thinking(text: str = "") -> Json:
    """A thinking block. The server signs it."""
    return {"type": "thinking", "thinking": text}


def redacted_thinking() -> Json:
    return {"type": "redacted_thinking"}


class Say:
    """An answer. `seconds` is its whole duration, and `usage` is merged over the computed usage."""

    def __init__(
        self,
        *blocks: str | Json,
        stop_reason: str | None = None,
        seconds: float = 0.0,
        first_token_seconds: float = 0.0,
        output_tokens: int | None = None,
        usage: Json | None = None,
        stop_details: Json | None = None,
    ) -> None:
        self.blocks: list[Json] = [
            {"type": "text", "text": block} if isinstance(block, str) else block for block in blocks
        ]
        calls_tools = any(block["type"] == "tool_use" for block in self.blocks)
        self.stop_reason = stop_reason or ("tool_use" if calls_tools else "end_turn")
        self.seconds = max(seconds, first_token_seconds)
        self.first_token_seconds = first_token_seconds
        self.output_tokens = output_tokens
        self.usage = usage or {}
        self.stop_details = stop_details


@dataclass(frozen=True)
class Fail:
    """An HTTP error. The type and message default to the API's own for that status."""

    status: int
    type: str | None = None
    message: str | None = None
    retry_after: float | str | None = None
    error_code: str | None = None


class Fault(StrEnum):
    ERROR_EVENT = "error_event"
    EARLY_END = "early_end"
    DISCONNECT = "disconnect"
    HANG = "hang"
    NO_USAGE = "no_usage"
    UNKNOWN_EVENTS = "unknown_events"


class Broken:
    """An answer that goes wrong on its way to the client."""

    def __init__(self, say: Say, how: Fault | str) -> None:
        self.say = say
        self.how = Fault(how)


@dataclass(frozen=True)
class ToolResult:
    tool_use_id: str
    text: str
    is_error: bool


@dataclass(frozen=True, repr=False)
class Asked:
    """A request as the model sees it."""

    body: Json
    raw: bytes
    headers: Mapping[str, str]

    @property
    def turn(self) -> int:
        return sum(message["role"] == "assistant" for message in self.body["messages"])

    @property
    def first_text(self) -> str:
        return _text(self.body["messages"][0]["content"])

    @property
    def last_text(self) -> str:
        return _text(self.body["messages"][-1]["content"])

    @property
    def results(self) -> list[ToolResult]:
        return [
            ToolResult(block["tool_use_id"], _text(block.get("content")), bool(block.get("is_error")))
            for block in blocks_of(self.body["messages"][-1]["content"])
            if block["type"] == "tool_result"
        ]

    @property
    def tool_names(self) -> list[str]:
        return [tool["name"] for tool in self.body.get("tools", ())]

    @property
    def system_text(self) -> str:
        return _text(self.body.get("system"))


def _text(content: str | list[Json] | None) -> str:
    return "\n".join(block["text"] for block in blocks_of(content) if block["type"] == "text")


Reply = Say | Fail | Broken
Model = Callable[[Asked], Reply | Awaitable[Reply]]
PingHook = Callable[[Asked], Fail | Awaitable[Fail | None] | None]


def turns(*replies: Reply) -> Model:
    """Answer by how far the conversation has come, so that any number of sessions can share the script."""
    return lambda asked: replies[min(asked.turn, len(replies) - 1)]


def in_order(*replies: Reply) -> Model:
    """Answer each request with the next reply, so that a retry can fare better than the first attempt."""
    upcoming = itertools.chain(replies, itertools.repeat(replies[-1]))
    return lambda _: next(upcoming)
