"""Turns pydantic's validation errors into messages about a config file's keys."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from warmcron.config.layers import dotted
from warmcron.config.problems import suggest
from warmcron.config.sandbox import Grants, Sandbox
from warmcron.config.schedule import Schedule
from warmcron.config.settings import Context, Settings
from warmcron.config.sources import Source
from warmcron.config.values import Conflict
from warmcron.config.webhook import Webhook

NOT_A_TABLE = "must be a table: a [heading] with keys below it."
_NOT_A_SOURCE = 'must be a URL in quotes, or a table such as { command = ["git", "log"] }.'
_NOT_MEMBERS = 'must list names or tables, as in for_each = ["acme", { name = "globex", days = 30 }].'

# Keys that the loader consumes before a model sees the table.
_LOADER_KEYS: dict[type[BaseModel], tuple[str, ...]] = {
    Schedule: ("prompt_file", "system_file"),
    Context: ("system_file",),
    Settings: ("defaults", "schedules"),
}
_CAUSES = {
    "bool": "must be true or false.",
    "dict": NOT_A_TABLE,
    "finite": "must be a whole number.",
    "greater": "must be at least {ge:,}.",
    "int": "must be a whole number.",
    "less": "must be at most {le:,}.",
    "missing": "is missing. Say what the agent should do, in prompt or in a prompt_file.",
    "model": NOT_A_TABLE,
    "string": "must be text, in quotes.",
    "tuple": 'must be a list, such as ["one", "two"].',
}


@dataclass(frozen=True)
class FieldError:
    key: str
    cause: str
    standalone: bool  # wrong whatever the table's other keys say


def field_errors(model: type[BaseModel], error: ValidationError) -> Iterator[FieldError]:
    for detail in error.errors(include_url=False, include_input=False):
        path = [part for part in detail["loc"] if part != "[key]"]
        raised = detail.get("ctx", {}).get("error")
        if path == ["id"]:  # the name of the file or table, not a key in it
            path = []
        if isinstance(raised, Conflict):
            yield FieldError(dotted(_key(path[:-1]), raised.key), str(raised), standalone=False)
        elif detail["type"] == "extra_forbidden":
            yield FieldError(_key(path), _unknown_key(model, tuple(map(str, path))), standalone=True)
        elif detail["type"] == "model_type" and path[:1] == ["sources"]:
            yield FieldError(_key(path), _NOT_A_SOURCE, standalone=True)
        elif detail["type"] in ("dict_type", "tuple_type") and path[:1] == ["for_each"]:
            yield FieldError(_key(path), _NOT_MEMBERS, standalone=True)
        elif detail["type"] != "default_factory_not_called":  # only an echo of another mistake
            yield FieldError(
                _key(path), str(raised or _cause(detail)), standalone=detail["type"] != "missing"
            )


def keys_of(model: type[BaseModel]) -> list[str]:
    """The keys that a file may set in the model's table."""
    return [key for key in (*model.model_fields, *_LOADER_KEYS.get(model, ())) if key != "id"]


def tables_of(model: type[BaseModel]) -> Iterator[tuple[str, type[BaseModel]]]:
    """The model's table and those inside it, by heading, as in ("tools.NAME", DeclaredTool)."""
    yield "", model
    for key, field in model.model_fields.items():
        named = get_origin(field.annotation) is dict
        inner = get_args(field.annotation)[1] if named else field.annotation
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            yield f"{key}.NAME" if named else key, inner


def _key(path: list[str | int]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")


def _cause(detail: ErrorDetails) -> str:
    wording = _CAUSES.get(detail["type"].partition("_")[0])
    return wording.format_map(detail.get("ctx", {})) if wording else f"{detail['msg']}."


def _unknown_key(model: type[BaseModel], path: tuple[str, ...]) -> str:
    *heading, key = path
    if heading[:1] == ["sources"]:
        return _unknown_key(Source, (key,))
    if heading == ["webhook"]:
        return _unknown_key(Webhook, (key,))
    if heading[-1:] == ["sandbox"] and len(heading) != 2:  # [tools.sandbox] is a tool of that name
        if model is not Schedule and key in ("secrets", "timeout"):
            return "unknown key here. It belongs beside sandbox, in the table of the tool or the server."
        return _unknown_key(Sandbox if model is Schedule else Grants, (key,))
    tables = _keys_by_heading(model)
    here = tables[dotted(*heading[:1], "NAME" if heading[1:] else "")]
    headings = [each for each, keys in tables.items() if key in keys]
    if headings:
        places = (
            f"under [{each}]" if each else "above the first [heading] of its table" for each in headings
        )
        return f"unknown key here. It belongs {' or '.join(places)}."
    if model is Settings and not heading and key in keys_of(Schedule):
        return "unknown key here. It belongs in a schedule, or under [defaults]."
    return f"unknown key.{suggest(key, here) or ' The keys here are ' + ', '.join(here) + '.'}"


@cache
def _keys_by_heading(model: type[BaseModel]) -> dict[str, list[str]]:
    return {heading: keys_of(table) for heading, table in tables_of(model)}
