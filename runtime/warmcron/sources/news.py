"""What one reading of a source has found."""

from dataclasses import dataclass
from enum import Enum, auto

from warmcron.sources.seen import Seen


class Form(Enum):
    """What the items of some news are, which decides the part that is shown where not all fits."""

    ENTRIES = auto()  # of a feed, the newest last
    LINES = auto()  # of a log, the newest last
    PAGE = auto()  # one text, with what matters most at its start
    TEXT = auto()  # one text, which may have its newest part at either end
    DIFF = auto()  # likewise


@dataclass(frozen=True)
class News:
    is_new: bool = False
    summary: str = ""  # such as "3 new entries"
    form: Form = Form.TEXT
    items: tuple[str, ...] = ()  # masked
    notes: tuple[str, ...] = ()  # for the model, if it is shown the items


@dataclass(frozen=True)
class Found:
    """A source's news, and what it is to be compared with next."""

    news: News
    seen: Seen  # once the news is reported
    until_reported: Seen | None = None  # None to leave it as it was


def size_of(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="replace"))


def counted(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"
