"""Reads a file of any size as text in its own encoding."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO

from warmcron.errors import WarmcronError
from warmcron.tools.decoding import detect, invalid_bytes
from warmcron.tools.marks import UNREADABLE

# What a text holds for an undecodable byte, and NUL, which databases refuse. For use in a character class.
UNSHOWABLE = "\0\udc80-\udcff"
_CHUNK = 1 << 20
# How far to look for a byte that tells the encoding, so that the start of a huge ASCII log is quick to get.
_MAX_SNIFFED_BYTES = 64 * _CHUNK
# The codecs that expect a byte order mark, and those that read what follows it.
_BOM_CODECS = {
    "utf-8-sig": ["utf-8"],
    "utf-16": ["utf-16-le", "utf-16-be"],
    "utf-32": ["utf-32-le", "utf-32-be"],
}


@dataclass(frozen=True)
class Format:
    """How a file stores its text."""

    encoding: str = "utf-8"
    bom: bytes = b""
    newline: str = "\n"  # the most common line end
    doubt: str = ""

    @property
    def errors(self) -> str:
        """An error handler that keeps each character's place in the bytes."""
        return "replace" if self.encoding.startswith(("utf-16", "utf-32", "iso2022")) else "surrogateescape"

    def caveats(self, text: str) -> str:
        """What to tell the model along with this part of the file."""
        damaged = shown(text) != text or (self.errors == "replace" and UNREADABLE in text)
        guessed = "" if text.isascii() else self.doubt
        return f"{guessed} {invalid_bytes(self.encoding) if damaged else ''}".strip()


class TextFile:
    """Reads an open file's text, each time from the top. Raises NotText for binary content."""

    def __init__(self, file: BinaryIO) -> None:
        self.size = os.fstat(file.fileno()).st_size
        self.format = format_of(file)
        # As for grep, a lone CR ends no line, unless the file has no other line ends.
        self.separator = self.format.newline[-1]
        self._stream = io.TextIOWrapper(file, self.format.encoding, self.format.errors, self.separator)

    def chunks(self) -> Iterator[str]:
        self._stream.seek(len(self.format.bom))
        return iter(partial(self._stream.read, _CHUNK), "")

    def lines(self, longest: int) -> Iterator[str]:
        """Each line with its end. A longer one comes in pieces."""
        self._stream.seek(len(self.format.bom))
        return iter(partial(self._stream.readline, longest), "")

    def count_lines(self) -> int:
        count, last = 0, self.separator
        for last in self.chunks():
            count += last.count(self.separator)
        return count + (not last.endswith(self.separator))


def shown(text: str) -> str:
    return text.replace("\0", UNREADABLE) if text.isascii() else re.sub(f"[{UNSHOWABLE}]", UNREADABLE, text)


@contextmanager
def open_file(real: Path, path: str) -> Iterator[BinaryIO]:
    if not real.is_file():
        raise WarmcronError(f"{path} is not a regular file." if real.exists() else f"{path} does not exist.")
    # The flags cover a file that has been swapped for a link or a FIFO since it was checked.
    with os.fdopen(os.open(real, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        yield file


def identity_of(file: BinaryIO) -> tuple[int, int]:
    """What tells an open file from any other, whatever its path has come to lead to."""
    status = os.fstat(file.fileno())
    return status.st_dev, status.st_ino


def format_of(file: IO[bytes]) -> Format:
    """Find a file's encoding, byte order mark and line end. Raises NotText for binary content."""
    sample = _sample(file)
    encoding, doubt = detect(sample)
    bom = b""
    for name in _BOM_CODECS.get(encoding, ()):
        if sample.startswith(mark := codecs.encode("\ufeff", name)):
            encoding, bom = name, mark
    text = sample.decode(encoding, "ignore")
    crlf = text.count("\r\n")
    counts = {"\n": text.count("\n") - crlf, "\r\n": crlf, "\r": "\r" in text and "\n" not in text}
    return Format(encoding, bom, max(counts, key=counts.__getitem__), doubt)


def _sample(file: IO[bytes]) -> bytes:
    """The start of the file and, if that is plain ASCII, the first later part that is not."""
    head = b""
    while file.tell() < _MAX_SNIFFED_BYTES and (chunk := file.read(_CHUNK) + file.readline(4096)):
        if not head and chunk.startswith(bytes(16)):  # a log that was truncated while open starts with a hole
            chunk = chunk.lstrip(b"\0")
        if not chunk.isascii() or (not head and b"\0" in chunk):
            return head + chunk
        head = head or chunk
    return head or bytes(min(file.tell(), 16))
