"""Counts, weighs and signals the processes below this one. As their subreaper, it loses sight of none."""

import os
import re
from contextlib import suppress
from pathlib import Path

_GONE = (FileNotFoundError, ProcessLookupError)


def pids() -> list[int]:
    found = _children(os.getpid())
    for pid in found:  # which grows meanwhile
        found.extend(_children(pid))
    return found


def groups() -> set[int]:
    """Their process groups. The first of them starts a session, so these groups hold nobody else."""
    found = set()
    for pid in pids():
        with suppress(*_GONE):
            found.add(os.getpgid(pid))
    return found


def includes(pid: int) -> bool:
    """Whether a process or a thread is among them. Raises ProcessLookupError if there is no such one."""
    os.getpgid(pid)
    while pid > 1:
        pid = _figures(pid, "status", "PPid")
        if pid == os.getpid():
            return True
    return False


def signal_all(number: int) -> None:
    """Signal them by group, which a process cannot escape by forking."""
    for group in groups():
        with suppress(*_GONE):
            os.killpg(group, number)


def use_more_than(found: list[int], megabytes: int) -> bool:
    """Whether these processes hold more memory than this, apart from the files that they have mapped."""
    limit_kib = megabytes * 1_000_000 // 1024
    sizes = {pid: _figures(pid, "status", "RssAnon|RssShmem|VmSwap") for pid in found}
    if sum(sizes.values()) <= limit_kib:
        return False
    # That counted a page once for each process that shares it. This does not, but is much slower to read.
    shares = (_figures(pid, "smaps_rollup", "Pss_Anon|Pss_Shmem|SwapPss") or sizes[pid] for pid in found)
    return sum(shares) > limit_kib


def _children(pid: int) -> list[int]:
    found: list[int] = []
    with suppress(*_GONE):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(*_GONE):
                found += map(int, (thread / "children").read_bytes().split())
    return found


def _figures(pid: int, file: str, names: str) -> int:
    """The sum of some lines of a process's file in /proc, or 0 if that cannot be read."""
    try:
        text = Path(f"/proc/{pid}/{file}").read_text(errors="replace")
    except OSError:
        return 0
    return sum(map(int, re.findall(rf"(?m)^(?:{names}):\s*(\d+)", text)))
