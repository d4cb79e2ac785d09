"""The JSON form of any view."""

import json
from dataclasses import fields, is_dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from warmcron.money import exact
from warmcron.store.transaction import Mask


def plain(value: object, mask: Mask = str) -> Any:
    """Convert a view to masked JSON values: money as a decimal string, a time as ISO 8601 with its offset."""
    top = [value]
    # No recursion, since a model can nest its input deeper than Python's stack goes.
    unconverted: list[Any] = [top]
    while unconverted:
        holder = unconverted.pop()
        for key, each in holder.items() if isinstance(holder, dict) else enumerate(holder):
            holder[key] = converted = _shallow(each, mask)
            if isinstance(converted, dict | list):
                unconverted.append(converted)
    return top[0]


def _shallow(value: object, mask: Mask) -> Any:
    """Convert one value. A container is copied, with its members as they were."""
    match value:
        case str():
            return mask(str(value))
        case Decimal():
            return exact(value)
        case datetime():
            return value.isoformat()
        case dict():
            return {str(key): each for key, each in value.items()}
        case list() | tuple():
            return list(value)
    if is_dataclass(value):  # a decoded one leaves its defaults to the class, where `vars` would miss them
        return {each.name: getattr(value, each.name) for each in fields(value)}
    return value


def json_line(value: object) -> str:
    """Encode a view as one line of ASCII JSON, so that no character can end the line or steer a terminal."""
    return json.dumps(plain(value))
