"""Reads the configuration's files, within limits. Every failure is a ConfigError."""

import io
import os
import re
import stat
import tomllib
from pathlib import Path
from typing import Any

lazy from dotenv.parser import parse_stream

from warmcron.config.problems import ConfigError, Problem

Table = dict[str, Any]

# Room for the most schedules allowed in one config.toml, while a log or a dump is refused unread.
MAX_FILE_BYTES = 8_000_000
# Keeps everything that walks a table far from Python's recursion limit.
MAX_NESTING = 32

_POSITION = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)$")
_ASSIGNED_KEY = re.compile(r"\s*([a-z_.]{1,32})\s*=")


def absolute(path: Path, root: Path) -> Path:
    """The absolute form of a configured path. Links are kept, so that a reload follows them anew."""
    return Path(os.path.normpath(root / os.path.expanduser(path)))  # noqa: PTH111 (Path's raises on "~name")


def read_text(path: Path) -> str:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise _unreadable(path, "is not a regular file.")
        if status.st_size > MAX_FILE_BYTES:
            raise _unreadable(path, f"is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise _unreadable(path, "does not exist.") from None
    except OSError as error:
        raise _unreadable(path, f"cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise _unreadable(path, "is not UTF-8 text. Save it as UTF-8.") from None


def read_toml(path: Path) -> Table:
    text = read_text(path)
    too_deep = f"nests more than {MAX_NESTING} levels deep."
    try:
        table = tomllib.loads(text)
    except RecursionError:
        raise _unreadable(path, too_deep) from None
    except ValueError as error:
        raise ConfigError([_syntax_problem(path, text, str(error))]) from None
    if deeper_than(MAX_NESTING, table):
        raise _unreadable(path, too_deep)
    return table


def read_dotenv(path: Path) -> dict[str, str]:
    """The variables of a .env file, taken literally. A folder of that name is somebody's virtualenv."""
    if not path.is_file():
        return {}
    bindings = list(parse_stream(io.StringIO(read_text(path))))
    problems = [
        Problem(path, f"line {_first_line(*binding.original)}", "is not of the form NAME=value.")
        for binding in bindings
        if binding.error or "\0" in binding.original.string
    ]
    if problems:
        raise ConfigError(problems)
    return {binding.key: binding.value for binding in bindings if binding.key and binding.value is not None}


def _first_line(statement: str, start: int) -> int:
    """The line number of a statement, without the blank lines above it that the parser includes."""
    return start + statement.removesuffix(statement.lstrip()).count("\n")


def _unreadable(path: Path, cause: str) -> ConfigError:
    return ConfigError([Problem(path, "", cause)])


def _syntax_problem(path: Path, text: str, message: str) -> Problem:
    """A TOML syntax error with its line and key. The line is never quoted, since it may hold a secret."""
    cause = f"is not valid TOML: {_POSITION.sub('', message)}."
    position = _POSITION.search(message)
    if not position:
        return Problem(path, "", cause)
    number = int(position[1] or text.rstrip().count("\n") + 1)
    line = text.split("\n")[number - 1]
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        cause += ' Use straight quotes (") in place of curly ones.'
    elif "\u00a0" in line:
        cause += " The line has a no-break space; retype it as a plain one."
    elif message.startswith("Cannot overwrite"):
        cause += " The key is set twice."
    elif message.startswith(("Invalid value", "Expected newline")):
        cause += ' Text goes in quotes, as in every = "15m".'
    key = _ASSIGNED_KEY.match(line)
    return Problem(path, f"line {number} ({key[1]})" if key else f"line {number}", cause)


def deeper_than(levels: int, value: object) -> bool:
    if not isinstance(value, dict | list):
        return False
    inside = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(deeper_than(levels - 1, item) for item in inside)
