"""Mistakes in a schedule's tools that show without running anything, each as its key and its cause."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from warmcron.config.loader import Config
from warmcron.config.problems import quoted, suggest
from warmcron.config.schedule import Schedule
from warmcron.config.secrets import MODEL_KEYS
from warmcron.config.settings import DeclaredTool, McpServer
from warmcron.errors import WarmcronError
from warmcron.tools import hosts, shell
from warmcron.tools.definitions import (
    BUILTIN_NAMES,
    LISTABLE_RUNTIME_NAMES,
    RUNTIME_NAMES,
    TOOL_SEARCH,
    WORKSPACE_NAMES,
)
from warmcron.tools.names import SEPARATOR, covers, server_of
from warmcron.tools.protection import tables_used
from warmcron.tools.skills import READ_SKILL_FILE, read_skill

Mistakes = Iterator[tuple[str, str]]

_RESERVED = BUILTIN_NAMES | RUNTIME_NAMES | {TOOL_SEARCH.name, READ_SKILL_FILE}
# Leaves room in a tool's name for the part that the server chooses.
_MAX_SERVER_NAME = 32


def shared_mistakes(config: Config, schedule: Schedule) -> Mistakes:
    """In `[tools]` and `[mcp]`. Only what an enabled schedule uses must be present on this machine."""
    servers = config.settings.mcp
    used = tables_used(config, schedule) if schedule.enabled else {}
    for name, tool in config.settings.tools.items():
        if server := server_of(name, servers):
            yield f"tools.{name}", f"the name belongs to the MCP server {server}. Choose another."
        yield from _table_mistakes(f"tools.{name}", tool, config, used=name in used)
    for name, table in servers.items():
        if SEPARATOR in name or name.endswith("_") or len(name) > _MAX_SERVER_NAME:
            yield (
                f"mcp.{name}",
                f'a name has {_MAX_SERVER_NAME} characters at most, no "__" and no final "_".',
            )
        yield from _table_mistakes(f"mcp.{name}", table, config, used=name in used)


def schedule_mistakes(config: Config, schedule: Schedule) -> Mistakes:
    servers = config.settings.mcp
    known = {*BUILTIN_NAMES, *LISTABLE_RUNTIME_NAMES, *config.settings.tools, *servers}
    for name in schedule.tools:
        if name not in known and not server_of(name, servers):
            yield (
                "tools",
                f"there is no tool or MCP server named {quoted(name)}.{suggest(name, sorted(known))}",
            )
    deferrable = {*schedule.tools, *filter(None, (server_of(name, servers) for name in schedule.tools))}
    deferrable -= RUNTIME_NAMES
    for name in schedule.options.deferred:
        if name not in deferrable and not covers(set(schedule.tools) - RUNTIME_NAMES, name, servers):
            hint = suggest(name, sorted(deferrable))
            yield (
                "options.deferred",
                f"{quoted(name)} is not a tool of this schedule that can be deferred.{hint}",
            )
    for entry in schedule.options.shell_allow:
        if cause := shell.entry_problem(entry):
            yield "options.shell_allow", f"{quoted(entry)} can match no command: {cause}."
    yield from host_mistakes("options.fetch_hosts", schedule.options.fetch_hosts)
    yield from _workspace_mistakes(config, schedule)
    yield from secret_mistakes("gate_secrets", schedule.gate_secrets)
    if schedule.enabled:
        yield from _skill_mistakes(config, schedule)
        yield from program_mistakes("gate", schedule.gate, config)


def _table_mistakes(key: str, table: DeclaredTool | McpServer, config: Config, *, used: bool) -> Mistakes:
    if key.partition(".")[2] in _RESERVED:
        yield key, "a built-in tool has this name. Choose another."
    yield from secret_mistakes(f"{key}.secrets", table.secrets)
    if used:
        yield from program_mistakes(f"{key}.command", table.command, config, table.env.get("PATH"))


def program_mistakes(key: str, argv: Sequence[str], config: Config, path: str | None = None) -> Mistakes:
    if not argv:
        return
    program = argv[0]
    if "/" in program and os.path.isfile(config.root / program):  # noqa: PTH113 - never raises
        if not os.access(config.root / program, os.X_OK):
            yield key, f"{program} is not executable. Run chmod +x on it."
    elif "/" in program or not shutil.which(program, path=path or config.environment.get("PATH", os.defpath)):
        hint = " Give each argument as a string of its own." if " " in program else ""
        yield key, f"the program {quoted(program)} was not found.{hint}"


def host_mistakes(key: str, entries: Iterable[str]) -> Mistakes:
    for entry in entries:
        if not hosts.is_entry(entry):
            yield key, f'{quoted(entry)} is not a host, such as "example.com" or "*.example.com".'


def secret_mistakes(key: str, names: Iterable[str]) -> Mistakes:
    for name in sorted(set(names).intersection(MODEL_KEYS)):
        yield key, f"{name} is never given to a tool. If it needs a key, give it one under another name."


def _workspace_mistakes(config: Config, schedule: Schedule) -> Mistakes:
    if WORKSPACE_NAMES.isdisjoint(schedule.tools_used):
        return
    if schedule.workspace.is_relative_to(config.settings.runtime.state_dir):
        yield "workspace", "it is inside the state folder, which tools may not touch."
    elif cause := _folder_problem(schedule.workspace):
        yield "workspace", cause


def _folder_problem(folder: Path) -> str | None:
    """Why it is no folder and cannot become one. Unsaid, this would cost a run to find out."""
    try:
        nearest = next(each for each in (folder, *folder.parents) if _is_there(each))
    except OSError as error:
        return f"{folder} cannot be reached: {error.strerror}."
    if not nearest.is_dir():
        return f"{nearest} is a file, not a folder."
    if nearest != folder and not os.access(nearest, os.W_OK):
        return f"{folder} does not exist, and {nearest} is not writable. Create it, or name another folder."
    return None


def _is_there(path: Path) -> bool:
    """From Python 3.14 on, `exists` takes every error for absence."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def _skill_mistakes(config: Config, schedule: Schedule) -> Mistakes:
    names = set()
    for folder in schedule.skills:
        try:
            name = read_skill(config, schedule, folder).name
        except WarmcronError as error:
            yield "skills", str(error)
            continue
        if name in names:
            yield "skills", f"two skills are named {name}."
        names.add(name)
