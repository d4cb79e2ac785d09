"""The keys `inputs` and `for_each`, and the values that may take an input's place for one run."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, TypeAdapter
from pydantic_core import to_jsonable_python

from warmcron.config.files import MAX_NESTING, deeper_than
from warmcron.config.problems import quoted, suggest
from warmcron.config.values import Switch, matching
from warmcron.errors import UsageError

# Every call pays for them, and Linux allows an environment variable four times this.
MAX_INPUT_BYTES = 32_000
NAME = "name"  # the input that names a member

_KINDS: dict[type, str] = {
    str: "text",
    bool: "true or false",
    int: "a number",
    float: "a number",
    list: "a list",
    dict: "a table",
}


class InputError(UsageError):
    """An input that a run cannot be given."""


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def plain_value(value: object) -> Any:
    """An input's value as JSON holds it, which makes text of a date."""
    if deeper_than(MAX_NESTING, value):
        raise ValueError(f"nests more than {MAX_NESTING} levels deep.")
    try:
        as_json(value := to_jsonable_python(value)).encode()
    except ValueError:
        raise ValueError("holds inf, nan or text that is not UTF-8, which JSON cannot.") from None
    if value is None:
        raise ValueError("has no value.")
    return value


def check_size(inputs: Mapping[str, Any]) -> None:
    if (size := len(as_json(inputs).encode())) > MAX_INPUT_BYTES:
        raise ValueError(
            f"the inputs are {size:,} bytes of JSON, and the limit is {MAX_INPUT_BYTES:,}. "
            "Put long text in a file, and list that under sources."
        )


def from_name(member: object) -> object:
    return {NAME: member} if isinstance(member, str) else member


Inputs = dict[
    Annotated[
        str,
        matching(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", "an input's name is up to 64 letters, digits, _ and -."),
    ],
    Annotated[Any, AfterValidator(plain_value)],
]
Members = tuple[Annotated[Inputs, BeforeValidator(from_name)], ...]


def overrides(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Check that each given value has a default, and is of its kind. Text is read as that kind."""
    checked = {}
    for key, value in given.items():
        if key not in defaults:
            known = f" The inputs are {', '.join(defaults)}." if defaults else " The schedule has none."
            raise InputError(f"There is no input named {quoted(key)}.{suggest(key, defaults) or known}")
        kind = _KINDS[type(defaults[key])]
        try:
            checked[key] = plain_value(_read_as(defaults[key], value))
        except ValueError as error:
            raise InputError(f"The input {key} {error}") from None
        if _KINDS[type(checked[key])] != kind:
            example = ", in JSON" * isinstance(defaults[key], list | dict)
            raise InputError(f"The input {key} must be {kind}{example}, as its default is.")
    return checked


def _read_as(default: object, value: object) -> object:
    if isinstance(value, str) and not isinstance(default, str):
        with suppress(ValueError, RecursionError):  # it stays text, and is refused as that
            if isinstance(default, bool):
                return TypeAdapter(Switch).validate_python(value)
            return json.loads(value)
    return value
