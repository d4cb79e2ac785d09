"""A message's content blocks as text for people, with nothing left out but bytes that no person reads."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from textwrap import indent
from typing import Any

from warmcron.views.wording import counted

Block = Mapping[str, Any]


@dataclass(frozen=True)
class Part:
    title: str  # empty for plain words
    text: str
    is_error: bool = False
    blob: str | None = None  # of an image or a PDF


def tool_names(blocks: Sequence[Block]) -> dict[str, str]:
    """The tool of each call among these blocks, by the call's id."""
    return {block["id"]: block["name"] for block in blocks if "id" in block and "name" in block}


def parts_of(blocks: Sequence[Block], names: Mapping[str, str]) -> list[Part]:
    """One message's parts. `names` has the tools whose results it may hold."""
    parts: list[Part] = []
    is_cited = any(block.get("citations") for block in blocks)
    for block in blocks:
        if block["type"] == "text" and parts and not parts[-1].title and is_cited:
            parts[-1] = Part("", parts[-1].text + block["text"])  # citations split a sentence into blocks
        else:
            parts += _parts(block, names.get(block.get("tool_use_id", ""), "a tool"))
    return parts


def _parts(block: Block, tool: str) -> Iterator[Part]:
    match block:
        case {"type": "text", "text": str(text)}:
            yield Part("", text)
        case {"type": "thinking" | "redacted_thinking"}:
            yield Part("thinking", block.get("thinking") or "(The provider does not show it.)")
        case {"type": "tool_result", "content": str(text)}:
            failed = bool(block.get("is_error"))
            yield Part(f"{'error' if failed else 'result'} of {tool}", text, failed)
        case {"type": "tool_result", "content": [{"text": str(text)}, *files]}:
            for each in ({**block, "content": text}, *files):
                yield from _parts(each, tool)
        case {"type": str(kind), "source": {"type": "stored"} as source}:
            pages = [counted(source["pages"], "page")] if source["pages"] else []
            facts = [source["media_type"], *pages, f"{source['size']:,} bytes"]
            text = f"{source['label']} ({', '.join(facts)}, at most {source['tokens']:,} tokens)"
            yield Part(kind, text, blob=source["blob"])
        case {"name": str(name), "input": dict(arguments)}:
            yield Part(f"calls {name}", _arguments(arguments))
        case _:
            yield _from_the_server(block, tool)


def _from_the_server(block: Block, tool: str) -> Part:
    """The result of one of the provider's own tools. A block of an unknown kind is shown as JSON."""
    match block:
        case {"content": {"error_code": str(code)}}:
            return Part(f"error of {tool}", code, is_error=True)
        case {"type": "web_search_tool_result", "content": list(pages)}:
            found = (f"{each.get('title', '')}\n  {each.get('url', '')}" for each in pages)
            return Part(f"result of {tool}", "\n".join(found) or "(nothing found)")
        case {"content": {"url": str(url), "content": {"source": {"type": str(kind), "data": str(data)}}}}:
            text = data if kind == "text" else f"(a file of about {len(data) * 3 // 4:,} bytes)"
            return Part(f"result of {tool}", f"{url}\n\n{text}")
    return Part(block["type"], json.dumps(block, ensure_ascii=False))


def _arguments(arguments: Mapping[str, Any]) -> str:
    """A line for each argument. A text of several lines keeps them, indented under its name."""
    return "\n".join(f"{name}:{_value(value)}" for name, value in arguments.items()) or "(no input)"


def _value(value: object) -> str:
    if isinstance(value, str) and "\n" in value:
        return "\n" + indent(value, "    ")
    return f" {json.dumps(value, ensure_ascii=False)}"
