"""Messages as bytes. Each is serialised once, when it enters the transcript."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, cast

import msgspec

from warmcron.context.content import Content, Text

Block = Mapping[str, Any]
Role = Literal["user", "assistant"]

THINKING = ("thinking", "redacted_thinking")
_TYPE_STARTS = len(b'{"type":"')


@dataclass(frozen=True)
class ToolResult:
    tool_use_id: str
    content: tuple[Content, ...]
    is_error: bool = False

    @property
    def block(self) -> Block:
        content: object
        match self.content:
            case (Text(text),):
                content = text if text.strip() else "(no output)"
            case _:
                content = [each.block for each in self.content]
        block = {"type": "tool_result", "tool_use_id": self.tool_use_id, "content": content}
        return {**block, "is_error": True} if self.is_error else block


@dataclass(frozen=True)
class Message:
    """One message of a transcript, with each content block as JSON bytes."""

    role: Role
    blocks: tuple[bytes, ...]
    token_bound: int | None = None  # where it holds content whose bytes say nothing of its tokens

    @classmethod
    def of(cls, role: Role, blocks: Iterable[Block]) -> Message:
        # The type goes first so that it can be read without parsing. All else keeps its order.
        return cls(role, tuple(msgspec.json.encode({"type": block["type"], **block}) for block in blocks))

    @classmethod
    def answering(cls, results: Sequence[ToolResult], text: str | None = None) -> Message:
        """The user's message with a turn's tool results, and any text after them."""
        message = cls.of("user", [*(each.block for each in results), *([text_block(text)] if text else [])])
        media = [part for each in results for part in each.content if not isinstance(part, Text)]
        bound = message.size + sum(each.tokens_at_most - len(each.base64) for each in media)
        return replace(message, token_bound=bound) if media else message

    @classmethod
    def from_stored(cls, role: str, body: bytes, token_bound: int | None = None) -> Message:
        return cls(cast(Role, role), tuple(body.split(b"\n")), token_bound)

    def stored(self) -> bytes:
        return b"\n".join(self.blocks)

    def parsed(self) -> list[dict[str, Any]]:
        return [msgspec.json.decode(block) for block in self.blocks]

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.blocks))

    @property
    def tokens_at_most(self) -> int:
        return self.token_bound or self.size  # no token is shorter than a byte

    @cached_property
    def types(self) -> tuple[str, ...]:
        return tuple(block[_TYPE_STARTS : block.index(b'"', _TYPE_STARTS)].decode() for block in self.blocks)


def text_block(text: str) -> Block:
    return Text(text).block


def tool_uses(blocks: Iterable[Block]) -> list[Block]:
    return [block for block in blocks if block["type"] == "tool_use"]


def pending_on_server(blocks: Sequence[Block]) -> list[bool]:
    """For each block of a reply, whether it is a server-side call that has yet to run."""
    answered = {block.get("tool_use_id") for block in blocks}
    return [block["type"] == "server_tool_use" and block["id"] not in answered for block in blocks]


def text_of(blocks: Iterable[Block]) -> str:
    """The text of a reply's blocks, joined with nothing between, since citations split it in mid-sentence."""
    return "".join(block["text"] for block in blocks if block["type"] == "text").strip()
