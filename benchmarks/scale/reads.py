"""The commands and pages that only read, with 1,000 stored occurrences and with 1,000,000."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from benchmarks.scale.copies import Copy, fail_deliveries, multiply
from benchmarks.scale.project import WARMCRON, Daemon, Project, distant, heading, row
from benchmarks.scale.provider import Provider
from warmcron.web import access

_SIZES = (1_000, 1_000_000)
_NAMES = (*(f"job{number}" for number in range(8)), "fleet.a", "fleet.b")
_UNDELIVERED = 20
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
_PAGES = (
    "/",
    "/api/status",
    "/history",
    "/history?schedule=job3&status=failed",
    "/history?schedule=fleet",
    "/history?before={earlier:%Y-%m-%dT%H:%MZ}",
    "/history?until={earlier:%Y-%m-%d}",
    "/occurrences/job0",
    "/occurrences/job0?call=2",
    "/occurrences/job0/conversation",
    "/spend",
    "/spend?days=90",
    "/metrics",
)


def measure(folder: Path, provider: Provider, _seconds: float) -> None:
    projects = [_with_history(folder / str(size), provider, size) for size in _SIZES]
    with ExitStack() as stack:
        daemons = {project: stack.enter_context(project.daemon()) for project in projects}
        for daemon in daemons.values():
            daemon.settle()
        sizes = [f"{size:,}" for size in _SIZES]
        heading("Command", *sizes, "Growth")
        for command in _COMMANDS:
            row(f"`{command}`", *_compared(*_best(partial(_cpu_of, [WARMCRON, *command.split()]), projects)))
        heading("Page", *sizes, "Growth")
        for page in (each.format(earlier=datetime.now(UTC) - timedelta(hours=12)) for each in _PAGES):
            row(f"`{page}`", *_compared(*_best(partial(_cpu_to_serve, page, daemons), projects)))


def _with_history(folder: Path, provider: Provider, size: int) -> Project:
    project = Project(folder, provider, calls=4)
    for number in range(len(_NAMES) - 2):
        project.schedule(number, f'{distant(number)}\ndeliver = ["file://reports"]')
    members = 'for_each = [{ name = "a" }, { name = "b" }]'
    project.schedule(9, f"{distant(9)}\n{members}").rename(folder / "schedules" / "fleet.toml")
    project.run(WARMCRON, "run", "job0")
    ages = ((back, back * _APART_SECONDS) for back in range(size - 1, 0, -1))
    multiply(
        project.journal, (Copy(_NAMES[back % len(_NAMES)], age, age > _KEPT_SECONDS) for back, age in ages)
    )
    fail_deliveries(project.journal, _UNDELIVERED)
    return project


def _best(seconds_of: Callable[[Project], float], projects: Sequence[Project]) -> list[float]:
    """They take turns, so that a busy moment does not fall on one alone."""
    rounds = [[seconds_of(each) for each in projects] for _ in range(_REPEATS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def _compared(few: float, many: float) -> tuple[str, str, str]:
    return f"{few * 1000:.0f} ms", f"{many * 1000:.0f} ms", f"{many / few:.1f}x"


def _cpu_of(command: list[str], project: Project) -> float:
    return project.run(*command).cpu_seconds


def _cpu_to_serve(page: str, daemons: Mapping[Project, Daemon], project: Project) -> float:
    opened = access.published(project.state_dir)
    assert opened
    request = Request(opened.address + page, headers={"Authorization": f"Bearer {opened.token}"})
    opener = build_opener(ProxyHandler({}))
    began = daemons[project].cpu_seconds
    with opener.open(request) as response:
        response.read()
    return daemons[project].cpu_seconds - began
