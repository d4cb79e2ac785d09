"""Parses the input of a tool call."""

from typing import Any

import msgspec


def tool_input(text: str) -> dict[str, Any] | None:
    """The input as a dictionary, or None if the text is not a JSON object."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return None
