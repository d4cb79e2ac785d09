"""Reading a skill from its SKILL.md."""

import re
from dataclasses import dataclass
from pathlib import Path

import yaml

from warmcron.errors import WarmcronError

# A skill is stored with every occurrence that may load it, and enters the context whole.
_MAX_BYTES = 200_000
_LAYOUT = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    body: str
    allowed_tools: tuple[str, ...] | None = None  # None leaves the schedule's tools as they are


def read_skill(folder: Path) -> Skill:
    file = folder / "SKILL.md"
    try:
        return _parse(_read(file), folder.name)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise WarmcronError(f"{file} is not a usable skill: {error}") from error


def _read(file: Path) -> str:
    if not file.is_file():
        raise ValueError("there is no such file")
    if file.stat().st_size > _MAX_BYTES:
        raise ValueError(f"it is over {_MAX_BYTES:,} bytes")
    return file.read_text(encoding="utf-8-sig")


def _parse(text: str, folder_name: str) -> Skill:
    layout = _LAYOUT.match(text)
    fields = yaml.safe_load(layout[1]) if layout else None
    if not layout or not isinstance(fields, dict):
        raise ValueError("it must start with a name and a description between two lines of ---")
    name, description = fields.get("name", folder_name), fields.get("description")
    for key, value in (("name", name), ("description", description)):
        if not isinstance(value, str) or not value.strip():
            raise ValueError(f"its front matter needs a {key}, as text")
    allowed = _tool_names(fields["allowed-tools"]) if "allowed-tools" in fields else None
    return Skill(str(name).strip(), str(description).strip(), layout[2].strip(), allowed)


def _tool_names(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        return tuple(value.replace(",", " ").split())
    if isinstance(value, list) and all(isinstance(name, str) for name in value):
        return tuple(value)
    raise ValueError("allowed-tools must be tool names, in a list or separated by spaces")
