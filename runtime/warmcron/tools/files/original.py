"""Carries a file's own bytes over into the model's new version of it.

The model saw the file decoded and masked, and it writes plain line ends. So each line that it gives is
looked up among the old ones, and one that is found gets its old bytes back.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate, takewhile

from warmcron.config.masking import MASK, Masker
from warmcron.errors import WarmcronError
from warmcron.tools.files.text_file import UNSHOWABLE, Format, shown
from warmcron.tools.marks import UNREADABLE, marks_in

_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_TOKEN = re.compile(rf"{re.escape(MASK)}|\r\n|.", re.DOTALL)
_LINE_END = r"(?:\r\n|(?<!\r)\n|\r(?!\n))"
# These keep the choice among old lines that look alike quick.
_MAX_NEIGHBOURS = 8
_MAX_LOOKALIKES = 200


class StrayMark(Exception):
    """A line holds a mask or a note, and nothing in the file tells what belongs there."""

    def __init__(self, mark: str, line: str) -> None:
        self.mark = mark
        self.line = line


@dataclass(frozen=True)
class _Piece:
    text: str
    data: bytes | None = None  # None for new text


def tokens(text: str) -> list[str]:
    """The characters of a text, with each mask and each CRLF as one."""
    return _TOKEN.findall(text)


class Original:
    """A text file before a change. `masker` may know more values than were masked for the model."""

    def __init__(self, data: bytes, form: Format, masker: Masker) -> None:
        self.format = form
        self._data = data.removeprefix(form.bom)
        self.text = self._data.decode(form.encoding, form.errors)
        self._hidden = {self.text[start:end] for start, end in masker.spans(self.text)}
        values = sorted([MASK, *self._hidden], key=len, reverse=True)
        self._patterns = {
            MASK: f"(?:{'|'.join(map(re.escape, values))})",
            UNREADABLE: f"[{UNREADABLE}{UNSHOWABLE}]",
            "\n": _LINE_END,
            "\r\n": _LINE_END,
        }

    def pattern(self, seen: list[str]) -> str:
        """A regular expression for whatever the model may have been shown as these tokens."""
        return "".join(self._patterns.get(token) or re.escape(token) for token in seen)

    def replaced(self, start: int, end: int, new: str) -> bytes:
        """The whole file with `new` in place of a span of its text. Raises StrayMark."""
        if self.format.bom and not start:
            new = new.removeprefix("\ufeff")
        first = self.size(self.text[:start])
        last = first + self.size(self.text[start:end])
        old = _Passage(self, self.text[start:end], self._data[first:last])
        pieces = [
            _Piece(self.text[:start], self._data[:first]),
            *self._merged(old, new, keep_ends=True),
            _Piece(self.text[end:], self._data[last:]),
        ]
        data = b"".join(self._encoded(each.text) if each.data is None else each.data for each in pieces)
        # Pieces do not join up in an encoding that shifts between states, or after half a character.
        if data.decode(self.format.encoding, self.format.errors) != "".join(each.text for each in pieces):
            raise self._unfit("This change")
        return self.format.bom + data

    def converted(self, new: str) -> bytes:
        """`new` in UTF-8 with its own line ends, and with what its marks stand for. Raises StrayMark."""
        pieces = self._merged(_Passage(self, self.text, self._data), new, keep_ends=False)
        return "".join(each.text for each in pieces).encode(errors="surrogateescape")

    def size(self, text: str) -> int:
        return len(text.encode(self.format.encoding, self.format.errors))

    def _merged(self, old: _Passage, new: str, *, keep_ends: bool) -> list[_Piece]:
        lines = _LINE.findall(new)
        bodies = [line.rstrip("\r\n") for line in lines]
        sources = old.sources(bodies)
        dropped = old.without(sources)
        pieces = []
        for line, body, source in zip(lines, bodies, sources, strict=True):
            if source is None:
                for mark in marks_in(body):
                    if not self._is_literal(mark, dropped):
                        raise StrayMark(mark, body)
            piece, old_ending = old.piece(source) if source else (_Piece(body), "")
            ending = line[len(body) :]
            if keep_ends and ending == "\n":
                ending = old_ending or self.format.newline
            pieces += [piece, _Piece(ending)]
        return pieces

    def _is_literal(self, mark: str, dropped: str) -> bool:
        """Whether the mark is the file's own text, in the whole of it or in the lines that were changed."""
        if mark == UNREADABLE and mark.encode(self.format.encoding, "ignore") not in self._data:
            return False
        for text in (self.text, dropped):
            if mark not in text:
                continue
            if mark == MASK and any(value in text for value in self._hidden):
                continue
            if mark != UNREADABLE or shown(text) == text:
                return True
        return False

    def _encoded(self, text: str) -> bytes:
        try:
            return text.encode(self.format.encoding)
        except UnicodeEncodeError as error:
            raise self._unfit(f"The character {text[error.start]!a}") from None

    def _unfit(self, subject: str) -> WarmcronError:
        return WarmcronError(
            f"{subject} cannot be written in the file's encoding, {self.format.encoding}. "
            "Do without it, or use write_file with convert to turn the whole file into UTF-8."
        )


class _Passage:
    """The old lines that are being replaced. A source is a range of them, since one mask may span several."""

    def __init__(self, original: Original, text: str, data: bytes) -> None:
        self._original, self._text, self._data = original, text, data
        self._lines = _LINE.findall(text)
        self._bodies = [line.rstrip("\r\n") for line in self._lines]
        self._offsets = [0, *accumulate(map(original.size, self._lines))]
        starts = [0, *accumulate(map(len, self._lines))]
        self._starting_at = {start: number for number, start in enumerate(starts[:-1])}
        self._found: defaultdict[str, list[range]] = defaultdict(list)
        for number, body in enumerate(self._bodies):
            self._found[shown(body)].append(range(number, number + 1))

    def sources(self, bodies: list[str]) -> list[range | None]:
        """Where each new line was in the passage. None if it is new, or if it could hide different values."""
        for body in set(bodies):
            if MASK in body:
                self._found[body] = self._unmasked(body)
        places = {body: {each.start for each in self._found[body]} for body in set(bodies)}
        alike = {body: len({self.piece(each) for each in self._found[body]}) == 1 for body in places}
        sources: list[range | None] = []
        for at, body in enumerate(bodies):
            candidates = self._found[body]
            following = previous.stop if sources and (previous := sources[-1]) else 0
            is_plain = MASK not in body and UNREADABLE not in body
            if following in places[body] and is_plain:
                candidates = [range(following, following + 1)]
            elif not alike[body] and len(candidates) <= _MAX_LOOKALIKES:
                above = [places[each] for each in bodies[max(0, at - _MAX_NEIGHBOURS) : at][::-1]]
                below = [places[each] for each in bodies[at + 1 : at + 1 + _MAX_NEIGHBOURS]]
                candidates = _best_placed(candidates, above, below) or candidates
            is_clear = is_plain or alike[body] or self._agree(candidates)
            sources.append(candidates[0] if candidates and is_clear else None)
        return sources

    def piece(self, source: range) -> tuple[_Piece, str]:
        """The text and bytes of some lines, and apart from them the last one's end."""
        text = "".join(self._lines[source.start : source.stop])
        ending = self._lines[source[-1]][len(self._bodies[source[-1]]) :]
        data = self._data[
            self._offsets[source.start] : self._offsets[source.stop] - self._original.size(ending)
        ]
        return _Piece(text.removesuffix(ending), data), ending

    def without(self, sources: list[range | None]) -> str:
        kept = {number for source in sources for number in source or ()}
        return "".join(line for number, line in enumerate(self._lines) if number not in kept)

    def _agree(self, candidates: list[range]) -> bool:
        return all(self.piece(each)[0] == self.piece(candidates[0])[0] for each in candidates)

    def _unmasked(self, body: str) -> list[range]:
        pattern = rf"(?<![^\r\n]){self._original.pattern(tokens(body))}(?![^\r\n])"
        return [
            range(first, first + len(_LINE.findall(match[0])))
            for match in re.finditer(pattern, self._text)
            if (first := self._starting_at.get(match.start())) is not None
        ]


def _best_placed(candidates: list[range], above: list[set[int]], below: list[set[int]]) -> list[range]:
    """The candidates that no other beats on either side, by how many neighbours are where they were."""

    def run(neighbours: list[set[int]], first: int, step: int) -> int:
        return len(list(takewhile(bool, (first + step * n in each for n, each in enumerate(neighbours)))))

    ups = [run(above, each.start - 1, -1) for each in candidates]
    downs = [run(below, each.stop, 1) for each in candidates]
    best = (max(ups, default=0), max(downs, default=0))
    return [each for each, *score in zip(candidates, ups, downs, strict=True) if tuple(score) == best]
