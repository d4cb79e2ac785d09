"""What the daemon asks of the worker that converts an image or a PDF, and what it gets back."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from warmcron.errors import WarmcronError

# Every later request carries an image again. The strictest platform takes seven times this.
MAX_IMAGE_BYTES = 500_000
_RANGE = re.compile(r"\s*(\d{1,9})\s*(?:(-|\N{EN DASH}|to|:|\.\.)\s*+(\d{1,9})?\s*)?")
# Every later request pays for what is shown, so the model must ask for more than this.
_PAGES_UNASKED = 20


@dataclass(frozen=True)
class Room:
    """What a model takes, and how much of it the run's next request can still hold and pay for."""

    images: bool
    pdfs: bool
    image_tokens: int  # at most, for one image
    by_area: bool  # a smaller image costs less
    count: int  # of images and pages
    image_bytes: int
    pdf_bytes: int
    tokens: int
    token_limit: str  # what limits the tokens, worded to stand before "has no room"

    def after(self, piece: Piece) -> Room:
        size = len(piece.data)
        pdf_bytes = self.pdf_bytes - size
        return replace(
            self,
            count=self.count - (piece.pages or 1),
            image_bytes=min(self.image_bytes - size, pdf_bytes) if piece.pages else self.image_bytes - size,
            pdf_bytes=pdf_bytes,
            tokens=self.tokens - piece.tokens,
        )

    def why_no_room(self, count: int, tokens: int, size: int = 0) -> str | None:
        """Why this much more does not fit, or None if it does."""
        if count > self.count or size > self.image_bytes:
            return "the request holds as many images and pages as the provider takes"
        return f"{self.token_limit} has no room for more" if tokens > self.tokens else None


@dataclass(frozen=True)
class Wanted:
    """The part of a file that a call asks for."""

    pages: str = ""
    text_only: bool = False
    find: str = ""

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Wanted:
        return cls(
            arguments.get("pages", ""), arguments.get("text_only", False), arguments.get("find", "").strip()
        )

    def span(self, total: int, unasked: int = _PAGES_UNASKED) -> range:
        """The indexes of the wanted pages, of a file that has `total`."""
        if not self.pages.strip():
            return range(min(total, unasked))
        found = _RANGE.fullmatch(self.pages)
        first, last = (int(found[1]), int(found[3] or (total if found[2] else found[1]))) if found else (0, 0)
        if first > total:
            raise WarmcronError(f"it has only {total:,} page{'s' * (total != 1)}")
        if not 1 <= first <= last:
            raise WarmcronError("pages must be one page or one range, counted from 1, such as 3 or 21-40")
        return range(first - 1, min(last, total))


@dataclass(frozen=True)
class Job:
    path: str
    identity: tuple[int, int] | None  # that the file must still have
    room: Room
    wanted: Wanted | None  # None if the tool has no way to ask for other pages


@dataclass(frozen=True)
class Piece:
    """An image or a PDF for the model."""

    data: bytes
    media_type: str
    tokens: int  # at most
    pages: int = 0  # of a PDF
    part: str = ""  # which part of the file it is, if not the whole


@dataclass
class Converted:
    """All that the model gets for one file."""

    remarks: list[str]  # sentences, of which the first follows the file's name
    pieces: list[Piece] = field(default_factory=list)
    text: str = ""
    text_inside: str = ""  # the text in the pieces, to be searched for secrets
    failed: bool = False


def named(span: range, unit: str = "page") -> str:
    return f"{unit} {span.stop}" if len(span) == 1 else f"{unit}s {span.start + 1} to {span.stop}"


def extent(job: Job, shown: range, total: int, why: str | None, unit: str = "page") -> list[str]:
    """Say which pages are shown, why no more are, and how to go on. Nothing needs saying of a whole file."""
    if len(shown) == total:
        return []
    remarks = [f"This is {named(shown, unit)}{f', since {why}' if why else ''}."]
    if job.wanted and shown.stop < total:
        remarks.append(f'Read on with pages="{shown.stop + 1}-{min(shown.stop + _PAGES_UNASKED, total)}".')
    return remarks
