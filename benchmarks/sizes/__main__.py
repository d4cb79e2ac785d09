"""Times each feature at its usual size and at ten times that, on a real daemon against the simulator."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.scale.project import heading, row
from benchmarks.sizes.jobs import JOBS
from benchmarks.sizes.meter import Cost, Meter
from tests.support.command import command_in


def measure(job: str, scale: int) -> dict[str, Cost]:
    with TemporaryDirectory() as folder, command_in(Path(folder).resolve(), keep_bodies=False) as warmcron:
        JOBS[job](meter := Meter(warmcron), scale)
        meter.stop()
        return meter.costs


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sizes", description=__doc__)
    parser.add_argument("jobs", nargs="*", choices=JOBS, help="all of them by default")
    jobs = parser.parse_args().jobs or JOBS
    heading("Job", "Step", "CPU, s", "Memory, MB", "Stall, ms")
    for job in jobs:
        usual, large, title = measure(job, 1), measure(job, 10), JOBS[job].__doc__ or ""
        for step in usual:
            both = usual[step], large[step]
            row(
                title,
                step,
                " / ".join(f"{each.cpu_seconds:.2f}" for each in both),
                " / ".join(f"{each.megabytes}" for each in both),
                " / ".join(f"{each.stall_seconds * 1000:.0f}" for each in both),
            )
            title = ""


if __name__ == "__main__":
    main()
