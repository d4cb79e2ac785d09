"""Copies the files that `finish` names out of the workspace, which the model may have filled with traps."""

import hashlib
import os
import re
import stat
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count
from mimetypes import MimeTypes
from pathlib import Path
from typing import BinaryIO

from warmcron.errors import WarmcronError
from warmcron.store.records import ResultFile
from warmcron.store.result_files import CHUNK_BYTES, MAX_BYTES
from warmcron.store.transaction import Mask
from warmcron.tools.workspace import Workspace

_OVERLAP = 2**16  # between two scans for secrets; longer than a private key in any spelling
_NAME_BYTES = 100  # of a name's stem, well within every file system's limit
_SUFFIX_CHARS = 16
_NOT_IN_A_NAME = re.compile(r'^[.\s-]|[.\s]$|[\\/:*?"<>|]')
_UNKNOWN_TYPE = "application/octet-stream"


@dataclass
class Copies:
    """The files that were copied, each with its offset in the spool, and why the others were not."""

    offsets: dict[ResultFile, int] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)


def copy_files(workspace: Workspace, paths: Sequence[str], spool: BinaryIO, mask: Mask) -> Copies:
    """Copy files into `spool`, so that what is stored is what was checked, whatever changes meanwhile."""
    copies = Copies()
    for path in dict.fromkeys(paths):
        start = spool.tell()
        try:
            with _open(workspace, path) as source:
                digest = _copy(source, spool, path, mask)
        except (WarmcronError, OSError, ValueError) as error:
            copies.problems.append(_worded(error, path))
            spool.seek(start)
        else:
            name = _name(mask(path), {each.name.casefold() for each in copies.offsets})
            copies.offsets[ResultFile(name, _media_type(name), spool.tell() - start, digest)] = start
    return copies


def _open(workspace: Workspace, path: str) -> BinaryIO:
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


def _copy(source: BinaryIO, spool: BinaryIO, path: str, mask: Mask) -> str:
    """Copy a file that is within the limit and holds no secret, and return its SHA-256."""
    digest, tail = hashlib.sha256(), b""
    while chunk := source.read(CHUNK_BYTES):
        # Its size is asked each time, since it may be growing.
        if spool.tell() + max(os.fstat(source.fileno()).st_size - source.tell(), 0) + len(chunk) > MAX_BYTES:
            raise WarmcronError(f"{path} is too large: the files together may have {MAX_BYTES:,} bytes.")
        if _holds_secret(tail + chunk, mask):
            raise WarmcronError(f"{path} holds a secret. Write it again without one.")
        spool.write(chunk)
        spool.flush()
        digest.update(chunk)
        tail = chunk[-_OVERLAP:]
    return digest.hexdigest()


def _holds_secret(content: bytes, mask: Mask) -> bool:
    text = content.replace(b"\0", b"").decode(errors="surrogateescape")  # without NULs, UTF-16 is found too
    return mask(text) != text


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
