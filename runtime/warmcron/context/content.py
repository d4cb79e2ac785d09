"""Images and PDFs in a request: their blocks, their bounds in tokens, and the API's limits on them."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from math import ceil
from typing import Any

import msgspec

from warmcron.store.records import Media

# The bytes of each image and PDF in Base64, by the digest of its blob.
Payloads = Mapping[str, bytes]

_STORED = b'"source":{"type":"stored"'  # no text can hold this, since its quotes would be escaped


@dataclass(frozen=True)
class Load:
    """What some images and PDFs take up of a request."""

    count: int  # of images and pages
    size: int  # in Base64
    has_pdf: bool

    @classmethod
    def of(cls, media: Iterable[Media]) -> Load:
        items = list(media)
        count, size = sum(each.pages or 1 for each in items), sum(4 * ceil(each.size / 3) for each in items)
        return cls(count, size, any(each.pages for each in items))


def stored_block(media: Media) -> dict[str, Any]:
    """The block that stands for an image or a PDF in the transcript. It names the blob with the bytes."""
    return {"type": "document" if media.pages else "image", "source": {"type": "stored", **asdict(media)}}


def media_in(block: bytes) -> list[Media]:
    """The images and PDFs in a block of a user's message."""
    parts = _parts(msgspec.json.decode(block)) if _STORED in block else []
    return [msgspec.convert(part["source"], Media) for part in parts]


def with_payloads(block: bytes, payloads: Payloads) -> bytes:
    """A block of a user's message as the Messages API takes it, with the bytes of its images and PDFs."""
    if _STORED not in block:
        return block
    parsed = msgspec.json.decode(block)
    for part in _parts(parsed):
        source = part["source"]
        data = msgspec.Raw(b'"%b"' % payloads[source["blob"]])
        part["source"] = {"type": "base64", "media_type": source["media_type"], "data": data}
    return msgspec.json.encode(parsed)


def likely_tokens(media: Media) -> int:
    """Estimate the tokens. A page's bound allows for the largest image, and is twice the usual page."""
    return media.tokens // 2 if media.pages else media.tokens


def _parts(block: dict[str, Any]) -> list[dict[str, Any]]:
    return [part for part in block.get("content", [block]) if "source" in part]
