"""A folder with a config, and the processes that work on it. Their figures come from Linux's /proc."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from benchmarks.overhead import scenario
from benchmarks.scale.provider import Provider
from warmcron.store.sqlite import DATABASE_FILE

WARMCRON = str(Path(sys.executable).with_name("warmcron"))
_PATIENCE_SECONDS = 180
_QUIET_SHARE = 0.1  # of a core over a second; a daemon under it has finished starting
_TOOLS = scenario.TOOL_NAMES[:4]


@dataclass(frozen=True)
class Finished:
    output: str
    cpu_seconds: float


@dataclass(frozen=True)
class Daemon:
    process: subprocess.Popen[bytes]
    log: TextIO

    @property
    def cpu_seconds(self) -> float:
        # Linux's id of a process's CPU clock. /proc counts in hundredths, too coarse for a page.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    @property
    def megabytes(self) -> float:
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE") / 1e6

    def count_tasks(self) -> int:
        self.process.send_signal(signal.SIGUSR1)
        return int(self.wait_for("tasks")["tasks"])

    def cpu_share(self, seconds: float) -> float:
        before = self.cpu_seconds
        time.sleep(seconds)
        return (self.cpu_seconds - before) / seconds

    def settle(self) -> None:
        while self.cpu_share(1) > _QUIET_SHARE:
            pass

    def wait_for(self, word: str) -> dict[str, Any]:
        """The next line of the log that has this key or value."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline and self.process.poll() is None:
            for line in self.log.readlines():
                if f'"{word}"' in line:
                    return dict(json.loads(line))
            time.sleep(0.02)
        sys.exit(f"The daemon did not log {word}.")


class Project:
    """Its schedules share 60 KB of system text, and each run makes so many model `calls`."""

    def __init__(self, folder: Path, provider: Provider, calls: int, approval: bool = False) -> None:
        self.folder, self.state_dir = folder, folder / "state"
        self.journal = self.state_dir / DATABASE_FILE
        self.environment = {
            "PATH": os.defpath,
            "WARMCRON_CONFIG": str(folder / "config.toml"),
            "ANTHROPIC_API_KEY": scenario.KEY,
            "ANTHROPIC_BASE_URL": f"{provider.address}/{calls}/20/0",
        }
        (folder / "schedules").mkdir(parents=True)
        (folder / "system.txt").write_text(scenario.SYSTEM)
        lines = [
            '[runtime]\nstate_dir = "state"\n[web]\nlisten = "127.0.0.1:0"',
            '[context]\nsystem_file = "system.txt"',
            "[budget]\ndaily_usd = 1000000\nmonthly_usd = 1000000",
            f'[defaults]\ntools = {_TOOLS}\ntimezone = "UTC"',
            *(
                f'[tools.{name}]\ndescription = "{scenario.TOOL_DESCRIPTION}"\n'
                'command = ["echo", "checked"]\n'
                f'approval = {json.dumps(approval)}\nparameters = {{ number = {{ type = "integer" }} }}'
                for name in _TOOLS
            ),
        ]
        (folder / "config.toml").write_text("\n".join(lines))

    def schedule(self, number: int, when: str, suffix: str = "toml") -> Path:
        text = f'{when}\nprompt = "Do the work of job{number}."\n'
        path = self.folder / "schedules" / f"job{number}.{suffix}"
        path.write_text(text)
        return path

    def run(self, *command: str) -> Finished:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run(command, env=self.environment, capture_output=True, text=True, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return Finished(done.stdout, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)

    @contextmanager
    def daemon(self) -> Iterator[Daemon]:
        path, command = self.folder / "daemon.log", [sys.executable, "-m", "benchmarks.scale.counted"]
        with (
            path.open("wb") as written,
            path.open() as log,
            subprocess.Popen([*command, "daemon", "--json"], env=self.environment, stdout=written) as process,
        ):
            try:
                daemon = Daemon(process, log)
                daemon.wait_for("daemon.started")
                yield daemon
            finally:
                process.terminate()


def distant(number: int) -> str:
    """A daily timetable with no time in the next hours."""
    return f'cron = "{number % 60} {(time.gmtime().tm_hour + 3 + number // 60 % 18) % 24} * * *"'


def row(measure: str, *figures: str) -> None:
    print(f"| {measure} | {' | '.join(figures)} |", flush=True)


def heading(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n|{'---|' * len(names)}")
