"""The input of a tool call, which a model writes as text."""

from typing import Any

import msgspec


def tool_input(text: str) -> dict[str, Any] | None:
    """None if it is not a JSON object."""
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return None
