"""The tools that change files."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile
from operator import eq
from pathlib import Path

from warmcron.atomic import replace_file
from warmcron.config.masking import MASK, Masker
from warmcron.errors import WarmcronError
from warmcron.tools.decoding import NotText
from warmcron.tools.files.original import Original, StrayMark, tokens
from warmcron.tools.files.text_file import Format, format_of, open_file
from warmcron.tools.marks import meaning_of
from warmcron.tools.workspace import Workspace

# Protects memory: a change holds the whole file.
_MAX_HELD_BYTES = 10_000_000


def write_file(
    workspace: Workspace, secrets: Iterable[str], path: str, content: str, *, convert: bool = False
) -> str:
    target = workspace.writable(path)
    masker = Masker(secrets if MASK in content else ())
    original = Original(b"", Format(), masker)
    if target.exists():
        with open_file(target, path) as file, suppress(NotText):  # a binary file has no lines to keep
            form = format_of(file)
            file.seek(0)
            original = Original(file.read(_MAX_HELD_BYTES), form, masker)
    try:
        data = original.converted(content) if convert else original.replaced(0, len(original.text), content)
    except StrayMark as stray:
        raise _refusal(stray, path, "content") from None
    target.parent.mkdir(parents=True, exist_ok=True)
    _replace(target, data)
    kept = "" if convert or data == content.encode() else f" {_kept(original.format)}"
    return f"Wrote {len(data)} bytes to {path}.{kept}"


def edit_file(workspace: Workspace, secrets: Iterable[str], path: str, old_text: str, new_text: str) -> str:
    target = workspace.writable(path)
    with open_file(target, path) as file:
        try:
            form = format_of(file)
        except NotText as error:
            raise WarmcronError(f"{path} is {error.kind}, and edit_file changes only text.") from error
        file.seek(0)
        before = file.read(_MAX_HELD_BYTES + 1)
    if len(before) > _MAX_HELD_BYTES:
        raise WarmcronError(f"{path} is over {_MAX_HELD_BYTES:,} bytes, which is too large to edit.")
    original = Original(before, form, Masker(secrets if MASK in old_text + new_text else ()))
    try:
        data = _edited(original, path, old_text, new_text)
    except StrayMark as stray:
        raise _refusal(stray, path, "new_text") from None
    if data == before and old_text != new_text:
        raise WarmcronError(
            f"That changes nothing in {path}. To change line ends, use write_file with convert."
        )
    _replace(target, data)
    return f"Edited {path}."


def _edited(original: Original, path: str, old_text: str, new_text: str) -> bytes:
    old, new = tokens(old_text), tokens(new_text)
    head = _common_length(old, new)
    tail = _common_length(old[head:][::-1], new[head:][::-1])
    parts = (old[:head], old[head : len(old) - tail], old[len(old) - tail :])
    expression = re.compile("".join(f"({original.pattern(part)})" for part in parts))
    match = expression.search(original.text)
    if match is None:
        advice = (
            f"Choose a passage without {MASK}" if MASK in old else "Read the file and copy the text exactly"
        )
        raise WarmcronError(f"old_text is not in {path}. {advice}.")
    if expression.search(original.text, match.start() + 1):
        raise WarmcronError(f"old_text is in {path} more than once. Include more of the text around it.")
    try:
        return original.replaced(*match.span(), new_text)
    except StrayMark:  # a changed line may still have its mark outside the characters that change
        return original.replaced(*match.span(2), "".join(new[head : len(new) - tail]))


def _common_length(one: list[str], other: list[str]) -> int:
    return len(list(takewhile(bool, map(eq, one, other, strict=False))))


def _refusal(stray: StrayMark, path: str, parameter: str) -> WarmcronError:
    return WarmcronError(
        f"{path} was not changed: {parameter} holds {meaning_of(stray.mark)}. It is in the line "
        f"{stray.line[:200]!r}. To keep what the file has there, leave the line and its neighbours "
        "as you were shown them, or use edit_file on just the words that change. Anywhere else, leave it out."
    )


def _kept(form: Format) -> str:
    ends = {"\n": "LF", "\r\n": "CRLF", "\r": "CR"}[form.newline]
    encoding = f"{form.encoding} with a BOM" if form.bom else form.encoding
    return f"It keeps its format ({encoding}, {ends} line ends), and unchanged lines keep their bytes."


def _replace(target: Path, data: bytes) -> None:
    # A rename would get around the file's own permissions.
    if target.exists() and not os.access(target, os.W_OK):
        raise WarmcronError(f"{target.name} is read-only.")
    replace_file(target, data)
