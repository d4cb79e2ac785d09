"""Brings a JSON Schema of an older draft, or of OpenAPI, to draft 2020-12."""

import json
import re
from typing import Any
from urllib.parse import unquote

from warmcron.tools.patterns import pattern_problem

Schema = dict[str, Any]

_HOLD_ONE = frozenset(
    {"additionalProperties", "contains", "contentSchema", "else", "if", "items", "not", "propertyNames"}
    | {"then", "unevaluatedItems", "unevaluatedProperties"}
)
_HOLD_LIST = frozenset({"allOf", "anyOf", "oneOf", "prefixItems"})
_HOLD_NAMED = frozenset({"$defs", "definitions", "dependentSchemas", "patternProperties", "properties"})
_DEFINITION = re.compile(r"#/(\$defs|definitions)/[^/]+")
# What servers that build schemas by hand call the types.
_TYPES = {
    "bool": "boolean",
    "dict": "object",
    "double": "number",
    "float": "number",
    "int": "integer",
    "list": "array",
    "long": "integer",
    "none": "null",
    "str": "string",
}


def upgraded(schema: Schema) -> Schema:
    """The same schema in today's keywords. Each reference in it leads to one of its own definitions."""
    upgrade = _Upgrade(schema)
    result: Schema = upgrade.of(schema)
    if upgrade.hoisted and isinstance(result.setdefault("$defs", {}), dict):
        result["$defs"] |= upgrade.hoisted
    return result


def resolve(root: Schema, reference: str) -> Any:
    """The schema that a JSON pointer such as #/$defs/Item leads to, or None."""
    head, *steps = unquote(reference).split("/")
    found: Any = root if head == "#" else None
    try:
        for step in steps:
            found = found[
                int(step) if isinstance(found, list) else step.replace("~1", "/").replace("~0", "~")
            ]
    except LookupError, TypeError, ValueError:
        return None
    return found if isinstance(found, dict | bool) else None


class _Upgrade:
    def __init__(self, root: Schema) -> None:
        self.hoisted: Schema = {}
        self._root = root
        self._names: dict[str, str] = {}

    def of(self, old: Any) -> Any:
        if not isinstance(old, dict):
            return old
        schema = {
            key: value for key, value in old.items() if value is not None or key in ("const", "default")
        }
        for key in ("$schema", "$id", "id"):  # they would change what references and keywords mean
            schema.pop(key, None)
        for mend in (_collections, _required, _bounds, _type, _pattern):
            mend(schema)
        for key, value in schema.items():
            if key in _HOLD_ONE:
                schema[key] = self.of(value)
            elif key in _HOLD_LIST and isinstance(value, list):
                schema[key] = [self.of(each) for each in value]
            elif key in _HOLD_NAMED and isinstance(value, dict):
                schema[key] = {name: self.of(each) for name, each in value.items()}
        if isinstance(schema.get("$ref"), str):
            self._refer(schema, schema.pop("$ref"))
        return schema

    def _refer(self, schema: Schema, reference: str) -> None:
        target = resolve(self._root, reference)
        if target is None:
            _tell(schema, f"It must fit {reference}.")
        elif _DEFINITION.fullmatch(reference):
            schema["$ref"] = reference
        else:  # any other place may be about to move
            if reference not in self._names:
                name = self._names[reference] = f"shared-{len(self._names) + 1}"
                self.hoisted[name] = self.of(target)
            schema["$ref"] = f"#/$defs/{self._names[reference]}"


def _collections(schema: Schema) -> None:
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for key in _HOLD_LIST | _HOLD_NAMED:
        if schema.get(key) == []:  # PHP writes an empty object so
            del schema[key]
    if not isinstance(schema.get("examples", []), list):
        schema["examples"] = [schema["examples"]]
    if isinstance(schema.get("enum"), list):  # it may have come from a set
        schema["enum"] = sorted(schema["enum"], key=_rank)


def _rank(value: object) -> tuple[float, str]:
    return value if isinstance(value, int | float) else 0, json.dumps(value)


def _required(schema: Schema) -> None:
    """Draft 3 marks a property as required in the property's own schema."""
    names = schema.pop("required", [])
    names = [names] if isinstance(names, str) else [] if isinstance(names, bool) else names
    if isinstance(names, list) and all(isinstance(name, str) for name in names):
        properties = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
        marked = (name for name, each in properties.items() if isinstance(each, dict) and _is_marked(each))
        names = sorted({*names, *marked})
    if names:
        schema["required"] = names


def _is_marked(schema: Schema) -> bool:
    return schema.get("required") is True


def _bounds(schema: Schema) -> None:
    """In draft 4, a flag makes the bound beside it exclusive."""
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(flag), bool) and schema.pop(flag) and bound in schema:
            schema[flag] = schema.pop(bound)


def _type(schema: Schema) -> None:
    given = schema.get("type", [])
    listed = given if isinstance(given, list) else [given]
    names = {_TYPES.get(name, name) for name in (str(each).lower() for each in listed)}
    if not names or names & {"any", ""}:
        schema.pop("type", None)
        return
    if schema.pop("nullable", False) is True:
        names.add("null")
    schema["type"] = sorted(names) if len(names) > 1 else names.pop()


def _pattern(schema: Schema) -> None:
    """A pattern that cannot be compiled here would fail the check of every call."""
    if "pattern" in schema and pattern_problem(schema["pattern"]):
        _tell(schema, f"It must match {schema.pop('pattern')}.")


def _tell(schema: Schema, rule: str) -> None:
    schema["description"] = f"{schema.get('description', '')} {rule}".strip()
