"""python -m benchmarks.media [--images N]. It reads /proc, so it needs Linux."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image, ImageDraw

from benchmarks.pages.memory import watch
from tests.support.command import command_in
from tests.support.media import files_in, noise, saved
from warmcron.simulator.script import Say, finish, tool_use


def screenshot(number: int) -> bytes:
    image = Image.new("RGB", (1920, 1080), "white")
    for line in range(50):
        ImageDraw.Draw(image).text((20, 20 * line), f"Line {line} of screen {number}. " * 9, "black")
    return saved(image)


def photograph(number: int) -> bytes:
    return saved(noise((100, 75), number).resize((4032, 3024), Image.Resampling.BICUBIC), "JPEG", quality=92)


KINDS: dict[str, Callable[[int], bytes]] = {
    "text": lambda number: f"Note {number}.".encode(),
    "screenshots": screenshot,
    "photographs": photograph,
}


def measure(root: Path, kind: str, count: int) -> None:
    """Time a real `warmcron run` that reads one file a turn, and print a row of the table."""
    with command_in(root) as warmcron:
        warmcron.configure()
        warmcron.schedule(f'tools = ["read_file"]\nlimits = {{ model_calls = {count + 5}, cost_usd = 20 }}')
        (folder := root / "workspaces/job").mkdir(parents=True)
        for number in range(count):
            (folder / str(number)).write_bytes(KINDS[kind](number))
        warmcron.script(
            *(Say(tool_use("read_file", path=str(n))) for n in range(count)), Say(finish("Done."))
        )
        started = time.monotonic()
        process = warmcron.start("run", "job").process
        runtime_mb, workers_mb = watch(process)
        seconds, calls = time.monotonic() - started, warmcron.sim.exchanges
        assert (process.returncode, {each.status for each in calls}) == (0, {200})
        assert len(files_in(calls[-1])) == (0 if kind == "text" else count)
        journal = sum(each.stat().st_size for each in root.glob(".warmcron/journal.db*"))
        sizes = f"{len(calls[-1].asked.raw) / 1e6:.1f} MB | {journal / 1e6:.1f} MB"
        print(f"| {kind} | {seconds:.1f} s | {runtime_mb} MB | {workers_mb} MB | {sizes} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.media", description="Times a run with images."
    )
    parser.add_argument("--images", type=int, default=50, metavar="N")
    count = parser.parse_args().images
    print("| Files | Run | Runtime | Workers | Last request | Journal |\n|---|---|---|---|---|---|")
    for kind in KINDS:
        with TemporaryDirectory() as folder:
            measure(Path(folder).resolve(), kind, count)


if __name__ == "__main__":
    main()
