"""The parameters of a declared tool, and the placeholders of its command."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

lazy from jsonschema import Draft202012Validator, SchemaError

from warmcron.config.problems import suggest

# Braces after a sign are another program's: ${HOME}, {{end}}, %{http_code}, @{upstream}, ^{tree}.
_BRACES = re.compile(r"(?<![${])([%@^]?)\{([A-Za-z0-9_.-]+)\}")
WORKSPACE = "workspace"  # a placeholder of every command, unless a parameter has this name


def property_table(schema: object) -> object:
    if not isinstance(schema, dict):
        raise ValueError('must be a JSON Schema table, as in parameters = { path = { type = "string" } }.')
    return schema


def valid_schema(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        text = json.dumps(schema, allow_nan=False)
    except TypeError, ValueError:
        raise ValueError("holds a date, inf or nan, which JSON cannot. Put it in quotes.") from None
    _check(text)
    return schema


@lru_cache(maxsize=4096)
def _check(schema: str) -> None:
    """Validate a JSON Schema. Cached, since each run loaded from the journal validates its tools again."""
    try:
        Draft202012Validator.check_schema(json.loads(schema))
    except SchemaError as error:
        place = ".".join(map(str, error.absolute_path))
        raise ValueError(f"is not valid JSON Schema at {place}: {error.message}.") from None


def parse(command: Sequence[str], parameters: Collection[str]) -> list[list[str]]:
    """Split each argument into text and names by turns, as `re.split` does. The names may be undeclared.

    A parameter that has no placeholder without a sign is filled in after %, @ or ^, as in user@{host}.
    """
    bare = {name for argument in command for sign, name in _BRACES.findall(argument) if not sign}
    parsed = []
    for argument in command:
        parts, start = [], 0
        for found in _BRACES.finditer(argument):
            if not found[1] or (found[2] in parameters and found[2] not in bare):
                parts += [argument[start : found.end(1)], found[2]]
                start = found.end()
        parsed.append([*parts, argument[start:]])
    return parsed


def fill(parts: Sequence[str], values: Mapping[str, str]) -> str:
    """Join a parsed argument. A name without a value keeps its braces."""
    return "".join(values.get(part, f"{{{part}}}") if at % 2 else part for at, part in enumerate(parts))


def check_placeholders(command: Sequence[str], parameters: Collection[str]) -> None:
    names = dict.fromkeys(name for parts in parse(command, parameters) for name in parts[1::2])
    # What is no identifier, such as {3} or {1..5}, is taken for another program's unless it is declared.
    if unknown := [name for name in names if name.isidentifier() and name not in (*parameters, WORKSPACE)]:
        listed = ", ".join(f"{{{name}}}" for name in unknown)
        hint = suggest(unknown[0], parameters) or f" For literal braces, write {{ {unknown[0]} }}."
        raise ValueError(f"no parameter is declared for {listed}.{hint}")
