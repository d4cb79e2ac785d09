"""Merges a table with its defaults and overrides, and traces each key to its file or variable."""

import re
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

from warmcron.config.files import Table
from warmcron.config.problems import Problem
from warmcron.config.schedule import TIME_KEYS

# Setting one key of a group displaces the whole group in the layers below.
_ALTERNATIVES = (TIME_KEYS, ("prompt", "prompt_file"), ("system", "system_file"), ("result_schema",))


@dataclass(frozen=True)
class Layer:
    file: Path | str  # a string names an environment variable
    table: Table
    prefix: str = ""  # the table's dotted key within the file

    def get(self, key: str) -> Any:
        """The value at a dotted key, or None. An index, as in sources[2].url, gives the whole list."""
        value: Any = self.table
        for part in re.sub(r"\[\d+\].*", "", key).split("."):
            value = value.get(part) if isinstance(value, dict) else None
        return value

    def within(self, key: str) -> Layer:
        """The table under one key; empty if something else is there."""
        table = self.table.get(key)
        return Layer(self.file, table if isinstance(table, dict) else {}, dotted(self.prefix, key))

    def problem(self, key: str, cause: str) -> Problem:
        return Problem(self.file, dotted(self.prefix, key), cause)


@dataclass(frozen=True)
class Stack:
    """A table of the configuration, with what it inherits below it and its overrides above."""

    own: Layer
    below: tuple[Layer, ...] = ()
    above: tuple[Layer, ...] = ()
    schedule: str | None = None  # its name, if it is one

    @property
    def layers(self) -> tuple[Layer, ...]:
        return (*self.below, self.own, *self.above)

    def merged(self) -> Table:
        return reduce(merge, (layer.table for layer in self.layers), {})

    def within(self, key: str) -> Stack:
        return Stack(self.own.within(key), above=tuple(layer.within(key) for layer in self.above))

    def problem(self, key: str, cause: str) -> Problem:
        """A problem at the top layer that sets the key, or at the table's own file if none does."""
        return replace(self._place(key, cause), schedule=self.schedule)

    def _place(self, key: str, cause: str) -> Problem:
        if isinstance(self.own.get(key), dict):
            return self.own.problem(key, cause)
        for layer in reversed(self.layers):
            for spelling in (key, f"{key}_file"):
                if layer.get(spelling) is not None:
                    return layer.problem(spelling, cause)
        return self.own.problem(key, cause)


def merge(lower: Table, upper: Table) -> Table:
    """Merge two tables key by key. Any other value, a list too, replaces the lower one."""
    displaced = {key for group in _ALTERNATIVES if not upper.keys().isdisjoint(group) for key in group}
    merged = {key: value for key, value in lower.items() if key not in displaced}
    for key, value in upper.items():
        both_tables = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_tables else value
    return merged


def dotted(*parts: str) -> str:
    return ".".join(filter(None, parts))
