"""Holds a process to its boundary's files, with Landlock."""

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from landlockpy import AccessFS, Ruleset, fs_for_abi, net_for_abi, scope_for_abi
from landlockpy.flags import AccessNet

from warmcron.tools.sandbox.boundary import Boundary

_READ = AccessFS.READ_FILE | AccessFS.READ_DIR | AccessFS.EXECUTE
_WRITE = ~(AccessFS.MAKE_BLOCK | AccessFS.MAKE_CHAR | AccessFS.IOCTL_DEV | AccessFS.RESOLVE_UNIX)
# The kernel refuses any other right for what is not a folder.
_OF_FILES = AccessFS.READ_FILE | AccessFS.EXECUTE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
# What runtimes size themselves by. The rest of /proc would show the command lines of other processes.
_MACHINE_FACTS = (
    *(f"/proc/{name}" for name in ("self", "cpuinfo", "meminfo", "stat", "loadavg", "uptime", "version")),
    *("/proc/filesystems", "/proc/cgroups", "/proc/sys/vm", "/proc/sys/kernel/osrelease"),
    *("/sys/devices/system/cpu", "/sys/fs/cgroup", "/sys/kernel/mm"),
)


def restrict(boundary: Boundary, private: Collection[Path], abi: int) -> None:
    """Confine this process and all that it starts. It can connect nowhere, except through its broker."""
    with Ruleset(
        handled_fs=fs_for_abi(abi),
        handled_net=net_for_abi(abi) & ~AccessNet.BIND_TCP,
        scoped=scope_for_abi(abi),
        best_effort=False,
    ) as ruleset:
        hidden = [str(path) for path in (*boundary.hidden, *private)]
        programs = (part for path in boundary.programs for part in _around(str(path), hidden))
        for path in (*programs, *map(str, boundary.read), *_MACHINE_FACTS):
            _allow(ruleset, path, _READ)
        for path in (*map(str, boundary.write), *_DEVICES):
            _allow(ruleset, path, _WRITE)
        ruleset.restrict()


def private_in(folder: str) -> Iterator[Path]:
    """What this user can read in a folder although not everyone can, as root can read /etc/shadow."""
    for entry in _entries(folder):
        with suppress(OSError):  # it has just been removed
            if not entry.stat().st_mode & stat.S_IROTH:
                if os.access(entry, os.X_OK if entry.is_dir() else os.R_OK):
                    yield Path(entry)
            elif entry.is_dir():
                yield from private_in(entry.path)


def _around(path: str, hidden: list[str]) -> Iterator[str]:
    """The largest parts of a path that hold nothing hidden. Landlock can only allow, and never deny."""
    if path in hidden:
        return
    if inside := [each for each in hidden if each.startswith(f"{path}/")]:
        for entry in _entries(path):
            yield from _around(entry.path, inside)
    else:
        yield path


def _entries(folder: str) -> list[os.DirEntry[str]]:
    """A folder's entries without its symlinks, each of which is judged by where it leads."""
    try:
        return [entry for entry in os.scandir(folder) if not entry.is_symlink()]
    except OSError:
        return []


def _allow(ruleset: Ruleset, path: str, rights: AccessFS) -> None:
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):  # nothing is there for this user
        ruleset.allow_path(path, rights if os.path.isdir(path) else rights & _OF_FILES)  # noqa: PTH112
