"""Messages as bytes. Each is serialised once, when it enters the transcript."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, cast

import msgspec

from warmcron.context.content import media_in, stored_block
from warmcron.store.records import Media

Block = Mapping[str, Any]
Role = Literal["user", "assistant"]

THINKING = ("thinking", "redacted_thinking")
_TYPE_STARTS = len(b'{"type":"')


@dataclass(frozen=True)
class ToolResult:
    tool_use_id: str
    text: str
    is_error: bool = False
    media: tuple[Media, ...] = ()

    @classmethod
    def from_block(cls, block: Block) -> ToolResult:
        content, media = block["content"], media_in(msgspec.json.encode(block))
        text = content if isinstance(content, str) else content[0]["text"]
        return cls(block["tool_use_id"], text, "is_error" in block, tuple(media))

    @property
    def block(self) -> Block:
        text = self.text if self.text.strip() else "(no output)"
        block = {"type": "tool_result", "tool_use_id": self.tool_use_id, "content": text}
        if self.media:  # the API refuses `is_error` beside anything but text
            text = f"[warmcron: This call failed.]\n{text}" if self.is_error else text
            return {**block, "content": [text_block(text), *map(stored_block, self.media)]}
        return {**block, "is_error": True} if self.is_error else block

    def without_media(self, why: str) -> ToolResult:
        """A copy with a sentence in place of its images and PDFs."""
        if not self.media:
            return self
        text = f"[warmcron: The images and PDFs of this result are left out, since {why}.]\n{self.text}"
        return replace(self, text=text, media=())


@dataclass(frozen=True)
class Message:
    """One message of a transcript, with each content block as JSON bytes. Images and PDFs are only named."""

    role: Role
    blocks: tuple[bytes, ...]

    @classmethod
    def of(cls, role: Role, blocks: Iterable[Block]) -> Message:
        # The type goes first so that it can be read without parsing. All else keeps its order.
        return cls(role, tuple(msgspec.json.encode({"type": block["type"], **block}) for block in blocks))

    @classmethod
    def answering(cls, results: Sequence[ToolResult], text: str | None = None) -> Message:
        """The user's message with a turn's tool results, and any text after them."""
        return cls.of("user", [*(each.block for each in results), *([text_block(text)] if text else [])])

    @classmethod
    def from_stored(cls, role: str, body: bytes) -> Message:
        return cls(cast(Role, role), tuple(body.split(b"\n")))

    def stored(self) -> bytes:
        return b"\n".join(self.blocks)

    def parsed(self) -> list[dict[str, Any]]:
        return [msgspec.json.decode(block) for block in self.blocks]

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.blocks))

    @cached_property
    def media(self) -> tuple[Media, ...]:
        return tuple(each for block in self.blocks if self.role == "user" for each in media_in(block))

    @property
    def tokens_at_most(self) -> int:
        return self.size + sum(each.tokens for each in self.media)  # no token is shorter than a byte

    @cached_property
    def types(self) -> tuple[str, ...]:
        return tuple(block[_TYPE_STARTS : block.index(b'"', _TYPE_STARTS)].decode() for block in self.blocks)


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def tool_uses(blocks: Iterable[Block]) -> list[Block]:
    return [block for block in blocks if block["type"] == "tool_use"]


def pending_on_server(blocks: Sequence[Block]) -> list[bool]:
    """For each block of a reply, whether it is a server-side call that has yet to run."""
    answered = {block.get("tool_use_id") for block in blocks}
    return [block["type"] == "server_tool_use" and block["id"] not in answered for block in blocks]


def text_of(blocks: Iterable[Block]) -> str:
    """The text of a reply's blocks, joined with nothing between, since citations split it in mid-sentence."""
    return "".join(block["text"] for block in blocks if block["type"] == "text").strip()
