"""Turns the result of a call to an MCP tool into text, from the JSON as the server sent it."""

import json
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from warmcron.tools.decoding import NotText, decode
from warmcron.tools.output import GATHER_BYTES

_ENVELOPE = frozenset({"_meta", "content", "isError", "resultType", "structuredContent"})
_FACTS = ("name", "title", "uri", "mimeType", "size", "description")
# The keys under which the SDKs wrap a value that is not an object.
_WRAPPERS = ("content", "result")


def text_of(result: Mapping[str, Any]) -> str:
    content = result.get("content") or []
    blocks = content if isinstance(content, list) else [content]
    parts = [_block_text(block) for block in blocks]
    data = result.get("structuredContent")
    if data is not None and not _repeats(data, blocks, parts):
        shown = as_json(data)
        for payload in filter(None, map(_payload, blocks)):
            shown = shown.replace(f'"{payload}"', '"[as above]"')
        parts.append(shown)
    if others := {key: value for key, value in result.items() if key not in _ENVELOPE and value is not None}:
        parts.append(as_json(others))
    return "\n".join(parts)


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _block_text(block: Any) -> str:
    match block:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource_link"}:
            return f"[Link: {_facts(block)}]"
        case {"resource": {"text": str(text)} as resource}:
            return f"[Resource: {_facts(resource)}]\n{text}"
        case {"resource": {"blob": str(blob)} as resource}:
            with suppress(ValueError, NotText):
                decoded = decode(b64decode(blob)[:GATHER_BYTES])
                return f"[Resource: {_facts(resource)}] {decoded.doubt}".rstrip() + f"\n{decoded.text}"
            return _left_out("resource", resource, blob)
        case {"type": str(kind)} if payload := _payload(block):
            return _left_out(kind, block, payload)
    return as_json(block)


def _payload(block: Any) -> str:
    """The Base64 of a block that holds bytes."""
    match block:
        case (
            {"type": "image" | "audio", "data": str(data)}
            | {"mimeType": _, "data": str(data)}
            | {"resource": {"blob": str(data)}}
        ):
            return data
    return ""


def _left_out(kind: str, item: Mapping[str, Any], payload: str) -> str:
    facts = _facts({"size": len(payload.rstrip("=")) * 3 // 4, **item})
    return f"[{kind} content is left out, as only text is passed on. {facts}]"


def _facts(item: Mapping[str, Any]) -> str:
    return "; ".join(f"{key}: {item[key]}" for key in _FACTS if item.get(key) is not None)


def _repeats(data: object, blocks: list[Any], texts: list[str]) -> bool:
    """Whether the text is the same data: in one block, or one block for each item of a list."""
    forms = [data]
    if isinstance(data, dict) and len(data) == 1:
        forms += [value for key, value in data.items() if key in _WRAPPERS or isinstance(value, list | dict)]
    parsed = [_parsed(text) for text in texts]
    return bool(texts) and any(form in (*texts, *parsed, texts, parsed, blocks) for form in forms)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError, RecursionError:
        return text
