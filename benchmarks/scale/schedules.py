"""A daemon with 10,000 schedule files: at rest, after an edit, and as its schedules fall due."""

import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median, quantiles

from benchmarks.scale.project import WARMCRON, Daemon, Project, distant, heading, row
from benchmarks.scale.provider import Provider

_SCHEDULES = 10_000
_WORKERS = 16  # the default
_WARM_UP_SECONDS = 10
_TARGET_SECONDS = 0.25


def at_rest(folder: Path, provider: Provider, seconds: float) -> None:
    project = Project(folder, provider, calls=1)
    for number in range(_SCHEDULES):
        project.schedule(number, distant(number))
    heading(f"{_SCHEDULES:,} schedules", "Figure")
    with project.daemon() as daemon:
        daemon.settle()
        row("CPU from launch to rest", f"{daemon.cpu_seconds:.1f} s")
        row("Memory", f"{daemon.megabytes:.0f} MB")
        row("Idle CPU", f"{daemon.cpu_share(seconds):.2%}")
        _edit("in place", daemon, lambda: project.schedule(0, distant(1)))
        draft = project.schedule(1, distant(2), suffix="draft")
        _edit("by renaming", daemon, lambda: draft.replace(draft.with_suffix(".toml")))
    for command in ("status", "history"):
        row(f"CPU of `{command}`", f"{project.run(WARMCRON, command).cpu_seconds:.1f} s")


def _edit(how: str, daemon: Daemon, save: Callable[[], object]) -> None:
    began, before = time.monotonic(), daemon.cpu_seconds
    save()
    daemon.wait_for("config.reloaded")
    waited = time.monotonic() - began
    daemon.settle()
    row(
        f"A file saved {how} is live after",
        f"{waited:.1f} s, with {daemon.cpu_seconds - before:.1f} s of CPU",
    )


def lateness(folder: Path, provider: Provider, seconds: float) -> None:
    heading(
        "Due",
        "Occurrences",
        "With a free worker",
        "Median",
        "99th percentile",
        "Within 250 ms",
        "CPU for each",
    )
    # No two periods are the same, so about three fall due in a second, and now and then dozens.
    _fire("Scattered", Project(folder / "a", provider, calls=1), provider, seconds, lambda at: 600 + at)
    together = Project(folder / "b", provider, calls=1)
    _fire(f"{_WORKERS} at once", together, provider, seconds, lambda at: 5 if at < _WORKERS else None)


def _fire(
    name: str, project: Project, provider: Provider, seconds: float, period: Callable[[int], int | None]
) -> None:
    periods = {f"job{number}": period(number) for number in range(_SCHEDULES)}
    for number, every in enumerate(periods.values()):
        project.schedule(number, f'every = "{every}s"' if every else distant(number))
    with project.daemon() as daemon:
        daemon.wait_for("occurrence.finished")
        time.sleep(_WARM_UP_SECONDS)
        provider.arrivals.clear()
        cpu = daemon.cpu_share(seconds) * seconds
        arrivals = list(provider.arrivals)
    by_due_time = defaultdict(list)
    for sender, at in arrivals:
        if every := periods[sender]:
            by_due_time[at // every * every].append(at % every)  # an `every` counts from the epoch
    late = [each for together in by_due_time.values() for each in together[:_WORKERS]]
    row(
        name,
        str(len(arrivals)),
        str(len(late)),
        f"{median(late) * 1000:.0f} ms",
        f"{quantiles(late, n=100, method='inclusive')[-1] * 1000:.0f} ms",
        f"{sum(each <= _TARGET_SECONDS for each in late) / len(late):.1%}",
        f"{cpu / len(arrivals) * 1000:.0f} ms",
    )
