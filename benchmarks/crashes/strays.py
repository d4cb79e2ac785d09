"""Finds the processes that have outlived their daemons, by the folder that they work in."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import anyio

_GRACE_SECONDS = 10  # a sandbox takes half a second, on a machine with a core free


async def end_strays(root: Path) -> list[str]:
    """Wait for all processes under `root` to end. Kill those that do not, and return their command lines."""
    with anyio.move_on_after(_GRACE_SECONDS):
        while _working_in(root):  # noqa: ASYNC110 (they are not this process's children)
            await anyio.sleep(0.1)
    strays = _working_in(root)
    for pid in strays:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return list(strays.values())


def _working_in(root: Path) -> dict[int, str]:
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended, or is another user's
            if (process / "cwd").readlink().is_relative_to(root.resolve()):
                found[int(process.name)] = (process / "cmdline").read_text().replace("\0", " ")
    return found
