"""A real daemon in a folder of its own, and what each step costs it. It reads /proc, so it needs Linux."""

import json
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2

from tests.support.command import PATIENCE, Command, Running, until
from warmcron.web import access

_SAMPLE_SECONDS = 0.1
_CONFIG = """
web.listen = "127.0.0.1:0"
budget = { daily_usd = 100000, monthly_usd = 100000 }
"""


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float  # of the daemon, of any command, and of all that they start
    megabytes: int  # the peak of the command if there is one, and otherwise of the daemon
    stall_seconds: float  # the longest that a write for another schedule waited


class Meter:
    def __init__(self, warmcron: Command) -> None:
        self.warmcron, self.root = warmcron, warmcron.root
        self.costs: dict[str, Cost] = {}
        self.daemon: Running | None = None
        self._watched: Running | None = None
        self._client: httpx2.Client | None = None
        self._events: Counter[str] = Counter()
        self._read = 0  # of the daemon's log
        warmcron.prefix_unchecked_because = "no request's body is kept"
        warmcron.configure(_CONFIG)
        warmcron.schedule(name="bystander")

    def start(self) -> None:
        self.daemon = self._watched = self.warmcron.daemon()
        self._read = 0
        found = until(lambda: access.published(self.root / ".warmcron"))
        bearer = {"Authorization": f"Bearer {found.token}"}
        self._client = httpx2.Client(
            base_url=found.address, headers=bearer, trust_env=False, timeout=PATIENCE, follow_redirects=True
        )
        self.request("GET", "/healthz")
        self.settle()

    def stop(self) -> None:
        assert self.daemon
        assert self._client
        client, self._client = self._client, None
        client.close()
        self.daemon.stop()
        self.daemon = None

    def settle(self) -> None:
        """Wait until the daemon has used under a fifth of a core for a moment."""
        before = float("-inf")
        while (now := _cpu_seconds()) - before > 0.05:
            before = now
            time.sleep(0.25)

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        done, peaks, waits = threading.Event(), dict[Running | None, int](), [0.0]
        self._watched = self.daemon
        if self.daemon:
            Path(f"/proc/{self.daemon.process.pid}/clear_refs").write_text("5")  # forgets its peak

        def note_peak() -> None:
            if watched := self._watched:
                peaks[watched] = max(peaks.get(watched, 0), _peak_megabytes(watched.process.pid))

        def sample_memory() -> None:
            while not done.wait(_SAMPLE_SECONDS / 5):
                note_peak()

        def write_meanwhile() -> None:
            while self._client and not done.wait(_SAMPLE_SECONDS):
                waits.append(self._stall())

        threads = [threading.Thread(target=each) for each in (sample_memory, write_meanwhile)]
        before = _cpu_seconds()
        for each in threads:
            each.start()
        try:
            yield
        finally:
            done.set()
            for each in threads:
                each.join()
        note_peak()
        self.costs[name] = Cost(_cpu_seconds() - before, peaks[self._watched], max(waits))

    def _stall(self) -> float:
        """Time a write. It counts no more than the daemon's CPU, so a busy machine adds little."""
        assert self.daemon
        assert self._client
        began, used = time.monotonic(), _own_seconds(self.daemon.process.pid)
        self._client.post("/api/schedules/bystander/resume")
        return min(time.monotonic() - began, _own_seconds(self.daemon.process.pid) - used)

    def command(self, name: str, *arguments: str) -> None:
        with self.step(name):
            self._watched = self.warmcron.start(*arguments)
            result = self._watched.wait()
        assert result.status == 0, result

    def page(self, name: str, path: str) -> None:
        with self.step(name):
            self.request("GET", path)

    def request(self, method: str, path: str, **options: Any) -> httpx2.Response:
        assert self._client
        response = self._client.request(method, path, **options)
        assert response.is_success, response.text
        return response

    def run(self, name: str, expected: str = "succeeded", count: int = 1) -> None:
        """Start the schedule `job` through the API, and wait for so many occurrences to end as expected."""
        with self.step(name), self.awaiting(expected, count):
            self.request("POST", "/api/schedules/job/run")

    @contextmanager
    def awaiting(self, event: str, count: int = 1) -> Iterator[None]:
        """Wait after the block for the daemon to log an event, or an occurrence's status, so many times."""
        wanted = self._logged(event) + count
        yield
        while (had := self._logged(event)) < wanted:
            until(lambda had=had: self._logged(event) > had)

    def _logged(self, event: str) -> int:
        assert self.daemon
        with Path(f"/proc/{self.daemon.process.pid}/fd/1").open("rb") as log:
            log.seek(self._read)
            whole_lines = log.read().split(b"\n")[:-1]
        self._read += sum(len(line) + 1 for line in whole_lines)
        for each in map(json.loads, whole_lines):
            assert each["level"] != "error", each
            assert each["event"] not in ("source.failed", "tool.call.refused"), each
            self._events[each["status"] if each["event"] == "occurrence.finished" else each["event"]] += 1
        return self._events[event]


def _cpu_seconds() -> float:
    """What all the processes below this one have used, living or ended."""
    own = os.times()
    return own.children_user + own.children_system + sum(map(_used_by, _children_of(os.getpid())))


def _used_by(pid: int) -> float:
    with suppress(OSError):  # it has just ended
        return sum(_times(pid)) + sum(map(_used_by, _children_of(pid)))
    return 0


def _own_seconds(pid: int) -> float:
    return sum(_times(pid)[:2])


def _times(pid: int) -> list[float]:
    """A process's user and system time, and then those of its children that have ended."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    return [int(each) / os.sysconf("SC_CLK_TCK") for each in ticks]


def _children_of(pid: int) -> list[int]:
    found: list[int] = []
    for each in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):  # the thread has just ended
            found += map(int, each.read_text().split())
    return found


def _peak_megabytes(pid: int) -> int:
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024 // 1_000_000
    return 0
