"""Puts inputs in the place of {NAME}, so that each stays one value in its URL, path or argument."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from warmcron.config.inputs import as_json
from warmcron.config.parameters import parse
from warmcron.config.problems import quoted, suggest
from warmcron.config.schedule import Schedule
from warmcron.config.sources import Source
from warmcron.config.values import Conflict
from warmcron.config.variables import REFERENCE

# Given a value, the filled text before it and the written text after it, gives the value as it stands there.
# It raises a ValueError that says where the value stands, if it would be more than a value there.
Rule = Callable[[str, str, str], str]

_URL = re.compile(r"(?is)([a-z][a-z0-9+]*)://(.*)")
_WEB_URL = re.compile(r"(?i)https?://(?:(?!\$\{)\S)+")
_HOST = re.compile(r"[\w-]+")
_DOMAIN = re.compile(r"[\w-]+(\.[\w-]+)*")
_DOMAIN_AND_PORT = re.compile(rf"{_DOMAIN.pattern}(:\d+)?")
# Apprise decodes a URL's parts, some of them twice, and then splits its recipients at these.
_SPLITS_RECIPIENTS = re.compile(r"[\s,;/\\\[\]%]")
_PLAIN_WORD = re.compile(r"\w[\w.@+-]*")
_INTERPRETER = re.compile(r"(a|ba|da|fi|k|z)?sh|python[\d.]*|node|perl|php|ruby|su")
_CODE_FOLLOWS = re.compile(r"-[A-Za-z]*[ceEpr]|--(command|eval)")
_TAKES_A_SCRIPT = re.compile(r"[gm]?awk|duckdb|jq|mysql|psql|sed|sqlite3|yq")
_ONLY_A_VALUE = re.compile(r"(\w+=)?\{[\w-]+\}")


def filled(
    written: Schedule, inputs: Mapping[str, Any], root: Path, environment: Mapping[str, str]
) -> dict[str, Any]:
    """The keys of a schedule that have placeholders, filled in. Raises Conflict for a misfit."""
    filler = _Filler(inputs, environment, is_strict=bool(written.inputs or written.for_each))
    sources = (filler.source(f"sources[{at}]", each) for at, each in enumerate(written.sources))
    keys = {
        "gate": filler.command("gate", written.gate),
        "sources": tuple({each.key: each for each in sources}.values()),  # two can come out the same
        "deliver": tuple(filler.text("deliver", each, filler.in_target) for each in written.deliver),
        "workspace": filler.folder("workspace", written.workspace, root),
    }
    return {key: value for key, value in keys.items() if key in filler.used}


class _Filler:
    def __init__(self, inputs: Mapping[str, Any], environment: Mapping[str, str], is_strict: bool) -> None:
        self._inputs, self._environment = inputs, environment
        self._is_strict = is_strict  # or else braces that name no input are plain text
        self.used: set[str] = set()  # the keys in which it has filled any

    def source(self, key: str, source: Source) -> Source:
        keys = {
            "url": source.url and self.text(key, source.url, self._in_source_url),
            "command": self.command(key, source.command),
            "input": self._data(key, source.input),
            # Other names in braces are the expression's own, as in \p{Greek}.
            "match": source.match
            and self._join(key, parse([source.match], self._inputs)[0], _in_pattern, is_strict=False),
        }
        return source.model_copy(update=keys)

    def command(self, key: str, command: Sequence[str]) -> tuple[str, ...]:
        return tuple(
            self._join(key, parts, partial(_in_argument, command, at), self._is_strict)
            for at, parts in enumerate(parse(command, self._inputs))
        )

    def folder(self, key: str, folder: Path, root: Path) -> Path:
        if "{" not in str(folder):
            return folder
        shared = os.path.commonpath([folder, root])  # braces in the config's own path are no placeholders
        return Path(shared, self.text(key, str(folder.relative_to(shared)), _in_path))

    def text(self, key: str, text: str, rule: Rule) -> str:
        return self._join(key, parse([text], self._inputs)[0], rule, self._is_strict)

    def in_target(self, value: str, before: str, after: str) -> str:
        # A variable can hold the scheme and the host, which say how the rest is read.
        known = REFERENCE.sub(lambda found: self._environment.get(found[1], "unset://unset/"), before)
        return _in_url(value, known.lstrip(), after)

    def _in_source_url(self, value: str, before: str, after: str) -> str:
        if before:
            return self.in_target(value, before, after)
        if not (_WEB_URL.fullmatch(value) and value.isprintable()) or (after and re.search("[?#]", value)):
            raise ValueError("starts a URL, so it must be http:// or https://, a host and perhaps a path")
        if after[:1] not in ("", "/", "?"):
            raise ValueError("starts a URL, so only a / or a ? can follow it")
        return value

    def _data(self, key: str, value: object) -> Any:
        """Fill a tool's input. Text that is nothing but a placeholder takes the input's own type."""
        match value:
            case dict():
                return {name: self._data(key, each) for name, each in value.items()}
            case list():
                return [self._data(key, each) for each in value]
            case str() if value == f"{{{value[1:-1]}}}" and value[1:-1] in self._inputs:
                self.used.add("sources")
                return self._inputs[value[1:-1]]
            case str():
                return self.text(key, value, _in_word)
        return value

    def _join(self, key: str, parts: Sequence[str], rule: Rule, is_strict: bool) -> str:
        text = parts[0]
        for at in range(1, len(parts), 2):
            name = parts[at]
            if name in self._inputs:
                self.used.add(key.partition("[")[0])
                after = "".join(
                    f"{{{each}}}" if odd % 2 else each for odd, each in enumerate(parts[at + 1 :])
                )
                try:
                    text += rule(_as_text(self._inputs[name]), text, after)
                except ValueError as error:
                    raise Conflict(key, f"the input {name} {error}.") from None
            elif is_strict and name.isidentifier():
                hint = suggest(name, self._inputs) or (
                    f" Give it a default under inputs. For literal braces, write {{ {name} }}, "
                    f"or in a URL %7B{name}%7D."
                )
                raise Conflict(key, f"there is no input named {quoted(name)}.{hint}")
            else:
                text += f"{{{name}}}"
            text += parts[at + 1]
        return text


def _as_text(value: object) -> str:
    if isinstance(value, list | dict):
        raise ValueError("is a list or a table, which cannot stand in text. A command has WARMCRON_INPUTS")
    if "\0" in (text := value if isinstance(value, str) else as_json(value)):
        raise ValueError("holds a NUL character")
    return text


def _in_pattern(value: str, before: str, after: str) -> str:
    return f"(?:{re.escape(value)})"


def _in_path(value: str, before: str, after: str) -> str:
    start = before.rpartition("/")[2]
    if "/" in value or "\\" in value or not value.isprintable() or value != value.strip():
        raise ValueError("is part of a path, so it can hold no slash, control character or outer space")
    if not start.strip(".") and (value.startswith((".", "~")) or not value):
        raise ValueError("starts a name in a path, so it cannot be empty, or start with . or ~")
    return value


def _in_url(value: str, before: str, after: str) -> str:
    if not (url := _URL.match(before)):
        raise ValueError("cannot start a target. Write the scheme, as in https://example.org/{name}")
    scheme, rest = url[1].lower(), url[2]
    if scheme == "file":
        return quote(_in_path(value, unquote(rest), after), safe="")
    if scheme not in ("http", "https") and _SPLITS_RECIPIENTS.search(value):
        raise ValueError("is one recipient or setting, so it can hold no space and none of , ; / \\ [ ] %")
    if not re.search("[/?#]", rest) and "@" not in re.split("[/?#]", after)[0]:
        return _in_host(value, rest.rpartition("@")[2], after)
    # Clients resolve the dots even where they are escaped, and servers merge two slashes.
    if not re.search("[?#]", rest) and not (rest.rpartition("/")[2] + value).strip("."):
        raise ValueError("starts a step of a URL's path, so it cannot be empty or only dots")
    return quote(value, safe="")


def _in_host(value: str, before: str, after: str) -> str:
    is_whole = not before and after[:1] in ("", "/", "?")
    # With a dot, a value after "example.com" would name a host that is someone else's.
    allowed = _DOMAIN_AND_PORT if is_whole else _DOMAIN if before[-1:] in ("", ".") else _HOST
    if not allowed.fullmatch(value):
        dots = "" if allowed is _HOST else "dots, "
        raise ValueError(f"is part of a host's name, so it can hold only letters, digits, {dots}- and _")
    return value


def _in_word(value: str, before: str, after: str) -> str:
    """Put a value into free text, by the rule of a URL or a path if the word around it is one."""
    start, end = re.split(r"\s", before)[-1], re.split(r"\s", after)[0]
    if url := re.search(r"(?i)(https?|file)://.*", start):
        return _in_url(value, url[0], end)
    return _in_path(value, start.rpartition("=")[2], end) if "/" in start + end else value


def _in_argument(command: Sequence[str], at: int, value: str, before: str, after: str) -> str:
    if at == 0:
        raise ValueError("cannot choose the program. Hand it to one program as an argument")
    if _is_code(command, at) and not _PLAIN_WORD.fullmatch(value):
        raise ValueError(
            "stands in a script, where anything but one plain word could run as code. Hand it over as an "
            """argument of its own, as in ["sh", "-c", 'echo "$1"', "sh", "{name}"]"""
        )
    is_option = value.startswith("-") and not re.fullmatch(r"-[\d.]+", value)
    if (
        not before
        and (is_option or (not value and after.startswith("-")))
        and not _options_ended(command, at)
    ):
        raise ValueError('would be read as an option. Put "--" before it, or write "--option={name}"')
    return _in_word(value, before, after)


def _options_ended(command: Sequence[str], at: int) -> bool:
    """Whether an argument is past the options: after "--", or among those that a shell's script is given."""
    fixed = [each for each in command[:at] if "{" not in each]
    is_for_a_script = at > 2 and _is_code(command, 2) and Path(command[0]).name.endswith("sh")
    return fixed[-1:] == ["--"] or is_for_a_script


def _is_code(command: Sequence[str], at: int) -> bool:
    """Whether a well-known program would run this argument as a script."""
    programs = [word.rpartition("/")[2] for word in command[:at]]
    if "ssh" in programs:  # the other side's shell reads them all
        return True
    if any(map(_TAKES_A_SCRIPT.fullmatch, programs)):
        return not _ONLY_A_VALUE.fullmatch(command[at])
    option = command[at - 2] if at > 2 and command[at - 1] == "--" else command[at - 1]
    return bool(_CODE_FOLLOWS.fullmatch(option)) and any(map(_INTERPRETER.fullmatch, programs))
