"""python -m benchmarks.sources [--runs N]"""

import argparse
import sys
from dataclasses import replace

from benchmarks.sources.jobs import JOBS
from benchmarks.sources.play import play
from warmcron.errors import WarmcronError


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.sources", description="Simulated bills.")
    parser.add_argument(
        "--runs", type=int, metavar="N", help="runs of each job; by default a month or a week"
    )
    options = parser.parse_args()
    if options.runs is not None and options.runs < 1:
        parser.error("--runs must be at least 1")
    print("Scripted and simulated: these are the tokens that the runtime sends, not a model's behaviour.\n")
    print(
        "| Job | Way | Calls | Input tokens | Output tokens | Bill | Cheaper by |",
        "|---|---|--:|--:|--:|--:|--:|",
        sep="\n",
    )
    for job in (replace(each, runs=options.runs or each.runs) for each in JOBS):
        try:
            tools, sources = play(job, with_sources=False), play(job, with_sources=True)
        except WarmcronError as error:
            sys.exit(str(error))
        if tools.reports != sources.reports:
            sys.exit(f"{job.name}: the two ways delivered different reports.")
        for way, played, gain in (
            ("`fetch` and `remember`", tools, ""),
            ("`sources`", sources, f"{tools.usd / sources.usd:.1f}x"),
        ):
            billed = played.billed
            sent = billed.input + billed.cache_read + billed.cache_write_5m + billed.cache_write_1h
            figures = f"{played.calls} | {sent:,} | {billed.output:,} | ${played.usd:.3f} | {gain}"
            print(f"| {job.name}, {job.runs} runs | {way} | {figures} |")


if __name__ == "__main__":
    main()
