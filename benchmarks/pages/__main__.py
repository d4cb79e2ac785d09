"""python -m benchmarks.pages prices FOLDER | memory [--fetches N] [--kind text|html]"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.pages import memory, prices


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pages", description="Measures fetch.")
    commands = parser.add_subparsers(dest="command", required=True)
    shops = commands.add_parser("prices", help="whether the model is shown a shop page's price")
    shops.add_argument("folder", type=Path, help="holds shops/prices.json and the pages that it names")
    load = commands.add_parser("memory", help="the peak memory of a turn of 9 MB fetches")
    load.add_argument("--fetches", type=int, default=255, metavar="N")
    load.add_argument("--kind", choices=["text", "html"], default="text")
    options = parser.parse_args()

    if options.command == "prices":
        if not (options.folder / "shops/prices.json").is_file():
            parser.error(f"{options.folder} has no shops/prices.json")
        found = prices.measure(options.folder)
        print(f"Pages: {found.pages}. Median first result: {found.median_chars:,.0f} characters.")
        print(f"Price in the first result: {found.in_first_result} ({found.in_own_text} in its own text).")
        print(f"Price reachable: {found.reachable}.")
        return
    with TemporaryDirectory() as folder:
        used = memory.measure(Path(folder).resolve(), options.fetches, options.kind)
    print(f"Served: {used.served}, in {used.seconds:.0f} s. The run's exit status: {used.status}.")
    print(f"Peak resident memory: {used.runtime_mb} MB in the runtime, {used.workers_mb} MB in its workers.")


if __name__ == "__main__":
    main()
