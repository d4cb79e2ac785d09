"""What the model is told of its sandbox."""

import re
from pathlib import Path

from warmcron.tools.marks import note
from warmcron.tools.sandbox.boundary import MAX_PROCESSES, Boundary, Report

# How programs word the errors that the boundary causes.
_REFUSED = re.compile(
    r"(?i)permission denied|not permitted|access denied|EACCES|EPERM|cross-device|resolve host"
    r"|name resolution|EAI_AGAIN|mount -t proc|out of pty devices|system error 13"
)
# Their errors name no path, so neither the model nor the operator could tell what to allow.
_COMMON_NEEDS = {
    Path("/dev/shm"): 'multiprocessing and browsers need write = ["/dev/shm"]',
    Path("/proc"): 'ps and some of Node need read = ["/proc"]',
}


def allowed(boundary: Boundary) -> str:
    """What a boundary allows, with the workspace among its writable folders."""
    write = ", ".join([*map(str, boundary.write), "$TMPDIR (not /tmp)"])
    read = ", ".join(["installed programs", *map(str, boundary.read)])
    network = (
        f"Its only network is HTTP and HTTPS, through $https_proxy, to {', '.join(boundary.hosts)}."
        if boundary.hosts
        else "It has no network."
    )
    return (
        f"The sandbox can write {write}, and also read {read}. {network} It may use "
        f"{boundary.memory_mb:,} MB of memory and {MAX_PROCESSES} processes."
    )


def about_refusals(boundary: Boundary, report: Report, printed: str) -> str:
    """A note to end a result with, if the sandbox got in the command's way or may have."""
    causes = [f"It was stopped for using over {report.exceeded}."] * bool(report.exceeded)
    causes += [f"The sandbox refused: {'; '.join(report.refused)}."] * bool(report.refused)
    if not causes and not _REFUSED.search(printed):
        return ""
    listed = (*boundary.read, *boundary.write)
    needs = "".join(f"; {need}" for path, need in _COMMON_NEEDS.items() if not causes and path not in listed)
    remedy = f"Only the operator can allow more, with the sandbox's hosts, read, write or memory_mb{needs}."
    return "\n" + note(" ".join([*causes, allowed(boundary), remedy]))
