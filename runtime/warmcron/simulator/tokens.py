"""Token counts that are the same on every machine: four bytes of content to a token, plus framing."""

import hashlib
import re
from base64 import b64decode
from typing import Any

import msgspec

from warmcron.simulator import media
from warmcron.simulator.rules import ModelFacts

Json = dict[str, Any]

BYTES_PER_TOKEN = 4
# Before each message, and once more to open the reply, where no marker can reach them.
FRAMING_TOKENS = 3
# Recorded traffic shows about this much between the system text and the first message when there are tools.
TOOL_PREAMBLE_TOKENS = 317
# Of a PDF that the server's own web_fetch brings.
PDF_PAGE_TOKENS = 2000


def text_of(tokens: int, seed: str = "") -> str:
    """Make text of exactly this many tokens. Different seeds give different text from the first word on."""
    digits = hashlib.sha256(seed.encode()).hexdigest()
    sentence = " ".join(digits[start : start + 7] for start in range(0, 56, 7)) + "."
    size = tokens * BYTES_PER_TOKEN
    return (sentence * (size // len(sentence) + 1))[: size - 1] + "." if tokens else ""


def blocks_of(content: str | list[Json] | None) -> list[Json]:
    """Spell out the shorthand in which a string stands for one text block."""
    if not content:
        return []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def count_block(block: Json, model: ModelFacts = ModelFacts()) -> int:  # noqa: B008 (frozen)
    match block.get("type"):
        case "text":
            return _count(block["text"].encode())
        case "thinking":
            return _count(block["thinking"].encode())
        case "tool_use":
            return _count(block["name"].encode() + msgspec.json.encode(block["input"]))
        case "tool_result":
            return sum(count_block(part, model) for part in blocks_of(block.get("content"))) or 1
        case "image" | "document" if media.is_media(block):
            return media.tokens_of(block, model)
        case "web_fetch_tool_result" if pdf := _pdf_in(block):
            return PDF_PAGE_TOKENS * max(len(re.findall(rb"/Type\s*/Page\b", pdf)), 1)
        case _:
            return _count(msgspec.json.encode(block))


def _pdf_in(fetched: Json) -> bytes:
    source = fetched.get("content", {}).get("content", {}).get("source", {})
    return b64decode(source["data"]) if source.get("media_type") == "application/pdf" else b""


def _count(content: bytes) -> int:
    return -(-len(content) // BYTES_PER_TOKEN) or 1
