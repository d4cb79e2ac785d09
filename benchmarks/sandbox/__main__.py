"""Times the same shell lines with and without a sandbox. Usage: python -m benchmarks.sandbox [--calls N]"""

import argparse
import os
import statistics
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anyio

from warmcron.clock import Clock
from warmcron.config.loader import load
from warmcron.tools.sandbox import kernel
from warmcron.tools.toolbox import Toolbox
from warmcron.tools.toolset import toolset_for

# Each line, and how many times fewer it is run than `true`.
LINES = {
    "true": ("true", 1),
    "a pipeline": ("ls -l /usr/bin | sort | tail -1", 2),
    "one request": ("curl -fsS {url}/1", 2),
    "a download of 100 MB": ("curl -fsS -o /dev/null {url}/100", 20),
    "chmod of 1,000 files": ("chmod 644 many/*", 20),
}


class Megabytes(BaseHTTPRequestHandler):
    def do_GET(self):
        chunk = b"x" if self.path == "/1" else bytes(1_000_000)
        self.send_response(200)
        self.end_headers()
        for _ in range(int(self.path[1:])):
            self.wfile.write(chunk)

    def log_message(self, *_):
        pass


def toolsets(root, host):
    (root / "work/many").mkdir(parents=True)
    for number in range(1000):
        (root / f"work/many/{number}").touch()
    (root / "config.toml").write_text(f"""
        defaults = {{ every = "1h", prompt = "Work.", tools = ["shell"], workspace = "work" }}
        schedules.plain = {{}}
        schedules.sandboxed.sandbox.hosts = ["{host}"]
    """)
    config = load(root / "config.toml", {"PATH": os.environ["PATH"]})
    return [toolset_for(config, config.schedules[name]) for name in ("plain", "sandboxed")]


async def milliseconds(work):
    began = time.perf_counter()
    result = await work
    assert not getattr(result, "is_error", False), result
    return (time.perf_counter() - began) * 1000


async def measure(root, host, calls):
    """Print a table of the times."""
    pair = toolsets(root, host)
    async with Toolbox(lambda: {"PATH": os.environ["PATH"]}, Clock()) as toolbox:
        print(f"Landlock ABI {kernel.abi()}. Once in a daemon's life: ", end="")
        print(f"{await milliseconds(toolbox.describe(pair[1])):.0f} ms for the fork server and a trial.\n")
        shells = [(each, *await toolbox.describe(each)) for each in pair]
        print("| Line, in ms | Plain | Sandboxed | Added | Added, 95th percentile |\n|---|---|---|---|---|")
        for name, (line, fewer) in LINES.items():
            arguments = {"command": line.format(url=f"http://{host}")}
            # In turns, so that a change in the machine's load falls on both.
            times = [
                [await milliseconds(toolbox.call(*each, arguments)) for each in shells]
                for _ in range(max(calls // fewer, 2))
            ]
            plain, sandboxed = map(statistics.median, zip(*times, strict=True))
            differences = [inside - outside for outside, inside in times]
            added = statistics.median(differences)
            high = statistics.quantiles(differences, n=20, method="inclusive")[-1]
            print(f"| {name} | {plain:.1f} | {sandboxed:.1f} | {added:.1f} | {high:.1f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=200)
    calls = parser.parse_args().calls
    with tempfile.TemporaryDirectory() as root, ThreadingHTTPServer(("127.0.0.1", 0), Megabytes) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        anyio.run(measure, Path(root), f"127.0.0.1:{server.server_port}", calls)
        server.shutdown()


if __name__ == "__main__":
    main()
