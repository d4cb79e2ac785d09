"""Converts an image file. The pages of a scan and the slices of a long screenshot each become an image."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil
from pathlib import Path

import pillow_heif
from PIL import Image, ImageFile, ImageOps

from warmcron.errors import WarmcronError
from warmcron.tools.media import pixels
from warmcron.tools.media.job import Converted, Job, Piece, Room, Wanted, extent, named

pillow_heif.register_heif_opener()
Image.MAX_IMAGE_PIXELS = None  # `_load` has a limit, which allows for a JPEG being decoded at a smaller size

# Pillow reads many more, some by running other programs.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "TIFF", "BMP", "AVIF", "HEIF")
_API_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_PHOTO_FORMATS = ("JPEG", "MPO")
_MAX_PIXELS = 100_000_000  # at four bytes each, two copies fit in the worker's memory
# A screenshot of a whole page, at least this wide and this many times as tall, is illegible when shrunk.
_SLICED_WIDTH, _SLICED_RATIO = 600, 4
_SLICE_HEIGHT = 1900
_OVERLAP = 40  # so that each line of text is whole in one slice


def convert(job: Job) -> Converted:
    try:
        return _convert(job)
    except OSError, SyntaxError, EOFError:
        ImageFile.LOAD_TRUNCATED_IMAGES = True
        try:
            converted = _convert(job, is_damaged=True)
        except (OSError, SyntaxError, EOFError) as error:
            raise WarmcronError("it is a damaged image") from error
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = False
        converted.remarks.append("The file is cut short or damaged, so a part may be blank.")
        return converted


def _convert(job: Job, is_damaged: bool = False) -> Converted:
    with Image.open(job.path, formats=_FORMATS) as image:
        kind = "JPEG" if image.format in _PHOTO_FORMATS else image.format  # a phone's JPEG can be an MPO
        head = f"is {'an' if kind == 'AVIF' else 'a'} {kind} image of {image.width}x{image.height} pixels"
        if not job.room.images:
            return Converted([f"{head}. This model is not set up to take images, so it is left out."])
        frames = 1 if kind == "JPEG" else getattr(image, "n_frames", 1)
        if frames > 1:
            unit = "page" if kind == "TIFF" else "frame"
            return _in_parts(job, head, unit, frames, partial(_frame, image, job.room))
        is_plain = not (is_damaged or image.getexif()) and image.format in _API_FORMATS
        whole, size = _load(image, job.room), image.size
        if _is_long(size):
            step = _slice_height(size) - _OVERLAP
            return _in_parts(job, head, "slice", ceil((size[1] - _OVERLAP) / step), partial(_slice, whole))
        return _single(job, head, whole, f"image/{str(kind).lower()}" if is_plain else None)


def _single(job: Job, head: str, image: Image.Image, as_it_is: str | None) -> Converted:
    """One image: the file itself if the API takes that, since encoding it again would lose detail."""
    room, path, size = job.room, Path(job.path), pixels.fitted(image.size, job.room)
    flat, background = pixels.opaque(pixels.shrunk(image, size))
    is_usual = image.mode in ("1", "L", "P", "RGB", "RGBA") and size == image.size and not background
    if as_it_is and is_usual and path.stat().st_size <= pixels.MAX_IMAGE_BYTES:
        piece = Piece(path.read_bytes(), as_it_is, pixels.tokens_of(size, room))
    else:
        piece, size = pixels.encoded(flat, room, is_photo=image.format in _PHOTO_FORMATS)
    if why := room.lack(1, piece.tokens, len(piece.data)):
        return Converted([f"{head}. It is left out, since {why}."])
    is_resized = f"{size[0]}x{size[1]} " not in head
    remarks = [f"{head}{f', shown at {size[0]}x{size[1]}' if is_resized else ''}."]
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
        if why := room.lack(1, piece.tokens, len(piece.data)):
            break
        pieces.append(replace(piece, part=named(range(index, index + 1), unit)))
        room = room.after(piece)
    if not pieces:
        return Converted([head, f"It is left out, since {why}."])
    return Converted([head, *extent(job, span[: len(pieces)], total, why, unit)], pieces)


def _load(image: Image.Image, room: Room) -> Image.Image:
    """Decode the current frame, and turn it upright."""
    width, height = image.size
    if not _is_long(image.size):
        image.draft(None, pixels.fitted(image.size, room))
    if image.width * image.height > _MAX_PIXELS:
        raise WarmcronError(f"it has {width}x{height} pixels, and the limit is {_MAX_PIXELS:,} in all")
    ImageOps.exif_transpose(image, in_place=True)
    return image


def _frame(image: Image.Image, room: Room, index: int) -> Image.Image:
    image.seek(index)
    return _load(image, room)


def _is_long(size: pixels.Size) -> bool:
    return size[0] >= _SLICED_WIDTH and size[1] > max(size[0] * _SLICED_RATIO, 2 * _SLICE_HEIGHT)


def _slice_height(size: pixels.Size) -> int:
    return max(size[0], _SLICE_HEIGHT)


def _slice(image: Image.Image, index: int) -> Image.Image:
    height = _slice_height(image.size)
    top = index * (height - _OVERLAP)
    return image.crop((0, top, image.width, min(top + height, image.height)))
