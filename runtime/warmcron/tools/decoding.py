"""Turns bytes into text, for files, pages and the output of commands."""

import re
from dataclasses import dataclass

import chardet

from warmcron.errors import WarmcronError

_UNKNOWN_KIND = "application/octet-stream"
# Encodings that chardet knows by their structure. Any other is a guess from the frequency of letters.
_RECOGNISED = ("utf-8-sig", "utf-16", "utf-32", "iso2022")
# Added to chardet's weak scores, which misread a third of Windows-1252 tables of names and prices: several
# code pages tie with it, and two read "°C" or "Mü" as one character.
_BIAS = {"cp1252": 0.01, "big5hkscs": -0.1, "cp949": -0.1}
# What neither prose nor a terminal's output is made of. A run of NULs counts once: crashes leave them.
_CONTROL = re.compile(r"\x00+|[\x01-\x06\x0e-\x19\x1c-\x1f]")
# Text may separate its fields with a control character or two. The header of a binary file has many kinds.
_HEADER_BYTES, _MAX_CONTROLS = 256, 3


class NotText(WarmcronError):
    """Raised for bytes that are some other kind of content, such as an image."""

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
    text = data.decode(encoding, "replace")
    if len(text) != len(data.decode(encoding, "ignore")):
        doubt = f"{doubt} {invalid_bytes(encoding)}".strip()
    return Decoded(text, encoding, doubt)


def detect(data: bytes) -> tuple[str, str]:
    """Name the encoding of some text and, if that is a weak guess, say so in a sentence. Raises NotText."""
    guesses = chardet.detect_all(
        data.replace(b"\x1b[", b"  "),  # chardet takes text with many colour codes for binary
        ignore_threshold=True,
        max_bytes=len(data) + 1,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        exclude_encodings=["shift_jis_2004"],  # it outscores the common cp932, and reads a backslash as a yen
        prefer_superset=True,
        compat_names=False,
    )
    is_sure = guesses[0]["confidence"] > chardet.MINIMUM_THRESHOLD
    bias = {} if is_sure else _BIAS
    found = max(guesses, key=lambda guess: guess["confidence"] + bias.get(guess["encoding"] or "", 0))
    encoding, kind = found["encoding"] or "", found["mime_type"] or _UNKNOWN_KIND
    if data.startswith(b"\x1f\x8b\x08"):  # chardet takes a small one, such as a rotated log, for UTF-16
        encoding, kind = "", "application/gzip"
    # chardet rules UTF-8 out for one stray byte, and text for a few separators. Logs have both.
    may_be_log = not encoding.startswith(_RECOGNISED) if encoding else kind == _UNKNOWN_KIND
    if may_be_log and _is_mostly_utf8(data, has_rival=bool(encoding)):
        encoding = "utf-8"
    if not encoding:
        raise NotText(kind)
    controls = set(_CONTROL.findall(data[:_HEADER_BYTES].decode(encoding, "ignore")))
    if len(controls) > (0 if encoding.endswith(("-le", "-be")) else _MAX_CONTROLS):  # numbers pass for UTF-16
        raise NotText(_UNKNOWN_KIND)
    if is_sure or encoding == "utf-8":
        return encoding, ""
    doubt = f"This is not UTF-8. It was read as {encoding}, a guess, so non-ASCII letters may be wrong."
    return encoding, doubt


def invalid_bytes(encoding: str) -> str:
    return f"Bytes that are not valid {encoding} text are shown as U+FFFD."


def _is_mostly_utf8(data: bytes, *, has_rival: bool) -> bool:
    text = data.decode(errors="ignore")
    stray = len(data.decode(errors="replace")) - len(text)
    tolerated = len(text) - len(text.encode("ascii", "ignore")) + (0 if has_rival else 1 + len(text) // 100)
    printable, controls = _CONTROL.subn("", text[: chardet.DEFAULT_MAX_BYTES])
    return stray <= tolerated and 3 * controls <= len(printable)
