"""Compares a text with what was seen of it, line by line, and writes the difference for a model."""

import codecs
import hashlib
import re
from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import IO, NamedTuple

from warmcron.errors import WarmcronError
from warmcron.sources.news import Form, Found, News, counted
from warmcron.sources.seen import Seen
from warmcron.sources.text_filter import TextFilter
from warmcron.store.transaction import DIGEST_LENGTH
from warmcron.tools.files.text_file import format_of
from warmcron.tools.marks import note
from warmcron.tools.output import HeadAndTail

# Protects the journal, which keeps a hash of each line.
MAX_LINES = 2_000_000
_TOO_LONG = f"It has over {MAX_LINES:,} lines, which is too many to compare."
_NEW = -1  # in place of a line's old position
_MOST_ANCHORS = 200_000  # protects memory; with fewer, a few lines between two changes may count as new
_LONGEST_SECRET = 20_000
_BLOCK = 1_000_000
_LINES_BEFORE, _LINES_AFTER = 2, 1
_GONE_LINES = 10  # shown at one place; the model has no use for a whole old page
_HEADING = re.compile(r"#{1,6} ")
# A longer line, such as minified JSON or HTML, is compared in pieces that end where its elements do.
_LONG_LINE = 2000
_PIECE = re.compile(rf"[^}}>]{{1,{_LONG_LINE}}}[}}>]{{0,{_LONG_LINE}}},?|[}}>]{{1,{_LONG_LINE}}}")


@dataclass(frozen=True)
class Changes:
    """A text, and how it differs from what was seen."""

    whole: str  # without its middle, if it is over a megabyte
    diff: str  # likewise
    added: int
    removed: int
    seen: Seen
    is_first: bool  # there was nothing to compare it with
    doubt: str


class Hunk(NamedTuple):
    """New lines, and the old ones in whose place they stand."""

    new: range
    old: range


def new_text(
    output: IO[bytes], earlier: Seen, text_filter: TextFilter, shows_all: bool, form: Form = Form.TEXT
) -> Found:
    """The news of a page, a file or an output: all of it the first time, and then a diff. It blocks."""
    if not shows_all and digest_of(output) == earlier.digest:
        return Found(News(), earlier)
    changes = compare(output, earlier, text_filter)
    is_new, notes = bool(changes.added or changes.removed), (changes.doubt,) * bool(changes.doubt)
    if changes.is_first and not changes.whole.strip():
        is_new = False
    if shows_all or changes.is_first:
        return Found(
            News(
                is_new, "all of it" if shows_all else "all of it, which is new", form, (changes.whole,), notes
            ),
            changes.seen,
        )
    summary = f"{counted(changes.added, 'new line', 'new lines')}, {changes.removed:,} gone"
    return Found(News(is_new, summary, Form.DIFF, (changes.diff,), notes), changes.seen)


def digest_of(output: IO[bytes]) -> str:
    output.seek(0)
    hashed = hashlib.sha256()
    for block in iter(partial(output.read, _BLOCK), b""):
        hashed.update(block)
    return hashed.hexdigest()[:DIGEST_LENGTH]


def compare(output: IO[bytes], earlier: Seen, text_filter: TextFilter) -> Changes:
    """Read a text from its start, and compare it with what was seen. It blocks. Raises NotText."""
    output.seek(0)
    form = format_of(output)

    def blocks() -> Iterator[str]:
        output.seek(len(form.bom))
        return codecs.iterdecode(iter(partial(output.read, _BLOCK), b""), form.encoding, "replace")

    def lines() -> Iterator[str]:
        return (
            line
            for line in _lines(blocks(), form.newline[-1], text_filter)
            if text_filter.passes(line.rstrip("\r\n"))
        )

    if not text_filter.match and sum(each.count(form.newline[-1]) for each in blocks()) > MAX_LINES:
        raise WarmcronError(_TOO_LONG)  # at once, and not after seconds of hashing at every run
    whole, old, new = HeadAndTail[str](), array("q", earlier.hashes or b""), array("q")
    for line in lines():
        if len(new) == MAX_LINES:
            raise WarmcronError(_TOO_LONG)
        whole.add(line)
        new.frombytes(hashlib.blake2b(line.rstrip("\r\n").encode(), digest_size=new.itemsize).digest())
    origins = _origins(old, new)
    added = origins.count(_NEW)
    removed = len(old) - len(new) + added
    diff = HeadAndTail[str]()
    if old and (added or removed):
        for line in _diff(lines(), _hunks(origins, len(old)), len(new), earlier.lines):
            diff.add(line.rstrip("\r\n") + "\n")
    kept = () if whole.dropped else (*whole.head, *whole.tail)
    seen = Seen(digest=digest_of(output), hashes=new.tobytes(), lines=kept)
    return Changes(_joined(whole), _joined(diff), added, removed, seen, not old, form.doubt)


def hunks_between(old: Sequence[str], new: Sequence[str]) -> Iterator[Hunk]:
    """Where two lists of lines differ. Unlike with difflib, the time does not grow with their square."""
    numbers = {line: number for number, line in enumerate(chain(old, new))}
    return _hunks(_origins([numbers[line] for line in old], [numbers[line] for line in new]), len(old))


def _origins(old: Sequence[int], new: Sequence[int]) -> array[int]:
    """For each line of the new output, its position in the old one or `_NEW`, by a patience diff.

    Lines are matched from both ends, and from each line that occurs once in both outputs. So a line that is
    repeated, such as `"status": "down"`, is matched by its place and not by its text alone.
    """
    origins, taken = array("q", [_NEW]) * len(new), bytearray(len(old))

    def match(at: int, origin: int, step: int) -> int:
        while 0 <= at < len(new) and 0 <= origin < len(old):
            if new[at] != old[origin] or taken[origin] or origins[at] != _NEW:
                break
            origins[at], taken[origin] = origin, True
            at, origin = at + step, origin + step
        return at

    first, last = match(0, 0, 1), match(len(new) - 1, len(old) - 1, -1)
    stride = 1 + max(len(old), len(new)) // _MOST_ANCHORS
    before = _unique(old, range(first, last + len(old) - len(new) + 1), stride)
    now = _unique(new, range(first, last + 1), stride) if before else {}
    anchors = [
        (at, before[line]) for line, at in now.items() if at != _NEW and before.get(line, _NEW) != _NEW
    ]
    for at, origin in _in_order(anchors):
        if origins[at] == _NEW:
            match(at, origin, 1)
            match(at - 1, origin - 1, -1)
    return origins


def _in_order(anchors: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The longest chain of anchors whose old places rise too. A line that has moved counts as new."""
    tops: list[int] = []  # for each length, the anchor that ends the best chain so far
    previous = array("q")
    for index, (_, origin) in enumerate(anchors):
        length = bisect_left(tops, origin, key=lambda top: anchors[top][1])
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


def _hunks(origins: Sequence[int], old_count: int) -> Iterator[Hunk]:
    start = old_start = 0
    for at, origin in enumerate(chain(origins, [old_count])):
        if origin != _NEW:
            if at > start or origin > old_start:
                yield Hunk(range(start, at), range(old_start, origin))
            start, old_start = at + 1, origin + 1


def _diff(lines: Iterator[str], hunks: Iterable[Hunk], count: int, old: Sequence[str]) -> Iterator[str]:
    """Each hunk's lines, among those that show where it lies. `old` is empty if its text was not kept."""
    at = after = 0
    for hunk in hunks:
        # What a list gains or loses at one of its ends can be read by itself.
        is_alone = not (hunk.new and hunk.old) and (hunk.new.start == 0 or hunk.new.stop == count)
        yield from _context(islice(lines, hunk.new.start - at), after, 0 if is_alone else _LINES_BEFORE)
        gone = old[hunk.old.start : hunk.old.stop][:_GONE_LINES]
        yield from (f"- {line}" for line in gone)
        if more := len(hunk.old) - len(gone):
            yield f"- ({counted(more, 'line is', 'lines are')} gone here{' too' * bool(gone)})"
        yield from (f"+ {line}" for line in islice(lines, len(hunk.new)))
        at, after = hunk.new.stop, 0 if is_alone else _LINES_AFTER
    yield from (f"  {line}" for line in islice(filter(str.strip, lines), after))


def _context(unchanged: Iterable[str], first: int, last: int) -> Iterator[str]:
    """The first and the last of some unchanged lines, and the heading that the last stand under."""
    lines = filter(str.strip, unchanged)
    yield from (f"  {line}" for line in islice(lines, first))
    ending, heading, has_gap = deque[str](), "", False
    for line in lines:
        ending.append(line)
        if len(ending) > last:
            passed, has_gap = ending.popleft(), True
            heading = passed if _HEADING.match(passed) else heading
    if has_gap and (first or last):
        yield "  ..."
    if heading and last and not any(map(_HEADING.match, ending)):
        yield f"  {heading}"
    yield from (f"  {line}" for line in ending)


def _lines(blocks: Iterable[str], separator: str, text_filter: TextFilter) -> Iterator[str]:
    """A text's lines, masked before they are split so that no cut divides a secret."""
    rest = ""
    for block in blocks:
        *ended, rest = text_filter.mask(rest + block).replace("\0", "\ufffd").split(separator)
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
