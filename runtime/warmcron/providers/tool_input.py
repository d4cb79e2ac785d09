"""Parses the input of a tool call."""

import msgspec

from warmcron.providers.provider import Json


def tool_input(text: str) -> Json | None:
    """The input as a dictionary, or None if the text is not a JSON object."""
    try:
        return msgspec.json.decode(text, type=Json)
    except msgspec.DecodeError, RecursionError:
        return None
