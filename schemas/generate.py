"""Writes the JSON Schemas in this folder from the settings models. Usage: python schemas/generate.py

They describe what people may type, which is wider than what the models hold.
"""

import json
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from warmcron.config.causes import keys_of
from warmcron.config.durations import format_duration
from warmcron.config.inputs import from_name
from warmcron.config.sandbox import switch_or_table
from warmcron.config.schedule import Schedule
from warmcron.config.settings import Settings
from warmcron.config.sources import from_url, listed
from warmcron.config.values import OneOrMany, off_means

Json = dict[str, Any]

_TEXT = {"type": "string"}
_HAS_DIGIT = {"type": "string", "pattern": "[0-9]"}
_BOUNDS = {"ge": "minimum", "le": "maximum"}
_DROPPED = ("$ref", "format", "title")
_LOADER_KEYS = {
    "prompt_file": {**_TEXT, "description": "A file that holds the task."},
    "system_file": {**_TEXT, "description": "A file that holds the system text."},
    "defaults": {"type": "object", "description": "Keys that lie under every schedule."},
    "schedules": {"type": "object", "description": "Schedules, by name."},
}


def _spelled(*words: str) -> Json:
    """These words in any letter case and with any separator. JSON Schema's patterns take no flags."""
    patterns = (
        "".join(r"[\s_-]+" if each == "_" else f"[{each}{each.upper()}]" for each in word) for word in words
    )
    return {"type": "string", "pattern": rf"^\s*({'|'.join(patterns)})\s*$"}


def _either(*schemas: Json) -> Json:
    return {"anyOf": [option for each in schemas for option in each.get("anyOf", [each])]}


def _choice(words: list[str]) -> Json:
    return _either({"enum": words}, _spelled(*words))  # an editor offers the first, and accepts the second


class _AsTyped(GenerateJsonSchema):
    def bool_schema(self, schema: Any) -> Json:
        words = _spelled("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "0", "1")
        return _either({"type": "boolean"}, words, {"type": "integer", "minimum": 0, "maximum": 1})

    def int_schema(self, schema: Any) -> Json:
        return _either(super().int_schema(schema), _HAS_DIGIT)

    def decimal_schema(self, schema: Any) -> Json:
        return _either({"type": "number", "minimum": 0}, _HAS_DIGIT)

    def timedelta_schema(self, schema: Any) -> Json:
        return {"type": "string", "pattern": r"[0-9]\s*[A-Za-z]", "examples": ["90s", "15m", "2h", "1d"]}

    def datetime_schema(self, schema: Any) -> Json:
        return dict(_HAS_DIGIT)  # editors see TOML's own dates as text

    def enum_schema(self, schema: Any) -> Json:
        return _choice([member.value for member in schema["members"]])

    def literal_schema(self, schema: Any) -> Json:
        return _choice(schema["expected"])

    def nullable_schema(self, schema: Any) -> Json:
        return self.generate_inner(schema["schema"])  # TOML has no null

    def function_before_schema(self, schema: Any) -> Json:
        inner, function = super().function_before_schema(schema), schema["function"]["function"]
        if function in (OneOrMany.func, from_url, from_name):
            return _either(inner, _TEXT)
        if function is switch_or_table:
            return _either(inner, self.bool_schema(schema))
        if function is listed:
            return _either(inner, inner["items"])
        if getattr(function, "__code__", None) is off_means(None).func.__code__:
            return _either(inner, {"const": False}, _spelled("off", "false"))
        return inner

    def default_schema(self, schema: Any) -> Json:
        inner, default = self.generate_inner(schema["schema"]), schema.get("default")
        if isinstance(default, timedelta):
            default = format_duration(default)
        elif isinstance(default, Decimal | Path):
            default = str(default)
        return {**inner, "default": default} if isinstance(default, str | int) and default != "" else inner

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: Any) -> Json:
        """No key is required, since [defaults] or the environment may supply it."""
        fields = super().model_schema(schema)["properties"]
        keys = {key: fields.get(key) or _LOADER_KEYS[key] for key in keys_of(schema["cls"])}
        keys.get("timezone", {}).pop("default", None)  # the loader supplies the host's
        return {"type": "object", "properties": keys, "additionalProperties": False}


def _schema_of(model: type[BaseModel]) -> Json:
    """In one piece, since the draft that editors know best ignores a description beside a reference."""
    schema = model.model_json_schema(schema_generator=_AsTyped)
    parts = schema.pop("$defs")

    def inlined(node: Any) -> Any:
        if isinstance(node, list):
            return [inlined(each) for each in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            node = {**parts[node["$ref"].rpartition("/")[2]], **node}
        return {_BOUNDS.get(key, key): inlined(each) for key, each in node.items() if key not in _DROPPED}

    return inlined(schema)


def _document(title: str, schema: Json) -> str:
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": title}
    return json.dumps({**head, **schema}, indent=2) + "\n"


def documents() -> dict[str, str]:
    """Each file's text, by its name."""
    schedule, config = _schema_of(Schedule), _schema_of(Settings)
    a_schedule = {"allOf": [{"$ref": "#/definitions/schedule"}]}
    config["properties"]["defaults"] |= a_schedule
    config["properties"]["schedules"]["additionalProperties"] = a_schedule
    config["definitions"] = {"schedule": schedule}
    return {
        "schedule.schema.json": _document("A warmcron schedule", schedule),
        "config.schema.json": _document("warmcron's config.toml", config),
    }


if __name__ == "__main__":
    for name, text in documents().items():
        Path(__file__).with_name(name).write_text(text, encoding="utf-8")
