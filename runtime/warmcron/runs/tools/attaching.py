"""Copies the files that `finish` names out of the workspace, which the model may have filled with traps."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from mimetypes import MimeTypes
from pathlib import Path
from typing import IO

from warmcron.errors import WarmcronError
from warmcron.runs.tools import secret_scan
from warmcron.store.records import ResultFile
from warmcron.store.result_files import CHUNK_BYTES, MAX_BYTES
from warmcron.store.transaction import Mask
from warmcron.tools.workspace import Workspace

_NAME_BYTES = 100  # of a name's stem, well within every file system's limit
_SUFFIX_CHARS = 16
_NOT_IN_A_NAME = re.compile(r'^[.\s-]|[.\s]$|[\\/:*?"<>|]')
_UNKNOWN_TYPE = "application/octet-stream"


@dataclass
class Copies:
    """Private copies of the files that may be attached, and why the others may not."""

    files: dict[ResultFile, IO[bytes]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def copy_files(
    workspace: Workspace, paths: Sequence[str], new_copy: Callable[[], IO[bytes]], mask: Mask
) -> Copies:
    """Copy and check files. What is stored is then what was checked, whatever changes meanwhile."""
    copies, copied = Copies(), set[Path]()
    for path in dict.fromkeys(paths):
        try:
            if (place := workspace.folder / path) in copied:
                continue  # it was named twice, as a.csv and ./a.csv
            with _open(workspace, path) as source:
                room = MAX_BYTES - sum(each.size for each in copies.files)
                size, digest = _copy(source, copy := new_copy(), room, path)
            if objection := secret_scan.objection(copy, mask):
                raise WarmcronError(f"{path} {objection}")
        except (WarmcronError, OSError, ValueError) as error:
            copies.problems.append(_worded(error, path))
        else:
            name = _name(mask(path), {each.name.casefold() for each in copies.files})
            copies.files[ResultFile(name, _media_type(name), size, digest)] = copy
            copied.add(place)
    return copies


def _open(workspace: Workspace, path: str) -> IO[bytes]:
    """Open a regular file. No link is followed after the check, since one can be swapped in at any moment."""
    *folders, name = workspace.readable(path).relative_to(workspace.folder).parts or (".",)
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY  # opening a FIFO would block
    with ExitStack() as opened:
        folder = None
        for step in (str(workspace.folder), *folders):
            folder = os.open(step, flags | os.O_DIRECTORY, dir_fd=folder)
            opened.callback(os.close, folder)
        file = os.open(name, flags, dir_fd=folder)
        opened.callback(os.close, file)
        facts = os.fstat(file)
        if stat.S_ISDIR(facts.st_mode):
            raise WarmcronError(f"{path} is a folder. Name each file, or an archive of them.")
        if not stat.S_ISREG(facts.st_mode):
            raise WarmcronError(f"{path} is not a regular file.")
        if facts.st_nlink > 1:
            raise WarmcronError(f"{path} has a hard link, which may lie outside the workspace. Name a copy.")
        return os.fdopen(os.dup(file), "rb")


def _copy(source: IO[bytes], copy: IO[bytes], room: int, path: str) -> tuple[int, str]:
    """Copy a file of at most `room` bytes, and return its size and its SHA-256."""
    digest = hashlib.sha256()
    while chunk := source.read(CHUNK_BYTES):
        if max(os.fstat(source.fileno()).st_size, source.tell()) > room:  # it may be growing
            raise WarmcronError(f"{path} is too large: the files together may have {MAX_BYTES:,} bytes.")
        copy.write(chunk)
        digest.update(chunk)
    copy.flush()
    return copy.tell(), digest.hexdigest()


def _worded(error: Exception, path: str) -> str:
    match error:
        case FileNotFoundError():
            return f"{path} is not in the workspace."
        case OSError():
            return f"{path} cannot be read: {error.strerror}."
        case ValueError():
            return f"{path!r} is not a path."
    return str(error)


def _name(path: str, taken: set[str]) -> str:
    """A file's name without its folders, made safe for any file system and header, and unlike those taken."""
    printable = "".join(each if each.isprintable() else "_" for each in Path(path).name)
    name = Path(_NOT_IN_A_NAME.sub("_", printable))
    stem = name.stem.encode()[:_NAME_BYTES].decode(errors="ignore")
    names = (f"{stem}{f'-{number}' * (number > 1)}{name.suffix[:_SUFFIX_CHARS]}" for number in count(1))
    return next(each for each in names if each.casefold() not in taken)


def _media_type(name: str) -> str:
    kind, compression = MimeTypes().guess_file_type(name)  # Python's own table, the same on every machine
    # A mail cannot hold a message/* part in Base64.
    return _UNKNOWN_TYPE if not kind or compression or kind.startswith("message/") else kind
