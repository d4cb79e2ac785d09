"""Lets the model read the files in its skills' folders, through the file tools."""

from dataclasses import replace
from functools import partial
from os.path import lexists
from pathlib import Path
from typing import Any

import anyio

from warmcron.errors import WarmcronError
from warmcron.tools.definitions import LINE_RANGE, PAGE_RANGE, read_only_tool, text_parameter
from warmcron.tools.files.file_tools import FileTools
from warmcron.tools.skills import READ_SKILL_FILE
from warmcron.tools.tool import Output, Tool
from warmcron.tools.toolset import Toolset
from warmcron.tools.workspace import Workspace, real_path

# Given a path that is a skill's, these work there.
FILE_READERS = frozenset({"list_files", "read_file", "search_files"})


def reader_tool() -> Tool:
    """Define `read_skill_file`, which takes whatever `read_file` takes, and the skill's name."""
    return read_only_tool(
        READ_SKILL_FILE,
        "Read a file of a skill, or list one of its folders.",
        name=text_parameter("The skill's name."),
        path=text_parameter("Relative to the skill's folder."),
        **LINE_RANGE,
        **PAGE_RANGE,
    )


async def read(files: FileTools, toolset: Toolset, tool: str, arguments: dict[str, Any]) -> Output:
    """Run `read_skill_file` or one of the file readers, in the folder that its path is in."""
    arguments = dict(arguments)
    path = arguments.get("path", ".")
    if tool == READ_SKILL_FILE:
        find = partial(_in_named_skill, toolset, arguments.pop("name"), path)
    else:
        find = partial(_outside_workspace, toolset, path)
    found = await anyio.to_thread.run_sync(find, abandon_on_cancel=True)
    if found is None:
        return await files.call(toolset.workspace, tool, arguments)
    skill, inside, is_folder = found
    note = "" if tool == READ_SKILL_FILE else f"[From the folder of the skill {skill}, not the workspace.]\n"
    if tool in (READ_SKILL_FILE, "read_file"):
        tool, arguments = ("list_files", {}) if is_folder else ("read_file", arguments)
    output = await files.call(_folders(toolset)[skill], tool, arguments | {"path": inside})
    return replace(output, text=note + output.text)


_Found = tuple[str, str, bool]  # the skill, the path inside its folder, and whether that is a folder


def _folders(toolset: Toolset) -> dict[str, Workspace]:
    return {skill.name: skill.files for skill in toolset.skills if skill.files}


def _in_named_skill(toolset: Toolset, name: str, path: str) -> _Found | None:
    folders = _folders(toolset)
    if name not in folders:
        raise WarmcronError(f"There is no skill named {name}. The skills are: {', '.join(folders)}.")
    folder = folders[name].folder
    found = (
        _locate(toolset, folder / path)
        or _locate(toolset, folder.parent / path)
        or _locate(toolset, toolset.root / path)
    )
    if found:
        return found
    if not real_path(folder / path).is_relative_to(folder):
        raise WarmcronError(f"{path} is outside the folder of the skill {name}.")
    raise WarmcronError(f'The skill {name} has no {path}. The path "." lists what it has.')


def _outside_workspace(toolset: Toolset, path: str) -> _Found | None:
    """The skill's file that a path stands for, unless the workspace has a file there."""
    own = real_path(toolset.workspace.folder / path)
    if own == toolset.workspace.folder or (own.is_relative_to(toolset.workspace.folder) and lexists(own)):
        return None
    starts = {toolset.root, toolset.workspace.folder}
    starts.update(
        start for files in _folders(toolset).values() for start in (files.folder, files.folder.parent)
    )
    found = sorted({each for start in starts if (each := _locate(toolset, start / path))})
    if len(found) > 1:
        names = " and ".join(skill for skill, _, _ in found)
        raise WarmcronError(
            f"{path} is not in the workspace. The skills {names} each have one: call {READ_SKILL_FILE}."
        )
    return found[0] if found else None


def _locate(toolset: Toolset, path: Path) -> _Found | None:
    """Find the skill that holds a path. Skills that are published together refer to each other's files."""
    real = real_path(path)
    for name, files in _folders(toolset).items():
        if real.is_relative_to(files.folder) and lexists(real):
            files.readable(str(path))  # a link named .env is refused by its name
            return name, files.name_of(real), real.is_dir()
    return None
