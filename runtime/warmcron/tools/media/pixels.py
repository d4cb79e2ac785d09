"""Turns a picture in any mode into 8-bit sRGB, and encodes it within the API's limits."""

import io
from bisect import bisect_left
from contextlib import suppress
from math import ceil
from typing import cast

from PIL import Image, ImageCms, ImageStat

from warmcron.tools.media.job import MAX_IMAGE_BYTES, Piece, Room

Size = tuple[int, int]

_PATCH = 28  # an image costs a token for each square of this many pixels a side
_MOST_PATCHES = 4784  # the provider scales a larger image down
# The API's limit once a request has over 20 images. Shrinking one only then would change the cached prefix.
_LONGEST_SIDE = 2000
_QUALITIES = (90, 75, 60)
_DRAWN_COLOURS = 30_000  # a chart or a screenshot has fewer, and a photograph has more
_LIGHT = 200  # of 255


def fitted(size: Size, room: Room) -> Size:
    """The largest size, in the same proportions, that the API takes and would not scale down."""
    most = min(room.image_tokens, _MOST_PATCHES) if room.by_area else _MOST_PATCHES
    sides = range(min(max(size), _LONGEST_SIDE), 0, -1)
    at = bisect_left(sides, True, key=lambda side: _patches(_scaled(size, side)) <= most)
    return _scaled(size, sides[at])


def tokens_of(size: Size, room: Room) -> int:
    return min(_patches(size), room.image_tokens) if room.by_area else room.image_tokens


def encoded(image: Image.Image, room: Room, *, is_photo: bool = False) -> tuple[Piece, Size]:
    """Encode an opaque image as PNG if it is drawn and that is small enough, and otherwise as JPEG."""
    while True:
        is_drawn = not is_photo and image.getcolors(_DRAWN_COLOURS) is not None
        attempts = [("png", {"compress_level": 4})] * is_drawn + [
            ("jpeg", {"quality": q}) for q in _QUALITIES
        ]
        for kind, options in attempts:
            image.save(buffer := io.BytesIO(), kind, **options)
            if buffer.tell() <= MAX_IMAGE_BYTES:
                return Piece(buffer.getvalue(), f"image/{kind}", tokens_of(image.size, room)), image.size
        image = image.resize(_scaled(image.size, max(image.size) * 3 // 4), Image.Resampling.LANCZOS)


def shrunk(image: Image.Image, size: Size) -> Image.Image:
    """A copy of this size in the mode L, RGB or RGBA, without metadata."""
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = _to_8_bits(image.convert("F"), size)
    elif image.has_transparency_data and image.mode != "RGBA":
        image = image.convert("RGBA")
    elif image.mode in ("1", "P"):  # these would be resized by dropping pixels
        image = image.convert("L" if image.mode == "1" else "RGB")
    image = image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)
    if profile and image.mode in ("RGB", "CMYK"):
        with suppress(ImageCms.PyCMSError):  # a broken profile is no reason to lose the picture
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
    image = image if image.mode in ("L", "RGB", "RGBA") else image.convert("RGB")
    image.info = {}
    return image


def opaque(image: Image.Image) -> tuple[Image.Image, str | None]:
    """Put an image on a background that it stands out from. Returns that colour too, if any of it shows."""
    if image.mode != "RGBA":
        return image, None
    alpha = image.getchannel("A")
    faintest, strongest = ImageStat.Stat(alpha).extrema[0]
    if faintest == 255:
        return image.convert("RGB"), None
    inked = alpha.point(lambda value: 255 * (2 * value >= strongest))
    colour = "black" if ImageStat.Stat(image.convert("L"), inked).extrema[0][0] > _LIGHT else "white"
    background = Image.new("RGB", image.size, colour)
    background.paste(image, mask=alpha)
    return background, colour


def _to_8_bits(image: Image.Image, size: Size) -> Image.Image:
    """Scale deep greys to the bits in use. A plain conversion would turn all above 255 white."""
    low, high = cast(tuple[float, float], image.getextrema())
    low, high = min(low, 0), 2 ** int(high).bit_length() - 1 if high > 1 else 1
    small = image.resize(size, Image.Resampling.BOX)
    return small.point(lambda value: (value - low) * (255 / (high - low))).convert("L")


def _scaled(size: Size, longest: int) -> Size:
    width, height = (max(round(side * longest / max(size)), 1) for side in size)
    return width, height


def _patches(size: Size) -> int:
    return ceil(size[0] / _PATCH) * ceil(size[1] / _PATCH)
