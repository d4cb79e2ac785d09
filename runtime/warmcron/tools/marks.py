"""What warmcron puts into a result in place of the real content, and must not get back as content."""

import re

from warmcron.config.masking import CUT, MASK

UNREADABLE = "\ufffd"
# The second and third notes are those of runs/outputs.py and tools/output.py.
_NOTES = r"\[warmcron: |\[Cut at \d+ of \d+ characters|\[The output is cut here"
_MARK = re.compile("|".join([re.escape(MASK), "%5Bsecret%5D", UNREADABLE, CUT.pattern, _NOTES]))


def note(text: str) -> str:
    """A remark of ours within a tool's result."""
    return f"[warmcron: {text}]"


def marks_in(text: str) -> list[str]:
    return _MARK.findall(text)


def explained(mark: str) -> str:
    """What a mark is, worded to follow "holds"."""
    if mark == UNREADABLE:
        return "U+FFFD, which stands for a byte that could not be shown"
    if "secret" in mark:
        return f"{MASK}, which stands for a value that is hidden from you"
    return f'"{mark.strip()}", from a note by warmcron that is no part of the content'
