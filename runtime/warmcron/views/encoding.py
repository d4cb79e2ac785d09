"""The JSON form of any view."""

import json
from dataclasses import is_dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from warmcron.money import exact
from warmcron.store.transaction import Mask


def plain(value: object, mask: Mask = str) -> Any:
    """Convert a view to masked JSON values: money as a decimal string, a time as ISO 8601 with its offset."""
    match value:
        case str():
            return mask(str(value))
        case Decimal():
            return exact(value)
        case datetime():
            return value.isoformat()
        case dict():
            return {str(key): plain(each, mask) for key, each in value.items()}
        case list() | tuple():
            return [plain(each, mask) for each in value]
    return plain(vars(value), mask) if is_dataclass(value) else value


def json_line(value: object) -> str:
    """Encode a view as one line of ASCII JSON, so that no character can end the line or steer a terminal."""
    return json.dumps(plain(value))
