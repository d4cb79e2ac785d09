"""Tells whether a regular expression from outside can be used."""

from collections.abc import Callable

import regex

# Protects memory: the library compiles a copy of a part for each repeat that is required.
_MOST_PARTS = 20_000
_PART = regex.compile(r"(?s)\{(?P<least>\d{1,18})(?:,\d*)?\}|\\.|\[\^?\]?(?:\\.|[^\]\\])*+\]|.")


def pattern_problem(pattern: str, compiler: Callable[[str], object] = regex.compile) -> str | None:
    """Why a pattern cannot be compiled, or None if it can."""
    try:
        if _parts_written_out(pattern) > _MOST_PARTS:
            return f"with its repeats written out, it has over {_MOST_PARTS:,} parts"
        compiler(pattern)
    except Exception as error:  # flags that clash, a huge count and deep nesting each raise their own kind
        return str(error)
    return None


def _parts_written_out(pattern: str) -> int:
    """The length of a pattern in which each `{n}` is replaced by n copies."""
    open_groups, last = [0], 0
    for part in _PART.finditer(pattern):
        if part["least"]:
            open_groups[-1] += last * max(int(part["least"]) - 1, 0)
        elif part[0] == "(":
            open_groups.append(0)
        else:
            last = open_groups.pop() if part[0] == ")" and len(open_groups) > 1 else 1
            open_groups[-1] += last
        if open_groups[-1] > _MOST_PARTS:
            break
    return sum(open_groups)
