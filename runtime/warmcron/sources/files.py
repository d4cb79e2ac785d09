"""Finds and opens a file source, which can be any file but those that hold secrets or warmcron's state."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from warmcron.config.sources import Source
from warmcron.errors import WarmcronError
from warmcron.sources.logs import Opener, is_named_as_log
from warmcron.sources.seen import Seen
from warmcron.tools.files.text_file import open_file
from warmcron.tools.gate import MAX_BYTES
from warmcron.tools.toolset import Toolset
from warmcron.tools.workspace import Workspace, real_path

_BLOCK = 1_000_000
_OF_A_PROCESS = re.compile(r"/proc/\d+/(?!net/)")  # the daemon's environment is among these


def permitted(path: Path, off_limits: tuple[Path, ...]) -> Path:
    """The file that an absolute path leads to. Raises WarmcronError if no source may read it."""
    real = Workspace(Path(path.anchor), off_limits).readable(str(path))
    if _OF_A_PROCESS.match(str(real)):
        raise WarmcronError(f"{path} is off limits: it may hold secrets.")
    return real


@contextmanager
def opened(toolset: Toolset, path: Path) -> Iterator[IO[bytes]]:
    real = permitted(path, toolset.off_limits)
    for folder in toolset.written_in_sandbox:
        if path.is_relative_to(folder) and not real.is_relative_to(real_path(folder)):
            raise WarmcronError(f"{path} leads out of {folder}, by a link that a model could have made.")
    with open_file(real, str(path)) as file:
        yield file


def is_log(source: Source, path: Path, earlier: Seen) -> bool:
    """Whether to read on in a file, and not compare it. Its size counts only before its first reading."""
    if source.log is not None:
        return source.log
    is_huge = not earlier.digest and path.is_file() and path.stat().st_size > MAX_BYTES
    return bool(earlier.bookmarks) or is_named_as_log(path) or is_huge


def copy(path: Path, opener: Opener, target: IO[bytes]) -> None:
    """Copy a file, since it could change between the two passes of a comparison. It blocks."""
    with opener(path) as file:
        while block := file.read(_BLOCK):
            target.write(block)
            if target.tell() > MAX_BYTES:
                raise WarmcronError(f"It is over {MAX_BYTES:,} bytes. If it only grows, set log = true.")
