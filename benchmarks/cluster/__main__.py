"""python -m benchmarks.cluster [--only ordeal|throughput] [--occurrences N] [--seed N]"""

import argparse
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from benchmarks.cluster.ordeal import Ordeal
from benchmarks.cluster.throughput import SERVER_OPTIONS, throughput
from tests.support.postgres import PROGRAMS, Server


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cluster", description="Nodes on PostgreSQL.")
    parser.add_argument("--only", choices=("ordeal", "throughput"))
    parser.add_argument("--occurrences", type=int, default=1000, choices=range(1, 2001), metavar="N")
    parser.add_argument("--seed", type=int, default=1, metavar="N")
    options = parser.parse_args()
    if not PROGRAMS:
        parser.error("set WARMCRON_TEST_POSTGRES to the folder of PostgreSQL's programs")

    print(f"The nodes, the database and the simulator share {os.cpu_count()} cores.")
    with Server(durable=True, options=SERVER_OPTIONS) as server:
        for nodes, added_ms in () if options.only == "ordeal" else ((1, 0), (2, 0), (2, 1)):
            with server.database() as url, TemporaryDirectory() as folder:
                figures = anyio.run(throughput, Path(folder), url, nodes, added_ms)
            _show(f"Throughput of {nodes}, with {added_ms} ms added to each round trip", figures)
        if options.only == "throughput":
            return
        with server.database() as url, TemporaryDirectory() as folder:
            audit = anyio.run(Ordeal(Path(folder), url, options.occurrences, options.seed).undergo)

    _show(f"Three nodes under fire, with seed {options.seed}", audit.figures)
    print(audit.verdicts)
    sys.exit(bool(audit.broken))


def _show(title: str, figures: Mapping[str, object]) -> None:
    print(f"\n{title} (load average {os.getloadavg()[0]:.1f})")
    print(*(f"{name:<24}{figure}" for name, figure in figures.items()), sep="\n", flush=True)


if __name__ == "__main__":
    main()
