"""A model's reasoning on Chat Completions: kept out of its answer, and returned with its tool calls.

The API has no place for reasoning, so each server has its own. Some refuse a request that lacks theirs.
"""

import json
import re
from collections.abc import Iterable

from warmcron.context.transcript import Block
from warmcron.providers.provider import Json

EXTRA = "extra_content"  # Gemini's thought signature, on a tool call or a message
_TEXT = "reasoning_content"  # DeepSeek's, which llama.cpp and vLLM use too
_DETAILS = "reasoning_details"  # OpenRouter's
_TAGGED = re.compile(r"\s*<(think|thinking|thought)>.*?(</\1>\s*|\Z)", re.DOTALL)
# Some chat templates put the opening tag into the prompt.
_CLOSING_TAG = re.compile(r"^</think>\s*$\s*", re.MULTILINE)


class Reasoning:
    """Gathers the fields of a stream's deltas that hold reasoning."""

    def __init__(self) -> None:
        self._text: list[str] = []
        self._details: list[Json] = []
        self._extra: Json = {}

    def take(self, delta: Json) -> None:
        if isinstance(delta.get(_TEXT), str):
            self._text.append(delta[_TEXT])
        if delta.get(EXTRA):
            self._extra = {EXTRA: delta[EXTRA]}
        for piece in delta.get(_DETAILS) or ():
            self._extend_details(piece)

    def _extend_details(self, piece: Json) -> None:
        """Add a piece, joined to the one before if it goes on with the same text."""
        last = self._details[-1] if self._details else {}
        goes_on = last and all(last.get(key) == piece.get(key) for key in ("type", "index"))
        if not goes_on or "data" in piece:  # encrypted ones come whole
            self._details.append(piece)
            return
        for key, value in piece.items():
            if value:
                last[key] = (last.get(key) or "") + value if key in ("text", "summary") else value

    def blocks(self) -> list[Json]:
        """A thinking block for the transcript, if there was any reasoning."""
        fields = mended(self._extra | ({_DETAILS: self._details} if self._details else {}))
        text = joined(self._text)
        return [{"type": "thinking", "thinking": text, "fields": fields}] if text or fields else []


def fields_to_return(blocks: Iterable[Block]) -> Json:
    """A stored message's reasoning, in the fields in which it came."""
    for block in blocks:
        if block["type"] == "thinking":
            return ({_TEXT: block["thinking"]} if block["thinking"] else {}) | dict(block["fields"])
    return {}


def without_reasoning(text: str) -> str:
    """A reply's text without the reasoning that some servers leave at its start, in tags."""
    if tagged := _TAGGED.match(text):
        return text[tagged.end() :]
    closing = _CLOSING_TAG.search(text)
    return text[closing.end() :] if closing and "<think>" not in text[: closing.start()] else text


def joined(pieces: list[str]) -> str:
    """Join text, and mend surrogate pairs: JSON can split one across chunks, and a half cannot be stored."""
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def mended(fields: Json) -> Json:
    """The fields, with the surrogate pairs in all their text mended."""
    whole: Json = json.loads(joined([json.dumps(fields, ensure_ascii=False)]))
    return whole
