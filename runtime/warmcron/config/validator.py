"""Builds the settings and the schedules from their tables, and collects every mistake."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel, ValidationError

from warmcron.config.causes import FieldError, field_errors
from warmcron.config.files import Table, absolute, read_text
from warmcron.config.layers import Stack, merge
from warmcron.config.location import as_path
from warmcron.config.names import NAME_RULE
from warmcron.config.problems import ConfigError, Problem, quoted
from warmcron.config.schedule import Schedule
from warmcron.config.settings import Runtime, Settings
from warmcron.config.zones import host_zone

# Stands in for the text of a file that could not be read, so that the other keys are still checked.
_UNREAD = "(unread)"
# For each limit, the key of [runtime] that is its ceiling.
_CEILINGS = {
    "model_calls": "max_model_calls",
    "child_model_calls": "max_model_calls",
    "tool_calls": "max_tool_calls",
}


class Validator:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.root = path.parent
        self.environment: Mapping[str, str] = {}
        self.problems: list[Problem] = []
        self.texts: dict[Path, str] = {}  # many schedules may share one file
        self._runtime: Runtime | None = None
        self._first_affected: dict[Problem, str] = {}

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self.problems += error.problems

    def settings(self, stack: Stack) -> Settings | None:
        """The settings, without each tool, server or model that has a mistake. None for any other mistake."""
        table = merge({"runtime": {}, "budget": {"timezone": self._host_zone}}, stack.merged())
        table = {key: value for key, value in table.items() if key not in ("defaults", "schedules")}
        if isinstance(table.get("context"), dict):
            table["context"] = dict(table["context"])
            self.problems += self._inline_file(table["context"], "system", stack.within("context"))
        settings, found = self._validate(Settings, table)
        self._report(found, stack)
        if settings is None and (rest := _without_broken_tables(table, found)):
            settings, _ = self._validate(Settings, rest)
        if settings is None:
            return None
        self._runtime = settings.runtime
        return self._within_ceilings(settings, "delegation", stack)

    def check_part(self, stack: Stack) -> None:
        """Checks part of a schedule, such as [defaults], for values that are wrong whatever the rest says."""
        table = stack.merged()
        for key in ("prompt_file", "system_file"):
            table.pop(key, None)
        _, found = self._validate(Schedule, table)
        self._report([error for error in found if error.standalone], stack)

    def schedule(self, name: str, stack: Stack) -> tuple[Schedule | None, list[Problem]]:
        """The schedule if it is valid, and a problem for each of its files that cannot be read."""
        table = {"timezone": self._host_zone, "workspace": f"workspaces/{name}", **stack.merged()}
        if "id" in table:
            self.problems.append(
                stack.problem("id", "unknown key. A schedule is named by its file or table.")
            )
        if "." in name:  # which would pass for a fleet's member
            self.problems.append(stack.problem("", NAME_RULE))
        unread = [*self._inline_file(table, "prompt", stack), *self._inline_file(table, "system", stack)]
        schedule, found = self._validate(Schedule, {**table, "id": name})
        for error in found:
            problem = stack.problem(error.key, error.cause)
            if not error.standalone and problem != stack.own.problem(error.key, error.cause):
                # An inherited value that is wrong only for some schedules: name the first of them.
                affected = self._first_affected.setdefault(problem, name)
                problem = replace(
                    problem, cause=f"{problem.cause} This affects the schedule {quoted(affected)}."
                )
            self.problems.append(problem)
        return schedule and self._within_ceilings(schedule, "limits", stack), unread

    def _within_ceilings[Model: BaseModel](self, model: Model, table: str, stack: Stack) -> Model:
        """Lower each default in one table to its ceiling. A value that was written above one is a problem."""
        section = getattr(model, table)
        for key, setting in _CEILINGS.items():
            if self._runtime and getattr(section, key, 0) > (ceiling := getattr(self._runtime, setting)):
                if key in section.model_fields_set:
                    cause = (
                        f"must be at most {ceiling}. To allow more, raise runtime.{setting} in config.toml."
                    )
                    self.problems.append(stack.problem(f"{table}.{key}", cause))
                section = section.model_copy(update={key: ceiling})
                model = model.model_copy(update={table: section})
        return model

    @cached_property
    def _host_zone(self) -> str:
        try:
            return host_zone(self.environment)
        except ValueError as error:
            self.problems.append(Problem("TZ", "", str(error)))
            return "UTC"

    def _validate[Model: BaseModel](
        self, model: type[Model], table: Table
    ) -> tuple[Model | None, list[FieldError]]:
        try:
            return model.model_validate(table, context=self.root), []
        except ValidationError as error:
            return None, list(field_errors(model, error))

    def _report(self, found: list[FieldError], stack: Stack) -> None:
        self.problems += [stack.problem(error.key, error.cause) for error in found]

    def _inline_file(self, table: Table, key: str, stack: Stack) -> list[Problem]:
        """Replaces KEY_file with KEY and the file's text. Read errors are returned, not recorded."""
        file_key = f"{key}_file"
        if file_key not in table:
            return []
        name = table.pop(file_key)
        if key in table:
            self.problems.append(stack.problem(file_key, f"cannot be set together with {key}. Keep one."))
            return []
        table[key] = _UNREAD
        try:
            path = absolute(as_path(name), self.root)
            if path not in self.texts:
                self.texts[path] = read_text(path)
            table[key] = self.texts[path]
        except ValueError as error:
            self.problems.append(stack.problem(file_key, str(error)))
        except ConfigError as error:
            return [stack.problem(file_key, f"{each.file} {each.cause}") for each in error.problems]
        return []


def table_at(key: str, settings: Table) -> tuple[str, str] | None:
    """The kind and the name of the tool, server or model that a dotted key lies in."""
    kind = key.partition(".")[0]
    if kind not in ("tools", "mcp", "models") or not isinstance(tables := settings.get(kind), dict):
        return None
    # A model's name can hold dots, and begin with another's.
    names = [each for each in tables if f"{key}.".startswith(f"{kind}.{each}.")]
    return (kind, max(names, key=len)) if names else None


def _without_broken_tables(table: Table, found: list[FieldError]) -> Table | None:
    rest = dict(table)
    for error in found:
        if not (broken := table_at(error.key, table)):
            return None
        kind, name = broken
        rest[kind] = {key: value for key, value in rest[kind].items() if key != name}
    return rest
