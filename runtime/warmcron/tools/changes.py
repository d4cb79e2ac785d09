"""Finds the lines of a long output that an earlier one did not have."""

import codecs
import re
from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import blake2b
from itertools import chain
from typing import IO

from warmcron.errors import WarmcronError
from warmcron.tools.decoding import NotText
from warmcron.tools.files.text_file import format_of
from warmcron.tools.marks import note
from warmcron.tools.output import HeadAndTail

# Protects the journal, which keeps a hash of each line.
MAX_LINES = 2_000_000
_NEW = -1  # in place of a line's old position
_MOST_ANCHORS = 200_000  # protects memory; with fewer, a few lines between two changes may count as new
_LONGEST_SECRET = 20_000
_BLOCK = 1_000_000
_CONTEXT_LINES = 2
# A longer line, such as minified JSON or HTML, is compared in pieces that end where its elements do.
_LONG_LINE = 2000
_PIECE = re.compile(rf"[^}}>]{{1,{_LONG_LINE}}}[}}>]*,?|[}}>]+")


@dataclass(frozen=True)
class Changes:
    """An output, and how it differs from an earlier one."""

    whole: str  # without its middle, if it is over a megabyte
    news: str  # likewise: the new lines after "+ ", each run of them below the lines that lead up to it
    added: int
    removed: int
    hashes: bytes  # what the next output is compared with


def compare(output: IO[bytes], earlier: bytes, mask: Callable[[str], str]) -> Changes:
    """Read an output from its start, and compare it with the hashes of an earlier one. It blocks."""
    whole, old, new = HeadAndTail[str](), array("q", earlier), array("q")
    for line in _lines(output, mask):
        if len(new) == MAX_LINES:
            raise WarmcronError(f"It printed over {MAX_LINES:,} lines. Have it print only what matters.")
        whole.add(line)
        new.frombytes(blake2b(line.rstrip("\r\n").encode(), digest_size=new.itemsize).digest())
    sources = _sources(old, new)
    added = sources.count(_NEW)
    news = _news(_lines(output, mask), sources, len(old)) if old else ""
    return Changes(_joined(whole), news, added, len(old) - len(new) + added, new.tobytes())


def _sources(old: Sequence[int], new: Sequence[int]) -> "array[int]":
    """For each line of the new output, its position in the old one or `_NEW`, by a patience diff.

    Lines are matched from both ends, and from each line that occurs once in both outputs. So a line that is
    repeated, such as `"status": "down"`, is matched by its place and not by its text alone.
    """
    sources, taken = array("q", [_NEW]) * len(new), bytearray(len(old))

    def match(at: int, source: int, step: int) -> int:
        while 0 <= at < len(new) and 0 <= source < len(old):
            if new[at] != old[source] or taken[source] or sources[at] != _NEW:
                break
            sources[at], taken[source] = source, True
            at, source = at + step, source + step
        return at

    first, last = match(0, 0, 1), match(len(new) - 1, len(old) - 1, -1)
    stride = 1 + max(len(old), len(new)) // _MOST_ANCHORS
    before = _unique(old, range(first, last + len(old) - len(new) + 1), stride)
    now = _unique(new, range(first, last + 1), stride) if before else {}
    anchors = [
        (at, before[line]) for line, at in now.items() if at != _NEW and before.get(line, _NEW) != _NEW
    ]
    for at, source in _in_order(anchors):
        if sources[at] == _NEW:
            match(at, source, 1)
            match(at - 1, source - 1, -1)
    return sources


def _in_order(anchors: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The longest chain of anchors whose old places rise too. A line that has moved counts as new."""
    tops: list[int] = []  # for each length, the anchor that ends the best chain so far
    previous = array("q")
    for index, (_, source) in enumerate(anchors):
        length = bisect_left(tops, source, key=lambda top: anchors[top][1])
        previous.append(tops[length - 1] if length else _NEW)
        tops[length : length + 1] = [index]
    longest, index = [], tops[-1] if tops else _NEW
    while index != _NEW:
        longest.append(anchors[index])
        index = previous[index]
    return longest[::-1]


def _unique(lines: Sequence[int], places: range, stride: int) -> dict[int, int]:
    """Map a sample of line hashes to their places, or to `_NEW` for a line that occurs more than once.

    The sample is one line in `stride`, chosen by its hash.
    """
    found: dict[int, int] = {}
    for at in places:
        if lines[at] % stride == 0:
            found[lines[at]] = _NEW if lines[at] in found else at
    return found


def _news(lines: Iterator[str], sources: Sequence[int], old_count: int) -> str:
    """Format the added lines and the places of removed ones, each below the lines that lead up to it."""
    kept = bytearray(old_count + 1)
    for source in sources:
        kept[source] = source != _NEW
    news, lead_up, follows_new = HeadAndTail[str](), deque[str](maxlen=_CONTEXT_LINES + 1), False

    def add(entry: str) -> None:
        if len(lead_up) > _CONTEXT_LINES:
            lead_up[0] = "..."
        news.add("".join(f"  {each}\n" for each in lead_up) + f"{entry}\n")
        lead_up.clear()

    for line, source in zip(chain(lines, [""]), chain(sources, [old_count]), strict=True):
        if source == _NEW:
            add(f"+ {line.rstrip()}")
        else:
            if source and not kept[source - 1] and not follows_new:
                add("- (lines are gone here)")
            lead_up.append(line.rstrip())
        follows_new = source == _NEW
    return _joined(news)


def _lines(output: IO[bytes], mask: Callable[[str], str]) -> Iterator[str]:
    """The output's lines, masked before they are split so that no cut divides a secret."""
    output.seek(0)
    try:
        form = format_of(output)
    except NotText as error:
        yield note(f"The output is {error.kind}, and cannot be shown.")
        return
    if form.doubt:
        yield f"{note(form.doubt)}\n"
    output.seek(len(form.bom))
    rest = ""
    for block in codecs.iterdecode(iter(partial(output.read, _BLOCK), b""), form.encoding, "replace"):
        *ended, rest = mask(rest + block).replace("\0", "\ufffd").split("\n")
        for line in ended:
            yield from _pieces(f"{line}\n")
        if len(rest) > _BLOCK:  # all but its end, which may be the start of a secret
            pieces = _pieces(rest)
            rest = ""
            while len(rest) < _LONGEST_SECRET:
                rest = pieces.pop() + rest
            yield from pieces
    if rest:
        yield from _pieces(rest)


def _pieces(line: str) -> list[str]:
    return _PIECE.findall(line) if len(line) > _LONG_LINE else [line]


def _joined(lines: HeadAndTail[str]) -> str:
    gap = note(f"{lines.dropped:,} lines are left out here, and were not kept.")
    return "".join([*lines.head, f"\n{gap}\n" if lines.dropped else "", *lines.tail])
