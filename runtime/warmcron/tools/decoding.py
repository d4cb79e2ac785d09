"""Turns bytes into text, for files, pages and the output of commands."""

from dataclasses import dataclass

import chardet

from warmcron.errors import WarmcronError


class NotText(WarmcronError):
    """The bytes are some other kind of content, such as an image."""

    def __init__(self, media_type: str) -> None:
        super().__init__(f"It is {media_type}, not text.")
        self.media_type = media_type


@dataclass(frozen=True)
class Decoded:
    text: str
    encoding: str
    doubt: str = ""  # a sentence for the model, where the text may be wrong


def decode(data: bytes) -> Decoded:
    """Decode bytes that do not declare their encoding. Raises NotText for binary content."""
    found = chardet.detect(data, prefer_superset=True)
    if found["encoding"] is None:
        raise NotText(found["mime_type"] or "application/octet-stream")
    return Decoded(data.decode(found["encoding"], errors="replace"), found["encoding"])
