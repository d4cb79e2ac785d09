"""Checks a call before it is made: whether its input is valid, and whether it needs approval."""

from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from fractions import Fraction
from functools import cache, lru_cache, partial
from itertools import islice
from textwrap import shorten
from typing import Any

import msgspec
import regex
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry

from warmcron.tools.marks import marked_input
from warmcron.tools.patterns import pattern_problem
from warmcron.tools.shell import allowed_argv
from warmcron.tools.tool import Kind, Tool
from warmcron.tools.toolset import Toolset

type _Keyword = Callable[..., Iterator[ValidationError]]  # jsonschema's own check of one

_MAX_MISTAKES = 5
# Protects the event loop from a schema's pattern that backtracks without end.
_PATTERN_SECONDS = 0.1
# In JSON Schema a digit is ASCII, and $ is the very end. Python's $ would let a last line end pass.
_PATTERN_PART = regex.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\$", regex.DOTALL)
_STRICTER = {"$": r"\Z", r"\d": "[0-9]"}
# Within one check: whether a value fits a reference, by the identity of both.
_fits: ContextVar[dict[tuple[int, int], bool]] = ContextVar("fits")
# These tools compare the text with the file, and put back what a mark stands for.
_FILE_TEXT = {"write_file": ("content",), "edit_file": ("old_text", "new_text")}


def input_problem(tool: Tool, input: object) -> str | None:  # noqa: A002
    """What is wrong with a call's input, worded for the model."""
    if not isinstance(input, dict):
        return f"The input of {tool.name} must be a JSON object."
    schema = tool.definition.get("input_schema", {})
    try:
        validator = _validator(msgspec.json.encode(schema))
        with _fits.set({}):
            mistakes = sorted(map(_worded, islice(validator.iter_errors(input), _MAX_MISTAKES)))
    except Exception as error:  # a server's schema can be broken in any way
        return f"The input of {tool.name} cannot be checked against its schema: {_brief(str(error))}"
    if not mistakes:
        return _mark_problem(tool, input)
    return f"The input of {tool.name} is not valid: {'; '.join(mistakes)}. Correct it and call again."


def needs_approval(toolset: Toolset, tool: Tool, input: object) -> bool:  # noqa: A002
    if (
        tool.name == "shell"
        and tool.approval
        and isinstance(input, dict)
        and isinstance(input.get("command"), str)
    ):
        return allowed_argv(input["command"], toolset.options.shell_allow) is None
    return tool.approval


def _mark_problem(tool: Tool, arguments: dict[str, Any]) -> str | None:
    """Refuse a mask or a note copied from a result, which the tool would take for the real thing."""
    # A report or a memory is only read, and looking for a mark harms nothing.
    if tool.kind is Kind.RUNTIME or tool.read_only:
        return None
    unchecked = _FILE_TEXT.get(tool.name, ())
    found = marked_input({name: value for name, value in arguments.items() if name not in unchecked})
    return found and (
        f"{tool.name} was not called: {found}. The tool would take it literally. "
        "Leave it out or describe it in words, or have the tool work on the original."
    )


@lru_cache(maxsize=1024)
def _validator(encoded_schema: bytes) -> Any:
    schema = msgspec.json.decode(encoded_schema)
    # An empty registry, because the default one downloads what a $ref names.
    return _bounded(validators.validator_for(schema, default=Draft202012Validator))(
        schema, registry=Registry()
    )


@cache
def _bounded(dialect: Any) -> Any:
    keywords = {
        "$ref": partial(_reference, dialect.VALIDATORS["$ref"]),
        "additionalProperties": partial(_additional_properties, dialect.VALIDATORS["additionalProperties"]),
        "multipleOf": _multiple_of,
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "uniqueItems": _unique_items,
    }
    return validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]


def _reference(
    follow: _Keyword, validator: Any, target: str, value: object, schema: object
) -> Iterator[ValidationError]:
    """Follow a reference once for each value. A recursive anyOf would double the time with each level."""
    fits, key = _fits.get(), (id(schema), id(value))
    if key not in fits or not isinstance(value, dict | list):
        errors = list(follow(validator, target, value, schema))
        fits[key] = not errors
        yield from errors
    elif not fits[key]:
        yield ValidationError(f"{value!r} does not fit {target}")


def _pattern(validator: Any, pattern: str, value: object, schema: object) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _pattern_properties(
    validator: Any, schemas: dict[str, Any], value: object, schema: object
) -> Iterator[ValidationError]:
    for pattern, inner in schemas.items():
        for key, each in value.items() if isinstance(value, dict) else ():
            if _matches(pattern, key):
                yield from validator.descend(each, inner, path=key, schema_path=pattern)


def _additional_properties(
    check: _Keyword, validator: Any, allowed: object, value: object, schema: dict[str, Any]
) -> Iterator[ValidationError]:
    """Set aside the keys that fit `patternProperties`, which jsonschema would match with no time limit."""
    if isinstance(value, dict) and (patterns := schema.get("patternProperties")):
        value = {key: each for key, each in value.items() if not any(_matches(p, key) for p in patterns)}
        schema = {"properties": schema.get("properties", {})}
    return check(validator, allowed, value, schema)


def _matches(pattern: str, text: str) -> bool:
    return bool(regex.search(_strict(pattern), text, timeout=_PATTERN_SECONDS))


@lru_cache(maxsize=1024)
def _strict(pattern: str) -> str:
    if problem := pattern_problem(pattern):
        raise ValueError(problem)
    return _PATTERN_PART.sub(lambda part: _STRICTER.get(part[0], part[0]), pattern)


def _unique_items(validator: Any, wanted: bool, value: object, schema: object) -> Iterator[ValidationError]:
    """Compare by hashing. jsonschema compares each pair of objects, which takes minutes for thousands."""
    if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
        yield ValidationError(f"{value!r} has non-unique elements")


def _hashable(value: Any) -> Hashable:
    if isinstance(value, dict):
        return frozenset((key, _hashable(each)) for key, each in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else value  # true is not 1


def _multiple_of(validator: Any, step: float, value: object, schema: object) -> Iterator[ValidationError]:
    """Compare the numbers as they were written. In binary, 19.99 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _worded(error: ValidationError) -> str:
    # The model has the value already, and it may be very long.
    value = repr(error.instance)
    message = _brief(error.message.replace(value, "the value") if len(value) > 80 else error.message)
    if error.validator in ("maxItems", "maxLength"):
        message += f", and the limit is {error.validator_value:,}"
    return f"{'.'.join(map(str, error.absolute_path))}: {message}" if error.absolute_path else message


def _brief(text: str) -> str:
    return shorten(text[:1000], 400, placeholder=" ...")
