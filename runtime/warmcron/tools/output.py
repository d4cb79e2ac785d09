"""Bounds what a tool or a gate prints: to its two ends as it arrives, or to its start once it is whole."""

import re
from collections import deque
from collections.abc import Collection

# Protects the daemon's memory and the journal from a tool that prints without end.
OUTPUT_BYTES = 1_000_000
# Sources gather this much, so that `capped` sees the whole of a secret that lies across its cut.
GATHER_BYTES = OUTPUT_BYTES + 100_000
# What a tool that cuts its own output keeps, so that its notes fit too.
CONTENT_BYTES = OUTPUT_BYTES - 2000
_NEARLY_FULL_BYTES = CONTENT_BYTES - 8000  # such a tool stops at the end of a line
NO_MIDDLE = "so its middle is left out"  # in the note before a command's output
# How far a cut steps back to reach a space, which keeps an encoded form of a secret whole too.
_WORD_BYTES = 1000


class HeadAndTail[Piece: (bytes, str)]:
    """Keeps the first and the last pieces of an output: on each side, just enough for half of a result."""

    def __init__(self) -> None:
        self.head: list[Piece] = []
        self.tail: deque[Piece] = deque()
        self.size = 0  # of the whole output
        self.dropped = 0  # the number of pieces between the head and the tail
        self._tail_size = 0

    def add(self, piece: Piece) -> None:
        if self.size < OUTPUT_BYTES // 2:
            self.head.append(piece)
        else:
            self.tail.append(piece)
            self._tail_size += len(piece)
            while self._tail_size - len(self.tail[0]) >= OUTPUT_BYTES // 2:
                self._tail_size -= len(self.tail.popleft())
                self.dropped += 1
        self.size += len(piece)


def capped(text: str, secrets: Collection[str], limit: int = OUTPUT_BYTES) -> str:
    """Cut a text to `limit` bytes of valid Unicode, between secrets: half of one cannot be masked."""
    data = _encoded(text)
    if len(data) <= limit:
        return data.decode()
    cut = limit
    if word := re.search(rb"\s\S*\Z", data[max(0, cut - _WORD_BYTES) : cut]):
        cut -= len(word[0])
    values = [_encoded(secret) for secret in secrets if secret]
    while starts := [start for value in values if (start := _start_across(data, cut, value)) >= 0]:
        cut = min(starts)
    return data[:cut].decode(errors="ignore") + _cut_note(limit)


def is_capped(text: str) -> bool:
    """Whether a result was cut for its size, here or by its tool."""
    is_full = len(_encoded(text)) > _NEARLY_FULL_BYTES
    return is_full or text.endswith(_cut_note(OUTPUT_BYTES)) or NO_MIDDLE in text.partition("\n")[0]


def _cut_note(limit: int) -> str:
    return f"\n[The output is cut here: it is over {limit:,} bytes.]"


def _start_across(data: bytes, cut: int, value: bytes) -> int:
    return data.find(value, max(0, cut - len(value) + 1), cut + len(value) - 1)


def _encoded(text: str) -> bytes:
    # Databases refuse NUL and lone surrogates in text.
    return text.replace("\0", "\ufffd").encode(errors="replace")
