"""python -m benchmarks.soak [--days N] [--schedules N] [--daily-share SHARE] [--retention DURATION]"""

import argparse
from collections import Counter
from dataclasses import astuple, fields
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.soak.endurance import Sample, soak
from benchmarks.soak.workload import write_schedules
from warmcron.errors import UsageError

_COUNTED = ("child.spawned", "approval.expired", "config.reloaded", "journal.pruned", "run.interrupted")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description="What grows, day by day.")
    parser.add_argument("--days", type=int, default=30, metavar="N")
    parser.add_argument("--schedules", type=int, default=200, metavar="N")
    parser.add_argument(
        "--daily-share", type=float, default=0.25, metavar="SHARE", help="the rest are weekly"
    )
    parser.add_argument("--retention", default="7d", metavar="DURATION")
    options = parser.parse_args()

    print("Virtual time. The simulator shares the process, so memory and open files include its own.\n")
    print(*(f"{each.name:>10}" for each in fields(Sample)))
    with TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        write_schedules(root, options.schedules, options.daily_share)
        try:
            soaked = soak(root, options.days, options.retention, _show)
        except UsageError as error:
            parser.error(str(error))
    print(f"\nEndings: {_listed(soaked.endings)}\nFaults: {_listed(soaked.faults)}")
    print(f"Events: {_listed(Counter({name: soaked.events[name] for name in _COUNTED}))}")
    print(f"Simulated bill: ${soaked.bill:.2f}. Ledger, estimates included: ${soaked.ledger:.2f}.")


def _show(sample: Sample) -> None:
    print(*(f"{round(figure, 1):>10,}" for figure in astuple(sample)), flush=True)


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common())


if __name__ == "__main__":
    main()
