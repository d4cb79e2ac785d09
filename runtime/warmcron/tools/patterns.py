"""Tells whether a regular expression from outside can be used."""

from collections.abc import Callable

import regex


def pattern_problem(pattern: str, compiler: Callable[[str], object] = regex.compile) -> str | None:
    """Why a pattern cannot be compiled, or None if it can."""
    try:
        compiler(pattern)
    except Exception as error:  # flags that clash, a huge count and deep nesting each raise their own kind
        return str(error)
    return None
