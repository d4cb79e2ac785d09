"""python -m benchmarks.crashes [--kills N] [--seed N]"""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from benchmarks.crashes.ordeal import Ordeal


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.crashes", description="SIGKILL, then an audit."
    )
    parser.add_argument("--kills", type=int, default=200, choices=range(1, 1001), metavar="N")
    parser.add_argument("--seed", type=int, default=1, metavar="N")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        audit = anyio.run(Ordeal(Path(folder), options.seed).undergo, options.kills)

    print(f"{options.kills} kills with seed {options.seed}, against the simulator.\n")
    print(*(f"{name:<24}{figure}" for name, figure in audit.figures.items()), "", sep="\n")
    for promise, breaches in audit.breaches.items():
        print(f"{'BROKEN' if breaches else 'holds':<8}{promise}", *breaches, sep="\n          ")
    sys.exit(any(audit.breaches.values()))


if __name__ == "__main__":
    main()
