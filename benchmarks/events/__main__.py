"""python -m benchmarks.events [--events N] [--nodes N] [--seed N]"""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from benchmarks.events.ordeal import Ordeal
from tests.support.postgres import PROGRAMS, Server


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.events", description="Webhook events under SIGKILLs, then an audit."
    )
    parser.add_argument("--events", type=int, default=1000, choices=range(1, 10_001), metavar="N")
    parser.add_argument("--nodes", type=int, default=1, choices=range(1, 9), help="Several use PostgreSQL.")
    parser.add_argument("--seed", type=int, default=1, metavar="N")
    options = parser.parse_args()
    if options.nodes > 1 and not PROGRAMS:
        parser.error("set WARMCRON_TEST_POSTGRES to the folder of PostgreSQL's programs")
    with ExitStack() as stack:
        root, url = Path(stack.enter_context(TemporaryDirectory())), None
        if options.nodes > 1:
            url = stack.enter_context(stack.enter_context(Server(durable=True)).database())
        audit = anyio.run(Ordeal(root, url, options.nodes, options.seed).undergo, options.events)

    print(f"{options.events:,} events with seed {options.seed}, against the simulator.\n")
    print(*(f"{name:<24}{figure}" for name, figure in audit.figures.items()), "", sep="\n")
    for promise, breaches in audit.breaches.items():
        print(f"{'BROKEN' if breaches else 'holds':<8}{promise}", *breaches, sep="\n          ")
    sys.exit(any(audit.breaches.values()))


if __name__ == "__main__":
    main()
