"""Looks for secrets in a file, and in what it unpacks to if it is gzip or ZIP, as office documents are."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from io import Reader
from typing import IO

from warmcron.store.transaction import Mask

# These bound the time and the memory that a small archive can ask for.
MAX_UNPACKED_BYTES = 250_000_000
MAX_MEMBERS = 20_000

_WINDOW = 2**18
_OVERLAP = 2**15  # between two windows; longer than a private key in any spelling
_GZIP, _ZIP, _ZIP_ENTRY = b"\x1f\x8b", b"PK\x03\x04", b"PK\x01\x02"
_BROKEN = (EOFError, OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error)


def objection(file: IO[bytes], mask: Mask) -> str | None:
    """Why a file may not leave the machine, worded to follow its name."""
    size = 0
    with suppress(*_BROKEN):  # what cannot be unpacked has been searched as it is
        for content in _contents(file):
            if content is None:
                return f"has over {MAX_MEMBERS:,} members, too many to check for secrets."
            tail = b""
            for window in _windows(content):
                if (size := size + len(window)) > MAX_UNPACKED_BYTES:
                    return f"unpacks to over {MAX_UNPACKED_BYTES:,} bytes, too many to check for secrets."
                # Without its NULs, UTF-16 is found too.
                text = (tail + window).replace(b"\0", b"").decode(errors="surrogateescape")
                if mask(text) != text:
                    return "holds a secret. Write it again without one."
                tail = window[-_OVERLAP:]
    return None


def _contents(file: IO[bytes]) -> Iterator[Reader[bytes] | None]:
    """The file and each file that is compressed in it, or None for too many."""
    file.seek(0)
    yield file
    file.seek(0)
    magic = file.read(len(_ZIP))
    file.seek(0)
    if magic.startswith(_GZIP):
        with gzip.open(file) as unpacked:
            yield unpacked
    elif magic == _ZIP and sum(each.count(_ZIP_ENTRY) for each in _windows(file)) > MAX_MEMBERS:
        yield None  # counted so, since opening it would list them all in memory
    elif magic == _ZIP:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                if member.compress_type == zipfile.ZIP_DEFLATED:  # the others unpack without a bound
                    yield archive.open(member)


def _windows(content: Reader[bytes]) -> Iterator[bytes]:
    return iter(partial(content.read, _WINDOW), b"")
