"""Finds the lines of a long output that an earlier one did not have."""

import io
import re
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import blake2b
from typing import IO

from warmcron.errors import WarmcronError
from warmcron.tools.decoding import NotText, detect
from warmcron.tools.marks import note
from warmcron.tools.output import OUTPUT_BYTES

# Protects the journal, which keeps a hash of each line.
MAX_LINES = 2_000_000
_HASH_BYTES = 8
_BLOCK = 1_000_000
_CONTEXT_LINES = 2
# A longer line, such as minified JSON or HTML, is compared in pieces that end where its elements do.
_LONG_LINE = 2000
_PIECE = re.compile(rf"[^}}>]{{1,{_LONG_LINE}}}[}}>]*,?|[}}>]+")


@dataclass(frozen=True)
class Changes:
    whole: str  # without its middle, if it is over a megabyte
    news: str  # likewise: the new lines after "+ ", each run of them below the lines that lead up to it
    added: int
    removed: int
    hashes: bytes  # what the next output is compared with


def compare(output: IO[bytes], earlier: bytes, mask: Callable[[str], str]) -> Changes:
    """Read an output from its start. It blocks, and holds only the hashes and a few megabytes."""
    whole, news, hashes, seen = _Ends(), _Ends(), bytearray(), _Seen(earlier)
    lead_up: deque[str] = deque(maxlen=_CONTEXT_LINES + 1)
    added = 0
    for line in _lines(output, mask):
        if len(hashes) >= MAX_LINES * _HASH_BYTES:
            raise WarmcronError(f"It printed over {MAX_LINES:,} lines. Have it print only what matters.")
        whole.add(line)
        bare = line.rstrip("\r\n")
        hashes += (hashed := blake2b(bare.encode(), digest_size=_HASH_BYTES).digest())
        if seen.take(hashed):
            lead_up.append(bare)
            continue
        if len(lead_up) > _CONTEXT_LINES:
            lead_up[0] = "..."
        news.add("".join(f"  {each}\n" for each in lead_up) + f"+ {bare}\n")
        lead_up.clear()
        added += 1
    removed = (len(earlier) - len(hashes)) // _HASH_BYTES + added
    return Changes(whole.text(), news.text(), added, removed, bytes(hashes))


def _lines(output: IO[bytes], mask: Callable[[str], str]) -> Iterator[str]:
    """Masked before they are split, so that no cut divides a secret."""
    output.seek(0)
    try:
        encoding, doubt = detect(output.read(_BLOCK))
    except NotText as error:
        yield note(f"The output is {error.kind}, and cannot be shown.")
        return
    if doubt:
        yield f"{note(doubt)}\n"
    output.seek(0)
    reader = io.TextIOWrapper(output, encoding, errors="replace", newline="\n")
    while block := "".join(reader.readlines(_BLOCK)):
        for line in io.StringIO(mask(block).replace("\0", "\ufffd"), newline="\n"):
            yield from (piece[0] for piece in _PIECE.finditer(line)) if len(line) > _LONG_LINE else (line,)
    reader.detach()


class _Seen:
    """The earlier lines, each of which accounts for one equal line now."""

    def __init__(self, hashes: bytes) -> None:
        self._in_order = (hashes[at : at + _HASH_BYTES] for at in range(0, len(hashes), _HASH_BYTES))
        self._rest: Counter[bytes] | None = None

    def take(self, hashed: bytes) -> bool:
        if self._rest is None:  # a log that has only grown is never counted
            if (expected := next(self._in_order, b"")) == hashed:
                return True
            self._rest = Counter([expected, *self._in_order])
        if found := self._rest[hashed] > 0:
            self._rest[hashed] -= 1
        return found


class _Ends:
    """Keeps the first and the last lines of a text, up to what a tool may return."""

    def __init__(self) -> None:
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._head_size = self._tail_size = self._dropped = 0

    def add(self, line: str) -> None:
        if self._head_size < OUTPUT_BYTES // 2:
            self._head.append(line)
            self._head_size += len(line)
            return
        self._tail.append(line)
        self._tail_size += len(line)
        while self._tail_size > OUTPUT_BYTES // 2:
            self._tail_size -= len(self._tail.popleft())
            self._dropped += 1

    def text(self) -> str:
        gap = [f"\n{note(f'{self._dropped:,} lines are left out here, and were not kept.')}\n"]
        return "".join([*self._head, *(gap if self._dropped else []), *self._tail])
