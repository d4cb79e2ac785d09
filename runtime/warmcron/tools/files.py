"""The file tools. Each blocks, so the toolbox calls it in a thread or a worker."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from warmcron.atomic import replace_file
from warmcron.errors import WarmcronError
from warmcron.tools.output import GATHER_BYTES
from warmcron.tools.workspace import Workspace

# These keep a listing or a search of a large tree from flooding the context.
_MAX_ENTRIES = 2000
_MAX_MATCHES = 500
_MAX_SHOWN_LINE = 2000
# Protects memory: an edit holds the whole file, and a search a whole line.
_MAX_HELD_BYTES = 10_000_000


def read_file(workspace: Workspace, path: str) -> str:
    with _open(workspace.readable(path), path) as file:
        return file.read(GATHER_BYTES).decode(errors="replace")


def list_files(workspace: Workspace, path: str = ".", glob: str = "") -> str:
    folder = workspace.readable(path)
    if not folder.is_dir():
        raise WarmcronError(f"{path} is not a folder.")
    found = _matching(workspace, folder, glob) if glob else workspace.entries(folder)
    names = (workspace.name_of(entry) + ("/" if entry.is_dir() else "") for entry in found)
    return _first(names, _MAX_ENTRIES) or "No files."


def search_files(workspace: Workspace, pattern: str, path: str = ".", glob: str = "*") -> str:
    start = workspace.readable(path)
    if not start.exists():
        raise WarmcronError(f"{path} does not exist.")
    expression = re.compile(pattern)
    matches = (
        f"{workspace.name_of(file)}:{number}: {line if len(line) <= _MAX_SHOWN_LINE else '[a long line]'}"
        for file in _matching(workspace, start, glob)
        for number, line in _lines(file)
        if expression.search(line)
    )
    return _first(matches, _MAX_MATCHES) or "No matches."


def write_file(workspace: Workspace, path: str, content: str) -> str:
    target = workspace.writable(path)
    if target.exists():
        _require_file(target, path)
    data = content.encode()
    target.parent.mkdir(parents=True, exist_ok=True)
    _replace(target, data)
    return f"Wrote {len(data)} bytes to {path}."


def edit_file(workspace: Workspace, path: str, old_text: str, new_text: str) -> str:
    target = workspace.writable(path)
    # Bytes, so that line ends and anything that is not UTF-8 stay as they are.
    with _open(target, path) as file:
        data = file.read(_MAX_HELD_BYTES + 1)
    if len(data) > _MAX_HELD_BYTES:
        raise WarmcronError(f"{path} is over {_MAX_HELD_BYTES:,} bytes, which is too large to edit.")
    old = old_text.encode()
    if old not in data:
        raise WarmcronError(f"old_text is not in {path}. Read the file and copy the text exactly.")
    if data.find(old) != data.rfind(old):
        raise WarmcronError(f"old_text is in {path} more than once. Include more of the text around it.")
    _replace(target, data.replace(old, new_text.encode()))
    return f"Edited {path}."


def _require_file(real: Path, path: str) -> None:
    if not real.is_file():
        raise WarmcronError(f"{path} is not a regular file." if real.exists() else f"{path} does not exist.")


def _open(real: Path, path: str) -> BinaryIO:
    _require_file(real, path)
    # The flags cover a file that has been swapped for a link or a FIFO since it was checked.
    return os.fdopen(os.open(real, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def _replace(target: Path, data: bytes) -> None:
    # A rename would get around the file's own permissions.
    if target.exists() and not os.access(target, os.W_OK):
        raise WarmcronError(f"{target.name} is read-only.")
    replace_file(target, data)


def _matching(workspace: Workspace, start: Path, glob: str) -> Iterator[Path]:
    glob = glob.replace("**/", "*")
    for file in workspace.walk(start):
        if fnmatchcase(file.name, glob) or fnmatchcase(workspace.name_of(file), glob):
            yield file


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with _open(path, path.name) as file:
        for number, line in enumerate(iter(partial(file.readline, _MAX_HELD_BYTES), b""), 1):
            if b"\0" in line:  # a binary file
                return
            yield number, line.decode(errors="replace").rstrip("\r\n")


def _first(lines: Iterator[str], limit: int) -> str:
    shown = list(islice(lines, limit))
    if next(lines, None) is not None:
        shown.append(f"[Only the first {limit} are shown. Narrow the request to see the rest.]")
    return "\n".join(shown)
