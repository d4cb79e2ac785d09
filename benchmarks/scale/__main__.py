"""Runs the parts in turn, and prints their tables."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.scale import parked, reads, schedules
from benchmarks.scale.provider import serving

_PARTS = {
    "parked": parked.measure,
    "schedules": schedules.at_rest,
    "lateness": schedules.lateness,
    "reads": reads.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--only", choices=_PARTS, help="one part")
    parser.add_argument("--seconds", type=float, default=40, help="for which a daemon is watched")
    options = parser.parse_args()
    with serving() as provider:
        for name in [options.only] if options.only else _PARTS:
            with tempfile.TemporaryDirectory() as folder:
                _PARTS[name](Path(folder), provider, options.seconds)


if __name__ == "__main__":
    main()
