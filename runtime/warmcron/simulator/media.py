"""Images and PDFs: what the API refuses of them, and what it bills for them."""

import io
import threading
from base64 import b64decode
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache
from math import ceil
from typing import Any

lazy import pypdfium2 as pdfium
lazy from PIL import Image

from warmcron.simulator.rules import ModelFacts

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_MAX_IMAGE_BASE64 = 10 * 2**20
_MAX_SIDE, _MANY_IMAGES, _MAX_SIDE_OF_MANY = 8000, 20, 2000
_LARGE_WINDOW, _MOST_IN_LARGE, _MOST_IN_SMALL = 1_000_000, 600, 100
_MAX_BASE64_WITH_A_PDF = 32_000_000
_PATCH = 28
_BYTES_PER_TOKEN = 4
_LEAST_PAGE_TEXT_TOKENS = 1500
_PAGE_IMAGE = (1275, 1650)  # the size is not documented: this is a letter page at 150 dpi
_PDFIUM = threading.Lock()  # it is not thread-safe, and each simulator can have a thread


class Refused(Exception):
    """The API would answer 400, with this message."""


@dataclass(frozen=True)
class _Facts:
    size: tuple[int, int] = (0, 0)  # of an image
    page_tokens: tuple[int, ...] = ()  # of a PDF's text


def is_media(block: dict[str, Any]) -> bool:
    source = block.get("source")
    return block.get("type") == "image" or (
        block.get("type") == "document" and isinstance(source, dict) and source.get("type") != "text"
    )


def tokens_of(block: dict[str, Any], model: ModelFacts) -> int:
    facts = _facts(block)
    if facts.page_tokens:
        return sum(facts.page_tokens) + len(facts.page_tokens) * _image_tokens(_PAGE_IMAGE, model)
    return _image_tokens(facts.size, model)


def check_media(placed: Iterator[tuple[str, dict[str, Any]]], model: ModelFacts) -> None:
    """Check a request's images and PDFs, each with its place. Raises Refused."""
    images: dict[str, tuple[int, int]] = {}
    pages = size = 0
    for place, block in placed:
        try:
            if not model.takes_media:
                raise Refused("this model does not take images or documents")
            facts = _facts(block)
        except Refused as error:
            raise Refused(f"{place}.{block['type']}.source: {error}") from None
        pages, size = pages + len(facts.page_tokens), size + len(block["source"]["data"])
        if not facts.page_tokens:
            images[place] = facts.size
    most = _MOST_IN_LARGE if model.context_window >= _LARGE_WINDOW else _MOST_IN_SMALL
    if max(len(images), pages) > most:
        raise Refused(f"A maximum of {most} {'PDF pages' if pages > most else 'images'} may be provided.")
    if pages and size > _MAX_BASE64_WITH_A_PDF:
        raise Refused("A request with a PDF may be at most 32 MB.")
    side = _MAX_SIDE_OF_MANY if len(images) > _MANY_IMAGES else _MAX_SIDE
    if large := [place for place, sides in images.items() if max(sides) > side]:
        raise Refused(f"{large[0]}.image.source: image dimensions exceed max allowed size: {side} pixels")


def _image_tokens(size: tuple[int, int], model: ModelFacts) -> int:
    scale = min(model.image_side / max(size), 1)
    return min(ceil(size[0] * scale / _PATCH) * ceil(size[1] * scale / _PATCH), model.image_tokens)


def _facts(block: dict[str, Any]) -> _Facts:
    match block.get("source"):
        case {"type": "base64", "media_type": str(media_type), "data": str(data), **rest} if not rest:
            if media_type not in (_IMAGE_TYPES if block["type"] == "image" else ("application/pdf",)):
                raise Refused(f"the media type {media_type} is not supported")
            return _read(media_type, data)
    raise Refused("Input should have the type 'base64', a media_type and data")


@lru_cache(maxsize=256)  # every request repeats those of the last
def _read(media_type: str, data: str) -> _Facts:
    try:
        raw = b64decode(data, validate=True)
    except ValueError:
        raise Refused("invalid base64 data") from None
    if media_type == "application/pdf":
        return _read_pdf(raw)
    if len(data) > _MAX_IMAGE_BASE64:
        raise Refused(f"image exceeds 10 MB maximum: {len(data)} bytes > {_MAX_IMAGE_BASE64} bytes")
    try:
        with Image.open(io.BytesIO(raw)) as image:
            image.load()
    except OSError, SyntaxError, Image.DecompressionBombError:
        raise Refused("Could not process image") from None
    if image.get_format_mimetype() != media_type:
        raise Refused(f"Image does not match the provided media type {media_type}")
    return _Facts(image.size)


def _read_pdf(raw: bytes) -> _Facts:
    try:
        with _PDFIUM, closing(pdfium.PdfDocument(raw)) as document:
            if pdfium.raw.FPDF_GetSecurityHandlerRevision(document) != -1:
                raise Refused("The PDF specified is encrypted.")
            sizes = [len(page.get_textpage().get_text_range().encode()) for page in document]
    except pdfium.PdfiumError:
        raise Refused("The PDF specified was not valid.") from None
    return _Facts(page_tokens=tuple(max(size // _BYTES_PER_TOKEN, _LEAST_PAGE_TEXT_TOKENS) for size in sizes))
