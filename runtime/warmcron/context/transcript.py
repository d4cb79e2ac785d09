"""Messages as bytes. Each is serialised once, when it enters the transcript."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, cast

import msgspec

Block = Mapping[str, Any]
Role = Literal["user", "assistant"]

THINKING = ("thinking", "redacted_thinking")
_TYPE_STARTS = len(b'{"type":"')


@dataclass(frozen=True)
class Message:
    """One message of a transcript, with each content block as JSON bytes."""

    role: Role
    blocks: tuple[bytes, ...]

    @classmethod
    def of(cls, role: Role, blocks: Iterable[Block]) -> "Message":
        # The type goes first so that it can be read without parsing. All else keeps its order.
        return cls(role, tuple(msgspec.json.encode({"type": block["type"], **block}) for block in blocks))

    @classmethod
    def from_stored(cls, role: str, body: bytes) -> "Message":
        return cls(cast(Role, role), tuple(body.split(b"\n")))

    def stored(self) -> bytes:
        return b"\n".join(self.blocks)

    def parsed(self) -> list[dict[str, Any]]:
        return [msgspec.json.decode(block) for block in self.blocks]

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.blocks))

    @cached_property
    def types(self) -> tuple[str, ...]:
        return tuple(block[_TYPE_STARTS : block.index(b'"', _TYPE_STARTS)].decode() for block in self.blocks)


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def result_block(tool_use_id: str, text: str, is_error: bool) -> Block:
    block = {
        "type": "tool_result",
        "tool_use_id": tool_use_id,
        "content": (text.strip() and text) or "(no output)",
    }
    return {**block, "is_error": True} if is_error else block


def pending_on_server(blocks: Sequence[Block]) -> list[bool]:
    """For each block of a reply, whether it is a server-side call that has yet to run."""
    answered = {block.get("tool_use_id") for block in blocks}
    return [block["type"] == "server_tool_use" and block["id"] not in answered for block in blocks]


def text_of(blocks: Iterable[Block]) -> str:
    """The text of a reply's blocks, joined with nothing between, since citations split it in mid-sentence."""
    return "".join(block["text"] for block in blocks if block["type"] == "text").strip()
