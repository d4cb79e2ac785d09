"""What is done to all text that is read from a source: its `match` is applied, and secrets are masked."""

from collections.abc import Callable
from dataclasses import dataclass

import regex

from warmcron.errors import WarmcronError

# For one line. Protects the daemon from a pattern that backtracks without end.
_MATCH_SECONDS = 1


@dataclass(frozen=True)
class TextFilter:
    mask: Callable[[str], str]
    match: regex.Pattern[str] | None = None

    def passes(self, text: str) -> bool:
        try:
            return not self.match or bool(self.match.search(text, concurrent=False, timeout=_MATCH_SECONDS))
        except TimeoutError:
            raise WarmcronError(f"Its match took over {_MATCH_SECONDS} s on one line. Simplify it.") from None


def compiled(match: str | None) -> regex.Pattern[str] | None:
    """Compile a source's `match`. Raises regex.error."""
    return regex.compile(match, regex.MULTILINE) if match else None
