"""Converts an image file. The pages of a scan and the slices of a long screenshot each become an image."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil
from typing import BinaryIO

import pillow_heif
from PIL import ExifTags, Image, ImageFile, ImageOps

from warmcron.errors import WarmcronError
from warmcron.tools.media import pixels
from warmcron.tools.media.job import MAX_IMAGE_BYTES, Converted, Job, Piece, Room, Wanted, extent, named

pillow_heif.register_heif_opener()
# `_check_size` has a limit of its own, which allows for a JPEG being decoded at a smaller size.
Image.MAX_IMAGE_PIXELS = None

# Pillow reads many more, some by running other programs.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP", "AVIF", "HEIF")
_API_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_PHOTO_FORMATS = ("JPEG", "MPO")
_DAMAGE = (OSError, SyntaxError, EOFError, ValueError)  # what Pillow raises for a broken file
_SIDEWAYS = (5, 6, 7, 8)  # of the orientations in EXIF
_MAX_PIXELS = 100_000_000  # at four bytes each, two copies fit in the worker's memory
# A screenshot of a whole page, at least this wide and this many times as tall, is illegible when shrunk.
_SLICED_WIDTH, _SLICED_RATIO = 600, 4
_SLICE_HEIGHT = 1900
_OVERLAP = 40  # so that each line of text is whole in one slice


def convert(job: Job, file: BinaryIO) -> Converted:
    try:
        return _convert(job, file)
    except _DAMAGE:
        ImageFile.LOAD_TRUNCATED_IMAGES = True
        try:
            converted = _convert(job, file, is_damaged=True)
        except _DAMAGE as error:
            raise WarmcronError("it is a damaged image") from error
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = False
        converted.remarks.append("The file is cut short or damaged, so a part may be blank.")
        return converted


def _convert(job: Job, file: BinaryIO, is_damaged: bool = False) -> Converted:
    with Image.open(file, formats=_FORMATS) as image:
        kind = "JPEG" if image.format in _PHOTO_FORMATS else image.format  # a phone's JPEG can be an MPO
        size = image.size
        _check_size(image, job.room)
        has_exif = bool(exif := image.getexif())
        # Pillow gives a TIFF's size as it is when upright.
        size = size[::-1] if kind != "TIFF" and exif.get(ExifTags.Base.Orientation) in _SIDEWAYS else size
        head = f"is {'an' if kind == 'AVIF' else 'a'} {kind} image of {size[0]}x{size[1]} pixels"
        if not job.room.images:
            return Converted([f"{head}. This model is not set up to take images, so it is left out."])
        frames = 1 if kind == "JPEG" else getattr(image, "n_frames", 1)
        if frames > 1:
            unit = "page" if kind == "TIFF" else "frame"
            return _in_parts(job, head, unit, frames, partial(_frame, image, job.room))
        ImageOps.exif_transpose(image, in_place=True)
        if _is_long(image.size):
            slices = ceil((image.height - _OVERLAP) / (_slice_height(image.size) - _OVERLAP))
            return _in_parts(job, head, "slice", slices, partial(_slice, image))
        is_plain = not (is_damaged or has_exif) and image.format in _API_FORMATS
        file.seek(0)
        return _single(job.room, head, size, image, file.read(MAX_IMAGE_BYTES + 1) if is_plain else b"")


def _single(room: Room, head: str, whole: pixels.Size, image: Image.Image, original: bytes) -> Converted:
    """One image: the `original` file if the API takes that, since encoding it again would lose detail."""
    size = pixels.fitted(whole, room)
    flat, background = pixels.opaque(pixels.shrunk(image, size))
    is_usual = image.mode in ("1", "L", "P", "RGB", "RGBA") and size == whole and not background
    if is_usual and 0 < len(original) <= MAX_IMAGE_BYTES:
        piece = Piece(original, Image.MIME[str(image.format)], pixels.tokens_of(size, room))
    else:
        piece, size = pixels.encoded(flat, room, is_photo=image.format in _PHOTO_FORMATS)
    if why := room.why_no_room(1, piece.tokens, len(piece.data)):
        return Converted([f"{head}. It is left out, since {why}."])
    remarks = [f"{head}." if size == whole else f"{head}, shown at {size[0]}x{size[1]}."]
    return Converted(remarks + [f"What is transparent is shown {background}."] * bool(background), [piece])


def _in_parts(job: Job, head: str, unit: str, total: int, part: Callable[[int], Image.Image]) -> Converted:
    """The wanted pages, frames or slices, as far as there is room. Unasked, an animation gives one frame."""
    wanted, room, why = job.wanted or Wanted(), job.room, None
    span = wanted.span(total, 1) if unit == "frame" else wanted.span(total)
    head, pieces = f"{head}, in {total:,} {unit}s.", []
    for index in span:
        image = part(index)
        piece, _ = pixels.encoded(
            pixels.opaque(pixels.shrunk(image, pixels.fitted(image.size, room)))[0], room
        )
        if why := room.why_no_room(1, piece.tokens, len(piece.data)):
            break
        pieces.append(replace(piece, part=named(range(index, index + 1), unit)))
        room = room.after(piece)
    if not pieces:
        return Converted([head, f"It is left out, since {why}."])
    return Converted([head, *extent(job, span[: len(pieces)], total, why, unit)], pieces)


def _check_size(image: Image.Image, room: Room) -> None:
    """Have a JPEG decoded no larger than is needed, and refuse a frame that is too large to decode."""
    width, height = image.size
    if not _is_long(image.size):
        image.draft(None, pixels.fitted(image.size, room))
    if image.width * image.height > _MAX_PIXELS:
        raise WarmcronError(f"it has {width}x{height} pixels, and the limit is {_MAX_PIXELS:,} in all")


def _frame(image: Image.Image, room: Room, index: int) -> Image.Image:
    image.seek(index)
    _check_size(image, room)
    return ImageOps.exif_transpose(image)


def _is_long(size: pixels.Size) -> bool:
    return size[0] >= _SLICED_WIDTH and size[1] > max(size[0] * _SLICED_RATIO, 2 * _SLICE_HEIGHT)


def _slice_height(size: pixels.Size) -> int:
    return max(size[0], _SLICE_HEIGHT)


def _slice(image: Image.Image, index: int) -> Image.Image:
    height = _slice_height(image.size)
    top = index * (height - _OVERLAP)
    return image.crop((0, top, image.width, min(top + height, image.height)))
