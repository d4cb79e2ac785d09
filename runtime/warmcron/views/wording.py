"""Values as both the terminal and the web page word them."""

import json
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from decimal import Decimal

from warmcron.config.problems import printable
from warmcron.errors import abridged
from warmcron.money import dollars
from warmcron.store.transaction import Mask

_SHORT_ID = 8
_GIST_CHARS = 200  # keeps a model's long text from crowding out the rest


def short(key: str) -> str:
    return key[:_SHORT_ID]


def gist(text: str, mask: Mask) -> str:
    """The start of a text, on one line. Masking comes first, since half a secret would not be recognised."""
    line = " ".join(mask(text).split())
    return line if len(line) <= _GIST_CHARS else f"{line[:_GIST_CHARS]}…"


def gist_of_error(text: str, mask: Mask) -> str:
    """The same for an error, whose cause is often in its last line."""
    return abridged(" ".join(mask(text).split()), _GIST_CHARS)


def price(amount: Decimal, estimated: bool = False) -> str:
    """Format dollars with four places always, so that a column lines up."""
    return f"{'~' * estimated}{'-' * (amount < 0)}${abs(amount):,.4f}"


def cap(amount: Decimal) -> str:
    """Format a cap in dollars, without cents if it is whole."""
    return dollars(amount).removesuffix(".00")


def counted(number: int, noun: str) -> str:
    """A number with its noun, singular or plural: "1 call", "2 calls"."""
    return f"{number:,} {noun}{'s' * (number != 1)}"


def size(count: int) -> str:
    """Format a number of bytes: 12 bytes, 3.4 kB, 20.0 MB."""
    if count < 1000:
        return counted(count, "byte")
    return f"{count / 1e3:.1f} kB" if count < 999_950 else f"{count / 1e6:.1f} MB"


def span(seconds: float) -> str:
    """Format a length of time to about two figures: 0.4s, 42s, 7m 05s, 3h 20m, 2d 4h."""
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, days = minutes // 60, minutes // 1440
    if days:
        return f"{days}d {hours % 24}h"
    if hours:
        return f"{hours}h {minutes % 60:02}m"
    return f"{minutes}m {rest:02}s" if minutes else f"{rest}s"


def since(moment: datetime, start: datetime) -> str:
    """Format the time from `start` to `moment`. It is never negative, even if a clock was set back."""
    return span(max((moment - start).total_seconds(), 0))


def spelled_out(value: object) -> str:
    """Format a value as JSON in which no character is invisible, since a person consents to what it shows."""
    return "\n".join(map(printable, json.dumps(value, indent=2, ensure_ascii=False).split("\n")))


def tally(words: Iterable[str]) -> str:
    """Count equal words, the commonest first, as in "38 succeeded, 2 failed"."""
    return ", ".join(f"{count:,} {word}" for word, count in Counter(words).most_common())
