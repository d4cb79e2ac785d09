"""Turns bytes into text, for files, pages and the output of commands."""

import codecs
import re
from dataclasses import dataclass

import chardet

from warmcron.errors import WarmcronError

_UNKNOWN_KIND = "application/octet-stream"
# Encodings that chardet knows by their structure. Any other is a guess from the frequency of letters.
_RECOGNISED = ("utf-8-sig", "utf-16", "utf-32", "iso2022")
# A few accented names fit several code pages about equally, and this one is by far the most common.
_WEIGHTS = {"cp1252": 2}
# Keeps detection quick on a large input.
_SAMPLE_BYTES = 200_000
_HEADER_BYTES = 256
# Text may separate its fields with a control character or two. A binary header has many kinds.
_MAX_SEPARATORS = 3
# What neither prose nor a terminal's output is made of. A run of NULs counts once: crashes leave them.
_CONTROL = re.compile(r"\x00+|[\x01-\x06\x0e-\x19\x1c-\x1f]")


class NotText(WarmcronError):
    """The bytes are some other kind of content, such as an image."""

    def __init__(self, media_type: str) -> None:
        self.media_type = media_type
        self.kind = f"binary data ({media_type})"
        super().__init__(f"It is {self.kind}, not text.")


@dataclass(frozen=True)
class Decoded:
    text: str
    encoding: str  # the name of a Python codec
    doubt: str = ""  # a sentence for the model, where the text may be wrong


def decode(data: bytes) -> Decoded:
    """Decode bytes that do not declare their encoding. Raises NotText for binary content."""
    encoding, doubt = detect(data)
    try:
        return Decoded(data.decode(encoding), encoding, doubt)
    except UnicodeDecodeError:
        return Decoded(
            data.decode(encoding, "replace"), encoding, f"{doubt} {invalid_bytes(encoding)}".strip()
        )


def detect(data: bytes) -> tuple[str, str]:
    """The encoding of some text and, if that is a weak guess, a sentence that says so. Raises NotText."""
    guesses = chardet.detect_all(
        _sample(data),
        ignore_threshold=True,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=["shift_jis_2004"],  # it outscores the common cp932, and reads a backslash as a yen
        prefer_superset=True,
        compat_names=False,
    )
    found = max(guesses, key=lambda guess: guess["confidence"] * _WEIGHTS.get(guess["encoding"] or "", 1))
    encoding = codecs.lookup(found["encoding"]).name if found["encoding"] else ""
    kind = found["mime_type"] or _UNKNOWN_KIND
    if data.startswith(b"\x1f\x8b\x08"):  # chardet takes a very small one for UTF-16
        raise NotText("application/gzip")
    if encoding.endswith(("-le", "-be")) and _CONTROL.search(data[:_HEADER_BYTES].decode(encoding, "ignore")):
        raise NotText(_UNKNOWN_KIND)  # a table of small numbers passes for UTF-16 without a BOM
    if encoding.startswith(_RECOGNISED):
        return encoding, ""
    # chardet rules UTF-8 out for one bad byte, and text for a few colour codes. Logs have both.
    if (encoding or kind == _UNKNOWN_KIND) and _is_mostly_utf8(data, has_rival=bool(encoding)):
        return "utf-8", ""
    if not encoding:
        raise NotText(kind)
    if found["confidence"] > chardet.MINIMUM_THRESHOLD:
        return encoding, ""
    return (
        encoding,
        f"This is not UTF-8. It was read as {encoding}, a guess, so non-ASCII letters may be wrong.",
    )


def invalid_bytes(encoding: str) -> str:
    return f"Bytes that are not valid {encoding} text are shown as U+FFFD."


def _sample(data: bytes) -> bytes:
    """The first line, for a format's signature, and the lines that tell one encoding from another."""
    if data.isascii() or b"\0" in data[:_SAMPLE_BYTES]:
        return data
    first, *rest = data.splitlines(keepends=True)
    return b"".join([first, *(line for line in rest if not line.isascii())]).replace(b"\x1b[", b"")


def _is_mostly_utf8(data: bytes, *, has_rival: bool) -> bool:
    text = data.decode(errors="ignore")
    invalid = len(data.decode(errors="replace")) - len(text)
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    printable, controls = _CONTROL.subn("", text[:_SAMPLE_BYTES])
    tolerated = beyond_ascii if has_rival else max(beyond_ascii, 1 + len(text) // 100)
    separators = set(_CONTROL.findall(text[:_HEADER_BYTES]))
    return invalid <= tolerated and 3 * controls <= len(printable) and len(separators) <= _MAX_SEPARATORS
