"""The commands and pages that only read, with 1,000 stored occurrences and with 1,000,000."""

import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from benchmarks.scale.copies import Copy, multiply
from benchmarks.scale.project import WARMCRON, Project, distant, heading, row
from benchmarks.scale.provider import Provider
from warmcron.web import access

_SIZES = (1_000, 1_000_000)
_SCHEDULES = 10
_APART_SECONDS = 90  # so that each schedule has run every 15 minutes
_KEPT_SECONDS = 30 * 86_400 - 3600  # the default retention, less the time that this takes
_REPEATS = 3
_COMMANDS = (
    "--help",
    "status",
    "history",
    "history job3 --status failed",
    "logs",
    "logs job0",
    "logs --level error",
    "show job0",
    "costs",
)
_PAGES = ("/", "/history", "/history?schedule=job3&status=failed", "/occurrences/job0", "/spend", "/metrics")


def measure(folder: Path, provider: Provider, _seconds: float) -> None:
    projects = [_with_history(folder / str(size), provider, size) for size in _SIZES]
    with ExitStack() as stack:
        for project in projects:
            stack.enter_context(project.daemon()).settle()
        (sdk,) = _best(partial(_cpu_of, [sys.executable, "-c", "import anthropic"]), projects[:1])
        print(f"\n`import anthropic` takes {sdk * 1000:.0f} ms of CPU.")
        sizes = [f"{size:,}" for size in _SIZES]
        heading("Command", *sizes, "Growth", "Share of the import")
        for command in _COMMANDS:
            few, many = _best(partial(_cpu_of, [WARMCRON, *command.split()]), projects)
            row(f"`{command}`", *_compared(few, many), f"{few / sdk:.2f}")
        heading("Page", *sizes, "Growth")
        for page in _PAGES:
            row(f"`{page}`", *_compared(*_best(partial(_time_of, page), projects)))


def _with_history(folder: Path, provider: Provider, size: int) -> Project:
    project = Project(folder, provider, calls=4)
    for number in range(_SCHEDULES):
        project.schedule(number, distant(number))
    project.run(WARMCRON, "run", "job0")
    ages = ((back, back * _APART_SECONDS) for back in range(size - 1, 0, -1))
    multiply(
        project.journal, (Copy(f"job{back % _SCHEDULES}", age, age > _KEPT_SECONDS) for back, age in ages)
    )
    return project


def _best(seconds_of: Callable[[Project], float], projects: Sequence[Project]) -> list[float]:
    """They take turns, so that a busy moment does not fall on one alone."""
    rounds = [[seconds_of(each) for each in projects] for _ in range(_REPEATS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def _compared(few: float, many: float) -> tuple[str, str, str]:
    return f"{few * 1000:.0f} ms", f"{many * 1000:.0f} ms", f"{many / few:.1f}x"


def _cpu_of(command: list[str], project: Project) -> float:
    return project.run(*command).cpu_seconds


def _time_of(page: str, project: Project) -> float:
    opened = access.published(project.state_dir)
    assert opened
    request = Request(opened.address + page, headers={"Authorization": f"Bearer {opened.token}"})
    opener = build_opener(ProxyHandler({}))
    began = time.perf_counter()
    with opener.open(request) as response:
        response.read()
    return time.perf_counter() - began
