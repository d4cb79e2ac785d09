"""Runs a declared command, with the model's arguments in its placeholders, or a line of the shell tool."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import anyio

from warmcron.config.parameters import WORKSPACE, fill, parse
from warmcron.config.settings import DeclaredTool, McpServer
from warmcron.errors import WarmcronError
from warmcron.tools.capture import Printed
from warmcron.tools.command_words import command_words
from warmcron.tools.processes import Launcher, ProcessSpec, ending
from warmcron.tools.sandbox.boundary import is_within
from warmcron.tools.sandbox.layout import SHELL
from warmcron.tools.sandbox.wording import about_refusals
from warmcron.tools.shell import allowed_argv
from warmcron.tools.tool import Output
from warmcron.tools.toolset import Toolset
from warmcron.tools.workspace import real_path

# These keep git from showing a tool's secrets to a hook, or to a helper that a repository's config names.
_GIT_SETTINGS = {"core.hooksPath": os.devnull, "core.fsmonitor": "false", "credential.helper": ""}
_WARY_GIT = {
    "GIT_ALLOW_PROTOCOL": "file:http:https",
    "GIT_ASKPASS": "",
    "GIT_CONFIG_COUNT": str(len(_GIT_SETTINGS)),
    **{f"GIT_CONFIG_KEY_{at}": key for at, key in enumerate(_GIT_SETTINGS)},
    **{f"GIT_CONFIG_VALUE_{at}": value for at, value in enumerate(_GIT_SETTINGS.values())},
}


async def run_command(
    launcher: Launcher, toolset: Toolset, name: str, arguments: Mapping[str, Any], printed: Printed
) -> Output:
    declared = toolset.declared[name]
    argv = argv_of(declared, arguments, toolset.workspace.folder)
    if toolset.boundaries and not declared.sandbox:
        await anyio.to_thread.run_sync(_refuse_links_out, toolset, argv)
    return await _run(launcher, await spec_for(toolset, name, declared, argv), printed)


def _refuse_links_out(toolset: Toolset, argv: Sequence[str]) -> None:
    """Raise if a command names a path in a sandbox's folder that a link leads out of."""
    writable = {toolset.workspace.folder}
    writable.update(folder for boundary in toolset.boundaries.values() for folder in boundary.write)
    for path, folder in product({toolset.root / word for word in command_words(argv)}, writable):
        if is_within(os.path.normpath(path), (folder,)) and not real_path(path).is_relative_to(folder):
            raise WarmcronError(
                f"{path} leads out of {folder}, and this tool has no sandbox. Name a real file."
            )


async def spec_for(
    toolset: Toolset, name: str, table: DeclaredTool | McpServer, argv: Sequence[str]
) -> ProcessSpec:
    """The process of a command tool or an MCP server."""
    env = table.env | await schedule_variables(toolset)
    if table.sandbox and table.secrets:
        env = _WARY_GIT | env
    return ProcessSpec(tuple(argv), toolset.root, env, frozenset(table.secrets), toolset.boundary(name))


async def run_shell(launcher: Launcher, toolset: Toolset, command: str, printed: Printed) -> Output:
    await anyio.to_thread.run_sync(toolset.workspace.create, abandon_on_cancel=True)
    boundary, secrets = toolset.boundary(SHELL), frozenset(toolset.sandbox.secrets if toolset.sandbox else ())
    listed = None if boundary else allowed_argv(command, toolset.options.shell_allow)
    argv = tuple(listed or ("/bin/sh", "-c", "--", command))
    return await _run(
        launcher, ProcessSpec(argv, toolset.workspace.folder, toolset.variables, secrets, boundary), printed
    )


async def try_sandbox(launcher: Launcher, toolset: Toolset) -> None:
    """Raise unless a sandbox really works on this machine. The trial needs the broker and Landlock."""
    boundary = next(iter(toolset.boundaries.values()))
    trial = ("/bin/sh", "-c", 'chmod 700 "$TMPDIR" && ! ls / 2>/dev/null')
    try:
        output = await _run(launcher, ProcessSpec(trial, Path("/"), boundary=boundary), Printed())
    except WarmcronError as error:
        output = Output(str(error), is_error=True)
    if output.is_error:
        raise WarmcronError(f"A trial of it failed. {output.text}")


async def _run(launcher: Launcher, spec: ProcessSpec, printed: Printed) -> Output:
    report = await launcher.run(spec, printed.out.read, printed.err.read)
    stdout, stderr = printed.texts()
    # With `2>&1 | tail`, a refusal shows in neither the status nor the standard error.
    hint = about_refusals(spec.boundary, report, f"{stdout}\n{stderr}") if spec.boundary else ""
    if report.status == 0:
        return Output((f"{stdout}\n[stderr]\n{stderr}" if stderr else stdout) + hint)
    both = f"{stderr}\n[stdout]\n{stdout}" if stdout else stderr
    return Output(f"The command {ending(report.status)}.\n{both}{hint}", is_error=True)


async def schedule_variables(toolset: Toolset) -> dict[str, str]:
    """What tells a tool whose call it serves. The workspace is made if it can be."""
    if not toolset.workspace.folder.is_dir():
        with suppress(WarmcronError):  # most tools never use it, and the config folder may be read-only
            await anyio.to_thread.run_sync(toolset.workspace.create, abandon_on_cancel=True)
    return toolset.variables


def with_defaults(declared: DeclaredTool, arguments: Mapping[str, Any]) -> dict[str, Any]:
    defaults = {
        name: schema["default"] for name, schema in declared.parameters.items() if "default" in schema
    }
    return defaults | dict(arguments)


def argv_of(declared: DeclaredTool, arguments: Mapping[str, Any], workspace: Path) -> list[str]:
    """One argument for each of the command's. Braces that are no placeholder stay."""
    values = with_defaults(declared, arguments)
    if missing := sorted(declared.parameters.keys() - values.keys()):
        raise WarmcronError(f"The input lacks {', '.join(missing)}.")
    texts = {WORKSPACE: str(workspace)}
    texts |= {name: _as_text(values[name]) for name in declared.parameters}

    argv = []
    options_ended = False
    for template, parts in zip(declared.command, parse(declared.command, declared.parameters), strict=True):
        argument = fill(parts, texts)
        names = [name for name in parts[1::2] if name in declared.parameters]
        if not names:
            # A fixed word after "--" may be a program with options of its own, as in `env -- rm {path}`.
            options_ended = template == "--"
        elif argument.startswith("-") and not template.startswith("-") and not options_ended:
            for name in names:
                if not _is_offered(values[name], declared.parameters[name]):
                    raise WarmcronError(
                        f"The value of {name} would be read as an option, because the argument starts "
                        'with "-". If it is a path, put "./" before it.'
                    )
        argv.append(argument)
    return argv


def _is_offered(value: object, schema: Mapping[str, Any]) -> bool:
    """Whether the operator wrote this very value into the config."""
    return value in schema.get("enum", ()) or ("default" in schema and value == schema["default"])


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
