"""Reads the front matter of a Markdown file as people write it, which is often not quite YAML."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import yaml

_OPENING = re.compile(r"\s*^[ \t]*-{3,}[ \t]*\n", re.MULTILINE)
_CLOSING = re.compile(r"^(?:-{3,}|\.{3})[ \t]*$", re.MULTILINE)
_KEY = re.compile(r"""^["']?([A-Za-z][\w-]*)["']?[ \t]*[:=][ \t]*""", re.MULTILINE)
_TEXT = re.compile(r"^[ \t]*[^#\s]", re.MULTILINE)


class Unreadable(ValueError):
    def __init__(self, text: str, at: int, cause: str) -> None:
        line = text.count("\n", 0, at) + 1
        super().__init__(f"line {line}: {cause}")


@dataclass(frozen=True)
class Document:
    fields: dict[str, str | list[str]]  # keys are in lower case, with - for _
    body: str


def parse(text: str) -> Document:
    text = re.sub(r"\r\n?", "\n", text).lstrip("\ufeff").lstrip(" \t")
    start = len(text) - len(text.lstrip())
    opening = _OPENING.match(text, text.rfind("\n", 0, start) + 1)
    if not opening:
        return Document({}, text.strip())
    closing = _CLOSING.search(text, opening.end())
    head = text[opening.end() : closing.start() if closing else None]
    whole = _yaml(head)
    if _TEXT.search(head) and not isinstance(whole, dict) and not _KEY.search(head):
        return Document({}, text.strip())  # the line was a Markdown rule
    if not closing:
        raise Unreadable(
            text, start, "the front matter that starts here never ends. Add a line of --- after it"
        )
    before, *pieces = _KEY.split(head)
    typed = dict(zip(pieces[::2], pieces[1::2], strict=True))
    if not isinstance(whole, dict):
        if stray := _TEXT.search(before):
            raise Unreadable(text, opening.end() + stray.start(), 'front matter has lines of "key: value"')
        whole = {key: _field(value) for key, value in typed.items()}
    fields = {
        key.lower().replace("_", "-"): value if _is_plain(value) else _as_typed(typed.get(key, ""))
        for key, value in whole.items()
        if value not in ("", "~", "null")
    }
    return Document(fields, text[closing.end() :].strip())


def _yaml(text: str) -> Any:
    """Parse YAML with every scalar as text, so that 007 or no stays as it is. None if it is not YAML."""
    with suppress(yaml.YAMLError, RecursionError, ValueError):
        return yaml.load(text, yaml.BaseLoader)
    return None


def _field(value: str) -> Any:
    """One field alone, so that it is not lost to another's mistake."""
    alone = _yaml("key: " + re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), value))
    return alone["key"] if isinstance(alone, dict) and len(alone) == 1 else None


def _is_plain(value: object) -> bool:
    return isinstance(value, str) or (
        isinstance(value, list) and all(isinstance(each, str) for each in value)
    )


def _as_typed(value: str) -> str:
    lines = (line for line in value.splitlines() if not line.lstrip().startswith("#"))
    text = re.sub(r"^[|>][+-]? ", "", " ".join(" ".join(lines).split()))
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text
