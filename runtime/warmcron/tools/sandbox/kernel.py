"""What this machine can enforce."""

import os
import sys
from functools import cache
from pathlib import Path
lazy import ctypes.util

lazy import landlockpy

# The first to cover TCP, which Linux 6.7 brought.
OLDEST_ABI = 4
SIGNAL_SCOPE_ABI = 6  # from here on, Landlock itself keeps signals inside


def abi() -> int:
    """The version of Landlock that the kernel has and the binding knows, or 0 for none."""
    try:
        return min(landlockpy.abi_version(), landlockpy.flags.LATEST_ABI)
    except OSError:  # a container's own filter can refuse the question
        return 0


def obstacle() -> str | None:
    """Why no sandbox can be had here, as far as that shows without starting one."""
    if sys.platform != "linux":
        return "it needs Linux"
    if not (version := abi()):
        return "Landlock is off. It needs Linux 6.7 or later, with landlock in the kernel's lsm= list"
    if version < OLDEST_ABI:
        return f"the kernel has Landlock ABI {version}. It needs ABI {OLDEST_ABI}, from Linux 6.7 or later"
    if not Path(f"/proc/self/task/{os.getpid()}/children").exists():
        return "the kernel lacks CONFIG_PROC_CHILDREN, or /proc is not mounted"
    return None if _has_libseccomp() else "libseccomp is not installed. On Debian, install libseccomp2"


def enforced() -> str:
    """What keeps a sandbox here."""
    landlock, seccomp = ["files", "TCP"], ["UDP", "Unix sockets", "file modes"]
    (landlock if abi() >= SIGNAL_SCOPE_ABI else seccomp).append("signals")
    return (
        f"This machine enforces all of it, with Landlock ABI {abi()} ({', '.join(landlock)}), "
        f"seccomp ({', '.join(seccomp)}) and a supervisor (hosts, memory, processes)."
    )


@cache
def _has_libseccomp() -> bool:
    return ctypes.util.find_library("seccomp") is not None
