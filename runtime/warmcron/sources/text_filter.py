"""What is done to all text that is read from a source: its `match` is applied, and secrets are masked."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import regex

from warmcron.errors import WarmcronError

# For one line. Protects the daemon from a pattern that backtracks without end.
_MATCH_SECONDS = 1
# What most patterns are, such as "ERROR|FATAL" and "(?i)timed out".
_ONLY_WORDS = re.compile(r"(?a)(?P<any_case>\(\?i\))?(?P<words>[\w :=/,-]+(\|[\w :=/,-]+)*)")
_ODD_CASES = "\u0130\u0131\u017f"  # each is another case of an ASCII letter, which `lower` does not give


@dataclass(frozen=True)
class TextFilter:
    mask: Callable[[str], str]
    match: regex.Pattern[str] | None = None

    def passes(self, text: str) -> bool:
        try:
            return not self.match or bool(self.match.search(text, concurrent=False, timeout=_MATCH_SECONDS))
        except TimeoutError:
            raise WarmcronError(f"Its match took over {_MATCH_SECONDS} s on one line. Simplify it.") from None

    def lines_of(self, text: str, separator: str) -> Iterable[str]:
        """The lines that pass. Plain words are looked for in the whole text, which is many times quicker."""
        plain = self.match and _ONLY_WORDS.fullmatch(self.match.pattern)
        if not plain or (plain["any_case"] and any(letter in text for letter in _ODD_CASES)):
            return filter(self.passes, text.split(separator))
        searched, words = text, plain["words"]
        if plain["any_case"]:
            searched, words = text.lower(), words.lower()
        ends = {
            found.end()
            for word in words.split("|")
            for found in re.finditer(f"{word}[^{separator}]*", searched)
        }
        return (text[text.rfind(separator, 0, end) + 1 : end] for end in sorted(ends))


def compiled(match: str | None) -> regex.Pattern[str] | None:
    """Compile a source's `match`. Raises regex.error."""
    return regex.compile(match, regex.MULTILINE) if match else None
