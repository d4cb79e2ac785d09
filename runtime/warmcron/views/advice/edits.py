"""The line of the config that a piece of advice would change, as it is written and as it would be."""

import json
import re
import shlex
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from pathlib import Path

from warmcron.config.files import absolute, read_text
from warmcron.config.loader import Config
from warmcron.config.location import as_path
from warmcron.config.problems import ConfigError

_WIDTH = 100  # a longer list gets a line for each item
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
# Strings and comments, inside which nothing counts, and the characters that nest or end a statement.
_TOKEN = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}|"(?:\\.|[^"\\])*+"' r"|'''.*?'{3,5}|'[^']*'|#[^\n]*|[][{}\n]", re.DOTALL
)
_KEY = re.compile(r"""(?:"(?:\\.|[^"\\])*+"|'[^']*'|[^="'])*+""")

Key = tuple[str, ...]


class Action(StrEnum):
    REPLACE = "replace"  # `old` with `new`
    INSERT = "insert"  # `new`, as that line
    SET = "set"  # the key to `new`, where it has no line of its own
    APPEND = "append"  # `new` to the key's text


@dataclass(frozen=True)
class Edit:
    file: str  # from the config's folder, or else the name of the variable that overrides the key
    line: int | None
    key: str  # dotted, as the file spells it
    action: Action
    old: str | None
    new: str

    @property
    def place(self) -> str:
        where = f"{self.file}:{self.line}" if self.line else self.file
        return {
            Action.REPLACE: where,
            Action.INSERT: f"{where}, as a new line",
            Action.SET: f"{where}, as {self.key}",
            Action.APPEND: f"{where}, at the end of the prompt",
        }[self.action]


@dataclass(frozen=True)
class _Statement:
    line: int
    text: str
    is_header: bool
    key: Key  # from the top of the file


class Editor:
    """Finds the lines of one config. It reads each file once, and writes to none."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._statements = cache(_statements_of)

    def set_for_all(self, names: Sequence[str], key: str, values: Sequence[object]) -> list[Edit]:
        """The edits that give each schedule its value, which is one edit if they alone inherit the key."""
        origin = self._origin(names[0], key)
        heirs = (name for name in self._config.schedules if self._origin(name, key) == origin)
        if origin[1] == f"defaults.{key}" and set(heirs) == set(names):
            return [self._edit(*origin, values[0])]
        return [self.set(name, key, value) for name, value in zip(names, values, strict=True)]

    def set(self, name: str, key: str, value: object) -> Edit:
        """The edit that sets a key for one schedule, and for no other."""
        file, dotted = self._origin(name, key)
        if dotted.startswith("defaults."):
            file, table = self._origin(
                name, "id"
            )  # no layer can set this, so its place is the schedule's own
            dotted = table.removesuffix("id") + key
        return self._edit(file, dotted, value)

    def append_to_prompt(self, name: str, text: str) -> Edit:
        """The edit that adds to a schedule's prompt, at its last line. The text must need no escapes."""
        file, dotted = self._origin(name, "prompt")
        if isinstance(file, str):
            return Edit(file, None, dotted, Action.APPEND, None, text)
        key = tuple(dotted.split("."))
        found = self._holder(file, key)
        line = found.line + found.text.count("\n") if found and not found.is_header else None
        if found and found.key == key and key[-1] == "prompt_file":
            named = tomllib.loads(f"path{found.text.removeprefix(_key_of(found.text))}")["path"]
            file, line = absolute(as_path(named), self._config.root), None
        return Edit(self._shown(file), line, dotted, Action.APPEND, None, text)

    def _origin(self, name: str, key: str) -> tuple[Path | str, str]:
        place = self._config.problem(key, "", schedule_id=name)
        return place.file, place.key

    def _edit(self, file: Path | str, dotted: str, value: object) -> Edit:
        if isinstance(file, str):
            text = value if isinstance(value, str) else json.dumps(value)
            return Edit(file, None, dotted, Action.SET, None, f"{file}={shlex.quote(text)}")
        key, shown = tuple(dotted.split(".")), self._shown(file)
        found = self._holder(file, key)
        if found and not found.is_header and found.key == key:
            new = _assignment(_key_of(found.text).rstrip(), value)
            return Edit(shown, found.line, dotted, Action.REPLACE, found.text, new)
        new = _assignment(key[-1], value)
        if found and found.is_header and found.key == key[:-1]:
            return Edit(shown, found.line + 1, dotted, Action.INSERT, None, new)
        if not found and len(key) == 1 and (statements := self._statements(file)):
            return Edit(shown, statements[0].line, dotted, Action.INSERT, None, new)  # above any table
        # The rest of an inline table is not quoted, since it is no part of the advice and may hold a secret.
        return Edit(
            shown, found.line if found and not found.is_header else None, dotted, Action.SET, None, new
        )

    def _holder(self, file: Path, key: Key) -> _Statement | None:
        """The statement that sets a key, or else the one that opens the nearest table around it."""
        around = (each for each in self._statements(file) if each.key == key[: len(each.key)])
        return max(around, key=lambda each: len(each.key), default=None)

    def _shown(self, file: Path) -> str:
        root = self._config.root
        return str(file.relative_to(root) if file.is_relative_to(root) else file)


def toml(value: object) -> str:
    """Write a JSON value on one line of TOML. Raises ValueError for a null, which TOML lacks."""
    match value:
        case None:
            raise ValueError("TOML has no null.")
        case list() | tuple():
            return f"[{', '.join(map(toml, value))}]"
        case dict():
            pairs = (
                f"{key if _BARE_KEY.fullmatch(key) else toml(key)} = {toml(value[key])}" for key in value
            )
            return f"{{ {', '.join(pairs)} }}" if value else "{}"
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08X}" for char in text)


def _assignment(key: str, value: object) -> str:
    line = f"{key} = {toml(value)}"
    if len(line) <= _WIDTH or not isinstance(value, list):
        return line
    return "\n".join([f"{key} = [", *(f"    {toml(each)}," for each in value), "]"])


def _statements_of(file: Path) -> list[_Statement]:
    """A file's table headers and assignments. There are none if it has broken since it was loaded."""
    statements = []
    table: Key = ()
    try:
        for line, text in _split(read_text(file)):
            if is_header := text.lstrip().startswith("["):
                table = key = _path(text)
            else:
                key = table + _path(f"{_key_of(text)}= 0")
            statements.append(_Statement(line, text, is_header, key))
    except ConfigError, tomllib.TOMLDecodeError:
        return []
    return statements


def _split(text: str) -> Iterator[tuple[int, str]]:
    """Split TOML into its statements, each with its first line's number. tomllib tells no positions."""
    line, start, depth = 1, 0, 0
    for token in _TOKEN.finditer(f"{text}\n"):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if token[0] == "\n" and not depth:
            statement = text[start : token.start()].rstrip()
            if statement and not statement.lstrip().startswith("#"):
                yield line, statement
            line, start = line + text.count("\n", start, token.end()), token.end()


def _key_of(assignment: str) -> str:
    found = _KEY.match(assignment)
    assert found
    return found[0]


def _path(statement: str) -> Key:
    """The parts of the one key in a statement."""
    value, parts = tomllib.loads(statement), []
    while isinstance(value, dict) and value:
        ((part, value),) = value.items()
        parts.append(part)
    return tuple(parts)
