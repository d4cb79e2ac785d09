"""python -m benchmarks.crashes [--kills N] [--only WORKLOAD ...] [--nodes N] [--seed N]"""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio

from benchmarks.crashes.ordeal import Ordeal
from benchmarks.crashes.workloads import WORKLOADS
from tests.support.postgres import PROGRAMS, Server


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.crashes", description="SIGKILL, then an audit."
    )
    parser.add_argument("--kills", type=int, default=100, choices=range(1, 1001), metavar="N")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--nodes", type=int, default=1, choices=range(1, 9), help="Several use PostgreSQL.")
    parser.add_argument("--seed", type=int, default=1, metavar="N")
    options = parser.parse_args()
    if options.nodes > 1 and options.only != ["events"]:
        parser.error("--nodes needs --only events, since PostgreSQL's timers do not follow the fast clock")
    if options.nodes > 1 and not PROGRAMS:
        parser.error("set WARMCRON_TEST_POSTGRES to the folder of PostgreSQL's programs")
    with ExitStack() as stack:
        root, url = Path(stack.enter_context(TemporaryDirectory())), None
        if options.nodes > 1:
            url = stack.enter_context(stack.enter_context(Server(durable=True)).database())
        kinds = [kind for name, kind in WORKLOADS.items() if name in options.only]
        audit = anyio.run(Ordeal(root, kinds, options.seed, url, options.nodes).undergo, options.kills)

    print(f"{options.kills} kills with seed {options.seed}, against the simulator.\n")
    print(*(f"{name:<28}{figure}" for name, figure in audit.figures.items()), "", sep="\n")
    print(audit.verdicts)
    sys.exit(bool(audit.broken))


if __name__ == "__main__":
    main()
