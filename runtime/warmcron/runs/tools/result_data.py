"""A schedule's `result_schema`: whether it can be used, and whether a result's data fits it."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from textwrap import shorten
from typing import Any

import msgspec
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing.jsonschema import DRAFT202012

from warmcron.config.problems import quoted, suggest
from warmcron.store.transaction import Mask
from warmcron.tools.checks import input_problem
from warmcron.tools.patterns import pattern_problem
from warmcron.tools.schema_drafts import Schema, resolve, upgraded
from warmcron.tools.tool import Kind, Tool

MAX_NESTING = 64  # every reader of the data recurses into it

_META = Draft202012Validator(Draft202012Validator.META_SCHEMA)
_DEFINITIONS = ("$defs", "definitions")
_COMBINED = ("allOf", "anyOf", "oneOf")
_ANNOTATIONS = (
    *("$anchor", "$comment", "contentEncoding", "contentMediaType", "contentSchema", "default"),
    *("deprecated", "description", "example", "examples", "nullable", "readOnly", "title", "writeOnly"),
)
# The validator reads these beside another keyword.
_COMPANIONS = ("then", "else", "minContains", "maxContains")
_KEYWORDS = {*Draft202012Validator.VALIDATORS, *_COMPANIONS, *_DEFINITIONS, *_ANNOTATIONS} - {"$dynamicRef"}


def input_schema(result_schema: Schema, **properties: Any) -> Schema:
    """An object's schema with these properties and `data`, whose definitions move to the new top."""
    data = upgraded(result_schema)
    definitions = {key: data.pop(key) for key in _DEFINITIONS if key in data}
    return {"type": "object", "properties": {**properties, "data": data}, **definitions}


def schema_problem(result_schema: Schema) -> str | None:
    """Why a schema cannot be used, in words for the operator. Nothing in it may go unchecked."""
    return _schema_problem(json.dumps(result_schema))


def data_problem(result_schema: Schema, data: object, mask: Mask) -> str | None:
    """Why data cannot go into a result, in words for the model. It is checked as it would be delivered."""
    if data is None:
        return "The result needs data: call finish with data that fits its schema."
    if problem := _unstorable(data):
        return problem
    finish = Tool("finish", {"input_schema": input_schema(result_schema)}, Kind.RUNTIME)
    if problem := input_problem(finish, {"data": (shown := masked(data, mask))}):
        return problem
    text = msgspec.json.encode(shown).decode()
    return "The data holds a secret. Leave that value out." if mask(text) != text else None


def masked(data: Any, mask: Mask) -> Any:
    """The data with secrets masked in its strings and its keys."""
    match data:
        case str():
            return mask(data)
        case dict():
            return {mask(key): masked(each, mask) for key, each in data.items()}
        case list():
            return [masked(each, mask) for each in data]
    return data


@lru_cache(maxsize=1024)  # a check takes milliseconds, and many schedules can inherit one schema
def _schema_problem(text: str) -> str | None:
    constants: list[str] = []
    given = json.loads(text, parse_constant=constants.append)
    if constants:
        return "holds inf or nan, which JSON cannot say. Leave that bound out."
    schema = upgraded(given)
    if error := best_match(_META.iter_errors(schema)):
        place = ".".join(map(str, error.absolute_path))
        return shorten(f"is not a valid JSON Schema at {place}: {error.message}", 300)
    for part in _parts(schema):
        for key in part:
            if key not in _KEYWORDS and not key.startswith("x-"):
                advice = suggest(key, _KEYWORDS) or ' A field of the data goes under "properties".'
                return f"has {quoted(key)}, which is not a keyword that is checked.{advice}"
    if _loops(schema):
        return "refers to itself without end. A reference back must lie in a property or an item."
    return next(_unchecked(given), None)


def _loops(schema: Schema) -> bool:
    """Whether a check could come back to a part of the schema without having gone deeper into the data."""
    graph: TopologicalSorter[int] = TopologicalSorter()
    for part in _parts(schema):
        graph.add(id(part), *(id(each) for key in _COMBINED for each in part.get(key, ())))
        graph.add(id(part), *(id(part[key]) for key in ("not", "if", "then", "else") if key in part))
        if "$ref" in part:
            graph.add(id(part), id(resolve(schema, part["$ref"])))
    try:
        graph.prepare()
    except CycleError:
        return True
    return False


def _unchecked(schema: Schema) -> Iterator[str]:
    """What `upgraded` drops, or can only turn into a description."""
    for part in _parts(schema):
        if part.get("type") in ("", []):
            yield 'has an empty "type", which would let any value pass. Name a type, or leave the key out.'
        if isinstance(reference := part.get("$ref"), str) and resolve(schema, reference) is None:
            yield (
                f"refers to {quoted(reference)}, which is not a part of it. Nothing is fetched: "
                'copy that schema under "$defs", and refer to it as "#/$defs/NAME".'
            )
        if "pattern" in part and "pattern" not in upgraded({"pattern": part["pattern"]}):
            yield f"has the pattern {quoted(str(part['pattern']))}, which is not a regular expression."
        for pattern in part.get("patternProperties", ()):
            if pattern_problem(pattern, re.compile):  # as jsonschema compiles these
                yield f"has {quoted(pattern)} in patternProperties, which is not a regular expression."


def _parts(schema: Any) -> Iterator[Schema]:
    """A schema and each schema within it."""
    if isinstance(schema, dict):
        yield schema
        filled = {
            key: value for key, value in schema.items() if value not in (None, [])
        }  # as `upgraded` does
        schema = [*DRAFT202012.subresources_of(filled), schema.get("additionalItems")]
    if isinstance(schema, list):  # which is also how older drafts list the items of a tuple
        for each in schema:
            yield from _parts(each)


def _unstorable(data: object) -> str | None:
    """Why data could not be stored as it was given: it nests too deep, or has a decimal that is too long."""
    level = [data]
    for _ in range(MAX_NESTING + 1):
        if numbers := [bytes(each).decode()[:40] for each in level if isinstance(each, msgspec.Raw)]:
            return (
                f"The data has numbers that would be rounded, such as {numbers[0]}. Give each decimal at "
                "most 15 significant digits, or as a string if the schema allows one."
            )
        inner = (
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list)
        )
        level = [value for values in inner for value in values]
    return f"The data is nested more than {MAX_NESTING} levels deep." if level else None
