"""The kinds of content that a model can be shown, each with its block and its bound in tokens."""

from dataclasses import dataclass
from typing import Any

_IMAGE_TOKENS = 4784  # the provider scales a larger image down to this
_PAGE_TOKENS = 3000 + _IMAGE_TOKENS  # a page is read as text and as an image


@dataclass(frozen=True)
class Text:
    """Text, whose bytes bound its tokens."""

    text: str

    @property
    def block(self) -> dict[str, Any]:
        return {"type": "text", "text": self.text}


@dataclass(frozen=True)
class Image:
    base64: str
    media_type: str

    @property
    def block(self) -> dict[str, Any]:
        return _encoded("image", self.media_type, self.base64)

    @property
    def tokens_at_most(self) -> int:
        return _IMAGE_TOKENS


@dataclass(frozen=True)
class Document:
    """A PDF."""

    base64: str
    pages: int

    @property
    def block(self) -> dict[str, Any]:
        return _encoded("document", "application/pdf", self.base64)

    @property
    def tokens_at_most(self) -> int:
        return self.pages * _PAGE_TOKENS


Content = Text | Image | Document


def _encoded(kind: str, media_type: str, base64: str) -> dict[str, Any]:
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": base64}}
