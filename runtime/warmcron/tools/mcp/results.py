"""Turns the result of a call to an MCP tool into text and files, from the JSON as the server sent it."""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from warmcron.tools.decoding import NotText, decode
from warmcron.tools.media.formats import HEAD_BYTES, media_type_of
from warmcron.tools.output import GATHER_BYTES

_ENVELOPE = frozenset({"_meta", "content", "isError", "resultType", "structuredContent"})
_FACTS = ("name", "title", "uri", "mimeType", "size", "description")
# The keys under which the SDKs wrap a value that is not an object.
_WRAPPERS = ("content", "result")


def read_result(result: Mapping[str, Any]) -> tuple[str, list[str]]:
    """A result's text, and the Base64 of its images and PDFs, whose numbers stand in their places."""
    content = result.get("content") or []
    blocks = content if isinstance(content, list) else [content]
    files: list[str] = []
    parts = [_file_text(block, files) or _block_text(block) for block in blocks]
    data = result.get("structuredContent")
    if data is not None and not _repeats(data, blocks, parts):
        shown = as_json(data)
        for payload in filter(None, map(_payload, blocks)):
            shown = shown.replace(f'"{payload}"', '"[as above]"')
        parts.append(shown)
    if others := {key: value for key, value in result.items() if key not in _ENVELOPE and value is not None}:
        parts.append(as_json(others))
    return "\n".join(parts), files


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _file_text(block: Any, files: list[str]) -> str | None:
    """Add a block's image or PDF to `files`, and name it. None for any other block."""
    payload = _payload(block)
    with suppress(ValueError):
        data = b64decode(payload.rpartition(",")[2] + "==")  # some servers send a data URL, or do not pad
        if media_type_of(data[:HEAD_BYTES]):
            files.append(b64encode(data).decode())
            facts = _facts(block["resource"]) if isinstance(block.get("resource"), dict) else ""
            return f"[File {len(files)}{facts and f': {facts}'}]"
    return None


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
    return f"[{kind} content is left out, as only text, images and PDFs are passed on. {facts}]"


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
