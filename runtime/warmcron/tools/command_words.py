"""Finds the files and scripts that a command names, without running it."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from warmcron.config.parameters import WORKSPACE

SCRIPT_SUFFIXES = frozenset({".awk", ".bash", ".js", ".mjs", ".php", ".pl", ".py", ".rb", ".sh", ".ts"})
# With a fixed name at its end, so not a URL, an option, a line of shell or a name that the model chooses.
_RELATIVE_PATH = re.compile(r"(?:[^\s/:=][^\s:=]*/)?[\w.-]+")


def command_words(argv: Sequence[str]) -> Iterator[str]:
    """Each part of a command's arguments that could be a path: a whole one, a value after =, or a word."""
    for argument in argv[1:]:
        yield from (argument, argument.partition("=")[2], *(word.strip("\"';") for word in argument.split()))


def names_workspace(argv: Sequence[str]) -> bool:
    return any(f"{{{WORKSPACE}}}" in each or "WARMCRON_WORKSPACE" in each for each in argv)


def scripts_named(argv: Sequence[str], start: Path) -> Iterator[Path]:
    """The scripts among the arguments of a command that starts in this folder."""
    paths = (start / word for word in command_words(argv))
    return (Path(os.path.normpath(path)) for path in paths if path.suffix in SCRIPT_SUFFIXES)


def workspace_scripts(argv: Sequence[str], root: Path) -> Iterator[str]:
    """The scripts that a command must mean to find in the workspace, since the config's folder lacks them."""
    for word in command_words(argv) if names_workspace(argv) else ():
        is_script = Path(word).suffix in SCRIPT_SUFFIXES and _RELATIVE_PATH.fullmatch(word)
        if is_script and not os.path.isfile(root / word):  # noqa: PTH113 - never raises
            yield Path(word).name
