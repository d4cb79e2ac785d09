"""The parameters of a declared tool, and the placeholders of its command."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

from warmcron.config.problems import suggest

# Braces after these signs are another program's: ${HOME}, %{http_code}, @{upstream}, ^{tree}, {{end}}.
_PLACEHOLDER = re.compile(r"(?<![$%@^{])\{([A-Za-z0-9_.-]+)\}")
WORKSPACE = "workspace"  # a placeholder of every command, unless a parameter has this name


def property_table(schema: object) -> object:
    if not isinstance(schema, dict):
        raise ValueError('must be a JSON Schema table, as in parameters = { path = { type = "string" } }.')
    return schema


def valid_schema(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        text = json.dumps(schema, allow_nan=False)
    except (TypeError, ValueError):
        raise ValueError("holds a date, inf or nan, which JSON cannot. Put it in quotes.") from None
    _check(text)
    return schema


@lru_cache(maxsize=4096)
def _check(schema: str) -> None:
    """Cached, since every run that is loaded from the journal has its tools validated again."""
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(json.loads(schema))
    except SchemaError as error:
        place = ".".join(map(str, error.absolute_path))
        raise ValueError(f"is not valid JSON Schema at {place}: {error.message}.") from None


def placeholders(argument: str) -> list[str]:
    """The names in braces that an argument holds, declared or not."""
    return _PLACEHOLDER.findall(argument)


def fill(argument: str, values: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), argument)


def check_placeholders(command: Iterable[str], parameters: Collection[str]) -> None:
    names = dict.fromkeys(name for argument in command for name in placeholders(argument))
    # What is no identifier, such as {3} or {1..5}, is taken for another program's unless it is declared.
    if unknown := [name for name in names if name.isidentifier() and name not in (*parameters, WORKSPACE)]:
        listed = ", ".join(f"{{{name}}}" for name in unknown)
        hint = suggest(unknown[0], parameters) or f" For literal braces, write {{ {unknown[0]} }}."
        raise ValueError(f"no parameter is declared for {listed}.{hint}")
