"""Runs the clients in turns against one server, and prints the tables."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import mean, median
from typing import Any

from benchmarks.overhead import scenario

_CALLS = 64
_RUNS = 3  # in one process, after one that warms it up
_PACES = {"whole": 0.0, "one event at a time": 0.001}
_CROWD, _CROWD_CALLS, _CROWD_PAUSE = 1000, 8, 0.1
_LONG_CALLS, _LONG_DELTAS, _LONG_PAUSE = 8, 200, 0.01
_REPLY_BYTES = 420


@dataclass(frozen=True)
class Client:
    name: str
    module: str
    python: str = sys.executable
    options: tuple[str, ...] = ()

    def play(
        self, server: str, calls: int, pause: float, runs: int, together: bool = False, deltas: int = 20
    ) -> dict[str, Any]:
        task = {
            "url": f"{server}/{calls}/{deltas}/{pause}",
            "calls": calls,
            "runs": runs,
            "together": together,
        }
        done = subprocess.run(
            [
                self.python,
                "-m",
                f"benchmarks.overhead.clients.{self.module}",
                json.dumps(task),
                *self.options,
            ],
            env={"PATH": os.defpath},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        if done.returncode:
            sys.exit(f"{self.name} failed:\n{done.stderr}")
        result: dict[str, Any] = json.loads(done.stderr.splitlines()[-1])
        if len(result["marks"]) != calls * runs:
            sys.exit(f"{self.name} made {len(result['marks'])} calls, not {calls * runs}.")
        return result


PRODUCT = Client("warmcron", "product")
SDK = Client("Plain SDK streaming loop", "sdk_loop")


@contextmanager
def _server() -> Iterator[str]:
    command = [sys.executable, "-m", "benchmarks.overhead.server"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def _milliseconds(result: dict[str, Any]) -> list[list[float]]:
    """For each run after the first, the CPU of each call, with the run's start counted in its first."""
    spans = [1000 * (later - earlier) for earlier, later in pairwise(result["marks"][_CALLS - 1 :])]
    return [spans[start : start + _CALLS] for start in range(0, len(spans), _CALLS)]


def _cpu_table(server: str, clients: list[Client], rounds: int) -> None:
    transcript = len(scenario.SYSTEM) + _CALLS * (len(scenario.record(0)) + _REPLY_BYTES)
    print(
        "| Stream | Client | ms a call | Of the SDK loop's | At call 4 | At call 64 | Stored / transcript |"
    )
    print("|---|---|--:|--:|--:|--:|--:|")
    for pace, pause in _PACES.items():
        results: dict[Client, list[dict[str, Any]]] = {client: [] for client in clients}
        for _ in range(rounds):
            for client in clients:
                results[client].append(client.play(server, _CALLS, pause, _RUNS + 1))
        runs = {
            client: [run for each in results[client] for run in _milliseconds(each)] for client in clients
        }
        usual = {client: median(map(mean, runs[client])) for client in clients}
        for client in clients:
            fourth, last = (median(run[call - 1] for run in runs[client]) for call in (4, _CALLS))
            stored = results[client][0].get("stored_bytes", 0) / (_RUNS + 1) / transcript
            figures = f"{usual[client]:.2f} | {usual[client] / usual[SDK]:.2f} | {fourth:.2f} | {last:.2f}"
            print(
                f"| {pace} | {client.name} | {figures} | {f'{stored:.2f}' if stored else '-'} |", flush=True
            )


def _print_statements(server: str) -> None:
    turn = Client("warmcron", "product", options=("--count",)).play(server, _CALLS, 0, 1)["turn"]
    commits = turn.pop("BEGIN")
    print(f"\nThe median turn has {commits} transactions, with {sum(turn.values())} statements: {turn}")


def _long_table(server: str, clients: list[Client], rounds: int) -> None:
    spans: dict[Client, list[float]] = {client: [] for client in clients}
    for _ in range(rounds):
        for client in clients:
            marks = client.play(server, _LONG_CALLS, _LONG_PAUSE, 1, deltas=_LONG_DELTAS)["marks"]
            spans[client] += [1000 * (later - earlier) for earlier, later in pairwise(marks)]
    print(f"\n| Replies of {_LONG_DELTAS} events | ms a call | Of the SDK loop's |\n|---|--:|--:|")
    for client in clients:
        usual = median(spans[client])
        print(f"| {client.name} | {usual:.1f} | {usual / median(spans[SDK]):.2f} |", flush=True)


def _crowd_table(server: str) -> None:
    print(f"\n| {_CROWD:,} runs of {_CROWD_CALLS} calls at once | Peak KB a run | ms a call |\n|---|--:|--:|")
    for client in (PRODUCT, SDK):
        alone = client.play(server, _CROWD_CALLS, 0, 1)
        crowd = client.play(server, _CROWD_CALLS, _CROWD_PAUSE, _CROWD, together=True)
        memory = (crowd["peak_bytes"] - alone["peak_bytes"]) / (_CROWD - 1) / 1000
        cpu = 1000 * (crowd["marks"][-1] - alone["marks"][0]) / len(crowd["marks"])
        print(f"| {client.name} | {memory:.0f} | {cpu:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)
    parser.add_argument("--peers", type=Path, help="a virtual environment with LangChain in it")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["cpu", "long", "crowd"])
    arguments = parser.parse_args()
    clients = [
        PRODUCT,
        Client("warmcron, tools in their worker process", "product", options=("--worker",)),
        SDK,
    ]
    if arguments.peers:
        python = str(arguments.peers / "bin/python")
        clients.append(Client("LangChain with its SQLite checkpointer", "langchain_agent", python))
    with _server() as server:
        if arguments.only in (None, "cpu"):
            _cpu_table(server, clients, arguments.rounds)
            _print_statements(server)
        if arguments.only in (None, "long"):
            _long_table(server, clients, arguments.rounds)
        if arguments.only in (None, "crowd"):
            _crowd_table(server)


main()
