"""Reads a skill from its folder."""

import re
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten

import regex

from warmcron.config.loader import Config
from warmcron.config.schedule import Schedule
from warmcron.errors import WarmcronError
from warmcron.tools import front_matter
from warmcron.tools.decoding import Decoded, NotText, decode
from warmcron.tools.definitions import BUILTIN_NAMES, RUNTIME_NAMES
from warmcron.tools.names import SEPARATOR, qualified
from warmcron.tools.protection import workspace_for
from warmcron.tools.workspace import Workspace

READ_SKILL_FILE = "read_skill_file"
SKILL_FILES = ("SKILL.md", "skill.md")
# A skill is stored with every occurrence that may load it.
_MAX_BYTES = 1_000_000
# Keeps a folder of assets from crowding out the instructions.
_MAX_LISTED = 100
_NOT_OPENED = frozenset({".git", ".venv", "__pycache__", "node_modules"})
_GUESSED_DESCRIPTION_CHARS = 300
# How skills for other agents speak of their own folder.
_FOLDER_VARIABLE = re.compile(r"\$\{CLAUDE_SKILL_DIR\}|\$CLAUDE_SKILL_DIR\b|\{baseDir\}")
# A name, with the arguments that some agents allow after it, as in Bash(git add:*).
_ENTRY = regex.compile(r"([\w*][\w*.:/-]*)(\((?:[^()]++|(?2))*+\)?)?")
# Our tools for what other agents' tools do.
_EQUIVALENTS = {
    "agent": ("delegate",),
    "bash": ("shell",),
    "edit": ("edit_file",),
    "glob": ("list_files",),
    "grep": ("search_files",),
    "ls": ("list_files",),
    "multiedit": ("edit_file",),
    "read": ("read_file",),
    "run_shell_command": ("shell",),
    "shell": ("shell",),
    "task": ("delegate",),
    "webfetch": ("fetch", "web_fetch"),
    "websearch": ("web_search",),
    "write": ("write_file",),
}


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str  # all that loading it shows
    allowed_tools: tuple[str, ...] | None = None  # None leaves the schedule's tools as they are
    files: Workspace | None = None  # None in a run that was stored before skills had files


def read_skill(config: Config, schedule: Schedule, folder: Path) -> Skill:
    file = folder / SKILL_FILES[0]
    try:
        file = next((folder / name for name in SKILL_FILES if (folder / name).exists()), file)
        decoded = _read(file)
        document = front_matter.parse(decoded.text.replace("\0", ""))
    except (OSError, ValueError, NotText) as error:
        raise WarmcronError(f"{file} is not a usable skill: {str(error).rstrip('.')}.") from error
    # The folder has the same places off limits as a workspace there would.
    files = workspace_for(config, schedule.model_copy(update={"workspace": folder, "tools": ()}))
    known_tools = {
        *BUILTIN_NAMES,
        *RUNTIME_NAMES,
        READ_SKILL_FILE,
        *config.settings.tools,
        *config.settings.mcp,
    }
    name, description, when = (
        _one_line(document.fields.get(key, "")) for key in ("name", "description", "when-to-use")
    )
    name = name or folder.name
    description = f"{description or _first_paragraph(document.body) or name} {when}".strip()
    instructions = _FOLDER_VARIABLE.sub(lambda _: str(files.folder), document.body)
    allowed = _narrowing(document.fields.get("allowed-tools", ""), known_tools)
    # The folder comes first, so that it is on the first page of a long skill.
    introduction = f"{_introduction(files, file.name)} {decoded.doubt}".strip()
    return Skill(name, description, f"{introduction}\n\n{instructions}", allowed, files)


def _read(file: Path) -> Decoded:
    if not file.is_file():
        inner = next(iter(sorted(file.parent.glob("*/SKILL.md"))), None)
        hint = f" List each skill's own folder, such as {inner.parent}" if inner else ""
        raise ValueError(f"there is no such file.{hint}")
    if file.stat().st_size > _MAX_BYTES:
        raise ValueError(f"it is over {_MAX_BYTES:,} bytes. Move details to other files in its folder")
    decoded = decode(file.read_bytes())
    if not decoded.text.strip():
        raise ValueError("it is empty")
    return decoded


def _one_line(value: str | list[str]) -> str:
    text = " ".join((value if isinstance(value, str) else ", ".join(value)).split())
    # An emoji that is escaped as in JSON comes from YAML in two halves, which cannot be stored.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _first_paragraph(body: str) -> str:
    """Take the first paragraph, with the heading above it if there is one."""
    opening = re.match(r"(?:#.*\s*)*(?:.+\n?)*", body[: 10 * _GUESSED_DESCRIPTION_CHARS])
    assert opening
    text = re.sub(r"(?m)^#+ *(.*)", r"\1:", opening[0])
    shortened = shorten(text, _GUESSED_DESCRIPTION_CHARS, placeholder="").rstrip(":")
    return shortened or " ".join(text.split())[:_GUESSED_DESCRIPTION_CHARS]  # a script without spaces


def _narrowing(value: str | list[str], known_tools: Collection[str]) -> tuple[str, ...] | None:
    """Read `allowed-tools`. To other agents it is a pre-approval, so it narrows only with a name of ours."""
    if value == []:
        return ()
    ours: list[str] = []
    others: list[str] = []
    for name, arguments in _ENTRY.findall(_one_line(value)):
        name = name.removesuffix(f"{SEPARATOR}*")
        if name == "*":
            return None
        if name.startswith("mcp__") and name.count(SEPARATOR) > ("mcp" in known_tools):
            others.append(name.removeprefix("mcp__"))
        elif not arguments and (name in known_tools or SEPARATOR in name):
            ours.append(name)
        else:
            others += _EQUIVALENTS.get(name.lower(), ())
    names = (qualified(*name.split(SEPARATOR, 1)) if SEPARATOR in name else name for name in ours + others)
    return tuple(dict.fromkeys(names)) if ours else None


def _introduction(files: Workspace, main_file: str) -> str:
    text = f"[This skill's folder is {files.folder}, and the paths in its instructions start there."
    if names := [name for name in _contents(files) if name != main_file]:
        more = "\n... and more" if len(names) > _MAX_LISTED else ""
        listing = "\n".join(sorted(names[:_MAX_LISTED]))
        text += (
            f" Read its files, or list a folder, with {READ_SKILL_FILE}. To run one of its scripts, give the"
            f" script's full path. It holds:\n{listing}{more}\n"
        )
    return text.rstrip(" ") + "]"


def _contents(files: Workspace) -> list[str]:
    """List a skill's files, the shallowest first. A folder that was not opened ends in a slash."""
    names: list[str] = []
    pending = deque([files.folder])
    while pending and len(names) + len(pending) <= _MAX_LISTED:
        with suppress(OSError):  # reading it will say what is wrong
            for entry in files.entries(pending.popleft()):
                if entry.is_dir() and not entry.is_symlink() and entry.name not in _NOT_OPENED:
                    pending.append(entry)
                else:
                    names.append(files.name_of(entry) + "/" * entry.is_dir())
    unopened = [f"{files.name_of(folder)}/" for folder in pending]
    # A file's name need not be valid Unicode, and the journal's text must be.
    return [name.encode(errors="replace").decode() for name in unopened + names]
