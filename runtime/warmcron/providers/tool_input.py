"""Parses the input of a tool call."""

import msgspec

from warmcron.context.numbers import decode_exactly
from warmcron.providers.provider import Json


def tool_input(text: str) -> Json | None:
    """The input as a dictionary, or None if the text is not a JSON object."""
    try:
        return decode_exactly(text, Json)
    except msgspec.DecodeError, RecursionError:
        return None
