"""Rewrites a tool's input schema into one that the API accepts.

The API refuses a whole request for one schema that is not valid JSON Schema 2020-12, that is not a plain
object at its top, or that has an odd character in the name of a top-level property.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from textwrap import shorten
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from warmcron.errors import WarmcronError
from warmcron.tools.definitions import definition
from warmcron.tools.names import property_names
from warmcron.tools.schema_drafts import Schema, resolve, upgraded
from warmcron.tools.tool import Tool

_META = Draft202012Validator(Draft202012Validator.META_SCHEMA)
# Protects against a schema whose alternatives refer to each other, and so multiply without end.
_MAX_BRANCHES = 1000
# OpenAI's API refuses the last three at the top.
_NOT_AT_TOP = ("allOf", "const", "enum", "not")
# These speak of properties by name, so they would be wrong after a renaming.
_BY_NAME = ("if", "then", "else", "dependencies", "dependentRequired", "dependentSchemas", "propertyNames")
_INHERITED = ("additionalProperties", "description", "patternProperties")


class _Unacceptable(WarmcronError):
    """No schema that the API accepts means the same."""


@dataclass(frozen=True)
class _Accepted:
    schema: Schema
    own_keys: dict[str, str]  # the tool's own name for each renamed property
    rules: str  # for the description: what the schema can no longer say


def with_schema(tool: Tool, schema: object) -> Tool:
    """The tool with an acceptable form of this input schema, or else marked as left out."""
    try:
        accepted = _accepted(json.dumps({} if schema in (None, True, []) else schema, sort_keys=True))
    except RecursionError:
        return replace(tool, left_out="its input schema is nested too deeply")
    except _Unacceptable as error:
        return replace(tool, left_out=str(error))
    description = "\n".join(filter(None, (tool.definition["description"], accepted.rules)))
    return replace(
        tool, definition=definition(tool.name, description, accepted.schema), own_keys=accepted.own_keys
    )


@lru_cache(maxsize=4096)
def _accepted(text: str) -> _Accepted:
    """Rewrite a schema. Cached, since a check takes milliseconds and every occurrence lists its tools."""
    # The Infinity that Python's servers write for "no limit" is not JSON.
    schema = json.loads(text, parse_constant=lambda _: None)
    if not isinstance(schema, dict):
        raise _Unacceptable("its input schema is not a JSON object")
    schema = upgraded(schema)
    if error := best_match(_META.iter_errors(schema)):
        place = ".".join(map(str, error.absolute_path))
        raise _Unacceptable(shorten(f"its input schema is not valid at {place}: {error.message}", 300))
    flattener = _Flattener(schema)
    top = flattener.flat(schema)
    if top is None:
        raise _Unacceptable("its input is not an object")
    names = property_names(top.get("properties", {}))
    moved = {key: top.pop(key) for key in (*_NOT_AT_TOP, *(_BY_NAME if names else ())) if key in top}
    rules = [_choice(branches, names) for branches in flattener.choices]
    if moved:
        rules.append(f"The input must also fit this schema: {json.dumps(moved, ensure_ascii=False)}")
    own_keys = {new: old for old, new in names.items()}
    return _Accepted(_renamed(top, names) | {"type": "object"}, own_keys, "\n".join(filter(None, rules)))


class _Flattener:
    """Merges what a schema's top refers to or combines into one object.

    That admits all that the original did, but for a property that one alternative declares and another lets
    through undeclared: it must have a declared form, since the model needs to see its type.
    """

    def __init__(self, root: Schema) -> None:
        self.choices: list[list[Schema]] = []  # each set of alternatives that was merged
        self._root = root
        self._branches = 0

    def flat(self, schema: Schema | bool) -> Schema | None:
        """Merge a schema into one object schema. None if no object fits it."""
        self._branches += 1
        if self._branches > _MAX_BRANCHES:
            raise _Unacceptable(f"its input schema has over {_MAX_BRANCHES} alternatives")
        if isinstance(schema, bool):
            return {} if schema else None
        kinds = schema.get("type", "object")
        if "object" not in kinds and "properties" not in schema:
            return None
        top = dict(schema)
        referred = [resolve(self._root, top.pop("$ref"))] if "$ref" in top else []
        parts = [self.flat(each) for each in (*referred, *top.pop("allOf", ()))]
        parts += [self._either(top.pop(key)) for key in ("anyOf", "oneOf") if key in top]
        for part in parts:
            if part is None:
                return None
            top = _both(top, part)
        return top

    def _either(self, alternatives: list[Schema | bool]) -> Schema | None:
        branches = [branch for branch in map(self.flat, alternatives) if branch is not None]
        if len(branches) < 2:
            return branches[0] if branches else None
        self.choices.append(branches)
        forms: dict[str, list[Any]] = {}
        for branch in branches:
            for name, form in branch.get("properties", {}).items():
                forms.setdefault(name, []).append(form)
        return {
            "properties": {name: _combined("anyOf", each) for name, each in forms.items()},
            "required": sorted(set.intersection(*(set(each.get("required", ())) for each in branches))),
        }


def _both(top: Schema, part: Schema) -> Schema:
    ours, theirs = top.get("properties", {}), part.get("properties", {})
    properties = ours | theirs
    for name in ours.keys() & theirs.keys():
        properties[name] = _combined("allOf", [ours[name], theirs[name]])
    required = sorted({*top.get("required", ()), *part.get("required", ())})
    inherited = {key: part[key] for key in _INHERITED if key in part}
    merged = inherited | top | {"properties": properties, "required": required}
    # What cannot be merged stays together, since one part's "then" is not another's.
    if rest := {key: part[key] for key in (*_NOT_AT_TOP, *_BY_NAME) if key in part}:
        merged["allOf"] = [*top.get("allOf", ()), rest]
    return merged


def _combined(keyword: str, forms: list[Any]) -> Any:
    distinct = {json.dumps(form, sort_keys=True): form for form in forms}
    return forms[0] if len(distinct) == 1 else {keyword: [distinct[key] for key in sorted(distinct)]}


def _choice(branches: list[Schema], names: Mapping[str, str]) -> str:
    forms = sorted({_form(branch, names) for branch in branches})
    return (
        f"Its inputs must include one of these sets (? is optional): {' or '.join(forms)}"
        if forms[1:]
        else ""
    )


def _form(branch: Schema, names: Mapping[str, str]) -> str:
    """One alternative, as in {action="move", id, to?}."""
    properties, required = branch.get("properties", {}), branch.get("required", ())
    words = []
    for name in sorted({*properties, *required}):
        schema = properties[name] if isinstance(properties.get(name), dict) else {}
        values = [schema["const"]] if "const" in schema else schema.get("enum", [])
        fixed = f"={json.dumps(values[0], ensure_ascii=False)}" if len(values) == 1 else ""
        words.append(names.get(name, name) + ("" if name in required else "?") + fixed)
    return f"{{{', '.join(words)}}}"


def _renamed(top: Schema, names: Mapping[str, str]) -> Schema:
    if not names:
        return top
    properties = dict(top["properties"])
    for old, new in names.items():
        schema = properties.pop(old)
        # Descriptions speak of the property by its own name.
        properties[new] = schema | {"title": old} if isinstance(schema, dict) else schema
    return top | {
        "properties": properties,
        "required": [names.get(name, name) for name in top.get("required", ())],
    }
