"""Mistakes in the configuration, each with its place and its cause."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from warmcron.errors import UsageError

# Keeps a pasted page of text from becoming an error message, or a slow search for a suggestion.
LONGEST_WORD = 80
_LISTED = 20  # keeps one mistake in thousands of files from flooding a chat


@dataclass(frozen=True)
class Problem:
    file: Path | str  # a string names the environment variable that set the value
    key: str  # dotted, as the file spells it; or a line number; or empty for the file as a whole
    cause: str
    schedule: str | None = field(default=None, compare=False)  # the file or table that was being checked

    def __str__(self) -> str:
        return printable(": ".join(part for part in (str(self.file), self.key, self.cause) if part))


class ConfigError(UsageError):
    """Every mistake that was found, one a line."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        # A mistake in [defaults] is found once for each schedule that inherits it.
        self.problems = tuple(dict.fromkeys(problems))
        super().__init__("\n".join(map(str, self.problems)))


def listed(mistakes: Iterable[Problem | str]) -> str:
    """The first few mistakes for a message, one a line."""
    lines = list(dict.fromkeys(map(str, mistakes)))
    if rest := lines[_LISTED:]:
        lines[_LISTED:] = [f"And {len(rest)} more; `warmcron check` lists them all."]
    return "\n".join(lines)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, naming the nearest choice; empty if none is near."""
    meant = nearest(word, choices)
    return f" Did you mean {quoted(meant)}?" if meant else ""


def nearest(word: str, choices: Iterable[str]) -> str | None:
    spelled = {choice.casefold(): choice for choice in choices}
    near = get_close_matches(word[:LONGEST_WORD].casefold(), spelled, n=1)
    return spelled[near[0]] if near else None


def quoted(word: str) -> str:
    """A word in quotes. An overlong one is cut short, since it may be a pasted key that no mask matches."""
    return f'"{printable(word)}"' if len(word) <= LONGEST_WORD else f'"{printable(word[:10])}..."'


def printable(text: str) -> str:
    """The text with each invisible character written as its escape."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
