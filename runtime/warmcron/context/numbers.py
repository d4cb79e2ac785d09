"""Decodes a model's JSON without rounding a decimal, so that a result never holds one that was changed."""

from contextlib import suppress
from decimal import Decimal, InvalidOperation
from math import isinf
from typing import TypeForm

import msgspec


def decode_exactly[T](text: bytes | str, shape: TypeForm[T]) -> T:
    """Decode JSON. A decimal that a double would change becomes a `msgspec.Raw`, which encodes as written."""
    return msgspec.json.Decoder(shape, float_hook=_decimal).decode(text)


def _decimal(written: str) -> float | msgspec.Raw:
    if isinf(number := float(written)):
        raise ValueError("Number out of range")
    with suppress(InvalidOperation):  # an exponent can be too long even for a Decimal
        if Decimal(repr(number)) == Decimal(written):
            return number
    return msgspec.Raw(written)
