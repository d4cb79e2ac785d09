"""Writes and finds the marks that stand in a result for real content: masks, notes and U+FFFD."""

import re
from typing import Any

from warmcron.config.masking import CUT, MASK

UNREADABLE = "\ufffd"
# The second and third notes are those of runs/tools/outputs.py and tools/output.py.
_NOTES = r"\[warmcron: |\[Cut at \d+ of \d+ characters|\[The output is cut here"
_MARK = re.compile("|".join([re.escape(MASK), "%5Bsecret%5D", UNREADABLE, CUT.pattern, _NOTES]))


def note(text: str) -> str:
    """A remark of ours within a tool's result."""
    return f"[warmcron: {text}]"


def marks_in(text: str) -> list[str]:
    return _MARK.findall(text)


def marked_input(arguments: dict[str, Any]) -> str | None:
    """Say which argument of a call holds a mark, at any depth, and what that mark is."""
    pending = list(arguments.items())
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            value = [*value, *value.values()]
        if isinstance(value, list):
            pending += ((name, each) for each in value)
        elif isinstance(value, str) and (marks := marks_in(value)):
            return f"{name} holds {meaning_of(marks[0])}"
    return None


def meaning_of(mark: str) -> str:
    """What a mark is, worded to follow "holds"."""
    if mark == UNREADABLE:
        return "U+FFFD, which stands for a byte that could not be shown"
    if "secret" in mark:
        return f"{MASK}, which stands for a value that is hidden from you"
    return f'"{mark.strip()}", from a note by warmcron that is no part of the content'
