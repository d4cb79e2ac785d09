"""python -m benchmarks.cost [--workloads DIR]"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from decimal import Decimal
from pathlib import Path

from benchmarks.cost import batches
from benchmarks.cost.chart import chart
from benchmarks.cost.examples import own_workloads
from benchmarks.cost.measure import measure
from benchmarks.cost.report import tables
from benchmarks.cost.setting import READ_PRICES, Refresh, Setting
from benchmarks.cost.workloads import Workload, read_folder
from warmcron.errors import UsageError, WarmcronError

_CHARTED = Setting(Decimal("0.05"), Refresh.HIT_ONLY)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.cost", description="Simulated bills, by policy."
    )
    add = parser.add_argument
    add(
        "--workloads",
        type=Path,
        metavar="DIR",
        help="a folder with schedules.json, traces.jsonl or fleets.json",
    )
    add("--only", nargs="+", metavar="NAME", help="run only these workloads")
    add("--price", nargs="+", choices=list(map(str, READ_PRICES)), help="read prices, as shares of input")
    add("--refresh", nargs="+", choices=list(map(str, Refresh)), help="which entries a read keeps alive")
    add("--batches", action="store_true", help="also run each fleet with ready_within, on each kind of batch")
    add("--chart", type=Path, metavar="FILE", help="write an SVG chart")
    options = parser.parse_args()
    settings = [
        Setting(Decimal(price), Refresh(refresh))
        for price in dict.fromkeys(options.price or READ_PRICES)
        for refresh in dict.fromkeys(options.refresh or Refresh)
    ]
    main_setting = _CHARTED if _CHARTED in settings else settings[0]
    try:
        workloads = _chosen(options.workloads, options.only)
        fleets = [each for each in workloads if each.jobs and options.batches]
        if options.batches and not fleets:
            raise UsageError("--batches needs a fleet. Name a folder with fleets.json.")
        calls = sum(each.model_calls for each in workloads) * (len(settings) + 1)
        calls += sum(each.model_calls for each in fleets) * len(batches.PROVIDERS)
        print(f"Sending {calls:,} calls to the simulator.", file=sys.stderr)
        with ProcessPoolExecutor() as pool:
            results = measure(workloads, settings, pool)
            charted = [each for each in results if each.setting == main_setting]
            batched = batches.measure(fleets, main_setting, pool)
    except UsageError as error:
        parser.error(str(error))
    except WarmcronError as error:
        sys.exit(str(error))

    print("Simulated, not billed. Each policy's whole bill is shown as a multiple of the floor.\n")
    print(*tables(results), sep="\n")
    if fleets:
        print(*batches.table(batched, charted), sep="\n")
    if options.chart:
        options.chart.write_text(chart(charted))


def _chosen(folder: Path | None, names: list[str] | None) -> list[Workload]:
    workloads = read_folder(folder) if folder else own_workloads()
    known = [each.name for each in workloads]
    if unknown := [name for name in names or () if name not in known]:
        raise UsageError(f"There is no workload {unknown[0]}. Choose from: {', '.join(known)}.")
    return [each for each in workloads if not names or each.name in names]


if __name__ == "__main__":
    main()
