"""Sends numbered events to real daemons, which are killed at seeded points, and audits what ran."""

import os
import random
import re
import subprocess
import sys
from collections import Counter
from contextlib import closing
from itertools import groupby
from pathlib import Path

import anyio
import httpx2

from benchmarks.crashes.audit import Audit
from warmcron.simulator.script import Asked, Say, finish
from warmcron.simulator.server import Simulator
from warmcron.store.records import Attempt, Delivery, Occurrence
from warmcron.store.schema import deliveries, occurrences
from warmcron.store.states import LIVE, Status
from warmcron.store.store import Store, Work
from warmcron.store.transaction import Tx
from warmcron.web import access

_KEY, _SECRET = "dummy-key", "dummy-secret-for-the-benchmark"
_CONFIG = """
runtime.node_timeout = "3s"
web.listen = "127.0.0.1:0"
budget = { daily_usd = 10000, monthly_usd = 10000 }
defaults.limits.daily_usd = 10000
schedules.first = { prompt = "Take it.", webhook = { secret = "${HOOK_SECRET}" } }
schedules.second = { prompt = "Pass it on.", after = "first" }
"""
_NUMBER = re.compile(r"number (\d+)")
_PATIENCE_SECONDS = 1800  # only a hang takes this long
_LIFE_SECONDS = (0.5, 6)  # from when a daemon listens, and with one daemon killed at a time
_FIRST_KILL_BY = 10  # accepted events, so that a short ordeal has a kill too, however fast the machine
_REPEATED = 0.1  # of the accepted events are sent again, as if the answer had been lost


class Ordeal:
    def __init__(self, root: Path, url: str | None, nodes: int, seed: int, *, delivers: bool = True) -> None:
        self._delivers = delivers  # a delivery that a kill cuts short waits 40 seconds for its claim to lapse
        self._root, self._url, self._nodes = root, url, nodes
        self._random = random.Random(seed)
        self._environ = {"PATH": os.defpath, "TZ": "UTC", "ANTHROPIC_API_KEY": _KEY, "HOOK_SECRET": _SECRET}
        self._daemons: dict[int, subprocess.Popen[bytes]] = {}
        self._addresses: dict[int, str] = {}  # of those that listen
        self._accepted: dict[int, set[str]] = {}  # the occurrences that each event's 202s named
        self._asked: dict[str, list[int]] = {"first": [], "second": []}  # as the model saw them
        self._counts: Counter[str] = Counter()

    async def undergo(self, events: int) -> Audit:
        """Kills go on until the last event and its follower have run."""
        (self._root / "config.toml").write_text(
            _CONFIG + 'defaults.deliver = "file://reports"' * self._delivers
        )
        async with Simulator(self._answer, api_key=_KEY).serve() as base_url:
            self._environ |= {
                "ANTHROPIC_BASE_URL": base_url,
                "WARMCRON_RUNTIME__DATABASE_URL": self._url or "",
            }
            try:
                for node in range(self._nodes):
                    await self._start(node)
                with anyio.fail_after(_PATIENCE_SECONDS):
                    async with anyio.create_task_group() as group:
                        group.start_soon(self._kill)
                        await self._send(events)
                        while not await anyio.to_thread.run_sync(self._look, _at_rest):  # noqa: ASYNC110
                            await anyio.sleep(1)
                        group.cancel_scope.cancel()
            finally:
                for daemon in self._daemons.values():
                    daemon.kill()
                    daemon.wait()
        return self._look(self._audit)

    def _answer(self, asked: Asked) -> Say:
        number = int(_NUMBER.findall(asked.first_text)[0])
        name = "first" if "Take it." in asked.first_text else "second"
        self._asked[name].append(number)
        return Say(finish(f"{name} has number {number}"))

    async def _start(self, node: int) -> None:
        state_dir = self._root / f"node-{node}"
        access.withdraw(state_dir)
        daemon = self._daemons[node] = subprocess.Popen(  # noqa: ASYNC220 (it returns at once)
            [sys.executable, "-m", "warmcron", "daemon"],
            cwd=self._root,
            env=self._environ | {"WARMCRON_RUNTIME__STATE_DIR": state_dir.name},
            stdout=subprocess.DEVNULL,
        )
        while not (opened := access.published(state_dir)):
            if daemon.poll() is not None:
                raise RuntimeError(f"A daemon ended by itself, with status {daemon.returncode}.")
            await anyio.sleep(0.02)
        self._addresses[node] = opened.address

    async def _kill(self) -> None:
        while True:
            with anyio.move_on_after(self._random.uniform(*_LIFE_SECONDS)):
                while self._counts["SIGKILLs"] or len(self._accepted) < _FIRST_KILL_BY:  # noqa: ASYNC110
                    await anyio.sleep(0.02)
            del self._addresses[node := self._random.randrange(self._nodes)]
            self._daemons[node].kill()
            if (status := self._daemons[node].wait()) >= 0:
                raise RuntimeError(f"A daemon ended by itself, with status {status}.")
            self._counts["SIGKILLs"] += 1
            await self._start(node)

    async def _send(self, events: int) -> None:
        """Send each event until it gets a 202, as a sender with an idempotency key does."""
        async with httpx2.AsyncClient(trust_env=False, timeout=30) as client:
            for number in range(events):
                while not await self._post(client, number) or self._random.random() < _REPEATED:
                    continue
                await anyio.sleep(self._random.uniform(0, 0.02))

    async def _post(self, client: httpx2.AsyncClient, number: int) -> bool:
        while not self._addresses:  # noqa: ASYNC110
            await anyio.sleep(0.02)
        url = f"{self._random.choice(list(self._addresses.values()))}/hooks/first"
        headers = {"Authorization": f"Bearer {_SECRET}", "Idempotency-Key": str(number)}
        try:
            response = await client.post(url, content=f"number {number}", headers=headers)
        except httpx2.TransportError:
            self._counts["requests cut off"] += 1
            return False
        if response.status_code != 202:
            self._counts[f"answered {response.status_code}"] += 1
            await anyio.sleep(float(response.headers["Retry-After"]))
            return False
        self._accepted.setdefault(number, set()).add(response.json()["occurrence_id"])
        self._counts["known as duplicates"] += response.json()["duplicate"]
        return True

    def _look[T](self, work: Work[T]) -> T:
        with closing(Store(self._root / ("observer" if self._url else "node-0"), url=self._url)) as store:
            return store.query(work)

    def _audit(self, tx: Tx) -> Audit:
        stored, numbers = tx.where(Occurrence), list(self._accepted)
        results = {each.id: each.result for each in stored}
        wanted = Counter(f"{name} has number {number}" for name in self._asked for number in numbers)
        ran = Counter(each.result if each.status is Status.SUCCEEDED else str(each) for each in stored)
        sent = Counter(each.read_text() for each in (self._root / "reports").glob("[!.]*"))
        repeated = sum(map(len, self._asked.values())) - len(wanted)
        cut_short = sum(each.estimated or not each.output_tokens for each in tx.where(Attempt))
        breaches = {
            "Each 202 names the one occurrence that ran its event": [
                str(number)
                for number, named in self._accepted.items()
                if [results.get(each) for each in named] != [f"first has number {number}"]
            ],
            "Each event and its follower succeeded exactly once": _differences(ran, wanted),
            "Each result was delivered exactly once": _differences(sent, wanted) if self._delivers else [],
            "The model saw them in the order of their 202s": [
                name for name, seen in self._asked.items() if [each for each, _ in groupby(seen)] != numbers
            ],
            "A model call was repeated only if a kill cut it short": [f"{repeated}"] * (repeated > cut_short),
        }
        figures = {"occurrences": len(stored), "model calls cut short": cut_short, "of those, sent": repeated}
        return Audit(breaches, {"events with a 202": len(numbers), **self._counts, **figures})


def _differences(found: Counter, wanted: Counter) -> list[str]:
    return [*(f"extra: {each}" for each in found - wanted), *(f"lost: {each}" for each in wanted - found)]


def _at_rest(tx: Tx) -> bool:
    live = tx.where(Occurrence, occurrences.c.status.in_(LIVE), limit=1)
    return not (live or tx.where(Delivery, deliveries.c.due_at.is_not(None), limit=1))
