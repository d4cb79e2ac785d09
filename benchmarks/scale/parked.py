"""A daemon with 10,000 runs that wait for approval, beside the same daemon with one."""

from datetime import UTC, datetime
from pathlib import Path

from benchmarks.scale.copies import Copy, multiply
from benchmarks.scale.project import WARMCRON, Project, distant, heading, row
from benchmarks.scale.provider import Provider

_RUNS = 10_000


def measure(folder: Path, provider: Provider, seconds: float) -> None:
    project = Project(folder, provider, calls=2, approval=True)
    project.schedule(0, f"at = {datetime.now(UTC):%FT%TZ}")
    with project.daemon() as daemon:
        daemon.wait_for("run.parked")
    for number in range(1, _RUNS):
        project.schedule(number, distant(number))

    def watch() -> None:
        with project.daemon() as daemon:
            daemon.settle()
            share = daemon.cpu_share(seconds)
            runs = len(project.run(WARMCRON, "approvals", "--json").output.splitlines())
            row(f"{runs:,}", str(daemon.count_tasks()), f"{daemon.megabytes:.0f} MB", f"{share:.2%}")

    heading("Parked runs", "Tasks", "Memory", "Idle CPU")
    watch()
    multiply(project.journal, (Copy(f"job{number}", 0) for number in range(1, _RUNS)))
    watch()
