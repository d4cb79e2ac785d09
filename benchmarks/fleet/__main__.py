"""Real `warmcron` processes on a fleet, against the simulator. PostgreSQL needs WARMCRON_TEST_POSTGRES."""

import argparse
import resource
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.scale.project import heading, row
from tests.support import postgres
from tests.support.command import Command, command_in
from tests.support.world import SONNET
from warmcron.simulator.script import Say, finish
from warmcron.simulator.tokens import text_of

_DUE_TOGETHER, _LARGE = 500, 5_000
_SYSTEM_TOKENS, _PROMPT_TOKENS = 8_000, 1_500
_TIME_TO_START = timedelta(seconds=8)  # for each daemon
_PATIENCE_SECONDS = 900


@contextmanager
def _project(members: int, when: str) -> Iterator[Command]:
    with tempfile.TemporaryDirectory() as folder, command_in(Path(folder), keep_bodies=False) as warmcron:
        warmcron.prefix_unchecked_because = "no request's body is kept"
        warmcron.configure('web.listen = "127.0.0.1:0"\nbudget = { daily_usd = 1000, monthly_usd = 1000 }')
        warmcron.write("skill/SKILL.md", "---\ndescription: How to write a report.\n---\nBe brief.")
        for number in range(members):
            warmcron.write(f"logs/c{number}.log", f"A line of customer {number}.\n")
        warmcron.write(
            "schedules/job.toml",
            f"""{when}
            system = "{text_of(_SYSTEM_TOKENS)}"
            prompt = "{text_of(_PROMPT_TOKENS)}"
            inputs = {{ days = 7 }}
            for_each = {[f"c{number}" for number in range(members)]}
            tools = ["read_file", "write_file", "shell", "remember"]
            sandbox = true
            skills = "skill"
            sources = "file://logs/{{name}}.log"
            deliver = "file://reports/{{name}}"
            limits.daily_usd = 1000
            """,
        )
        yield warmcron


def _burst(database: str, url: str | None, nodes: int) -> None:
    due = datetime.now(UTC) + _TIME_TO_START * (nodes + 1)
    with _project(_DUE_TOGETHER, f"at = {due.isoformat(timespec='seconds')}") as warmcron:
        warmcron.script(Say(finish("Done."), first_token_seconds=1))
        warmcron.environ["WARMCRON_RUNTIME__DATABASE_URL"] = url or ""
        for node in range(nodes):
            warmcron.daemon(WARMCRON_RUNTIME__STATE_DIR=f"node-{node}")
        assert datetime.now(UTC) < due, "the daemons must be up before the members are due"
        give_up = time.monotonic() + _PATIENCE_SECONDS
        while len(list(warmcron.root.glob("reports/*/*.md"))) < _DUE_TOGETHER:
            assert time.monotonic() < give_up, "not every member delivered"
            time.sleep(1)
        seconds = (datetime.now(UTC) - due).total_seconds()
        bills = [each.billed for each in warmcron.sim.exchanges]
        writers = sum(each.cache_read < _SYSTEM_TOKENS + _PROMPT_TOKENS for each in bills)
        usd = warmcron.sim.bill(SONNET)
        row(database, str(nodes), str(len(bills)), str(writers), f"${usd:.2f}", f"{seconds:.0f} s")


def bursts() -> None:
    heading("Journal", "Daemons", "Requests", "That wrote any of the prefix", "Bill", "All delivered after")
    _burst("SQLite", None, 1)
    if not postgres.PROGRAMS:
        print("PostgreSQL is left out, as WARMCRON_TEST_POSTGRES is not set.")
        return
    with postgres.Server() as server:
        for nodes in (1, 3):
            with server.journal() as url:
                _burst("PostgreSQL", url, nodes)


def commands() -> None:
    sizes, seconds = (5, _LARGE), {}
    names = ("check", "status", "status job", "history job", "run job.c1")
    for size in sizes:
        with _project(size, 'cron = "0 0 29 2 *"') as warmcron:
            warmcron("run", "job.c0")
            daemon = warmcron.daemon()  # which gives each member its row
            warmcron("run", "job.c2")
            daemon.stop()
            for name in names:
                seconds[name, size] = min(_cpu_seconds(warmcron, name) for _ in range(3))
    heading("CPU of", *(f"{size:,} members" for size in sizes))
    for name in names:
        row(f"`{name}`", *(f"{seconds[name, size]:.1f} s" for size in sizes))


def _cpu_seconds(warmcron: Command, line: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    warmcron(*line.split())
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parts = {"bursts": bursts, "commands": commands}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet", description=__doc__)
    parser.add_argument("--only", choices=parts, help="one part")
    only = parser.parse_args().only
    for name in [only] if only else parts:
        parts[name]()


if __name__ == "__main__":
    main()
