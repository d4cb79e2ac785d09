"""Three nodes take the crash benchmark's work, while one after another is killed or frozen."""

import random
import signal
import statistics
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio

from benchmarks.cluster.fleet import Fleet, ended
from benchmarks.crashes.audit import Audit, audit_with
from benchmarks.crashes.outside import Outside
from benchmarks.crashes.workloads.tools import Tools
from warmcron.clock import Clock
from warmcron.store.records import Attempt, Delivery, Event, Occurrence, Session
from warmcron.store.schema import deliveries, sessions
from warmcron.store.states import Status
from warmcron.store.transaction import Tx

_NODES = 3
_APART = timedelta(seconds=0.25)  # two due times
_LEAD = timedelta(seconds=15)  # for the nodes to start
_FROZEN_SECONDS = 25  # long enough to be taken for dead
_AIM_SECONDS = 5


class Ordeal:
    def __init__(self, root: Path, url: str, occurrences: int, seed: int) -> None:
        self._root, self._url = root, url
        self._random = random.Random(seed)
        self._outside = Outside(root, Clock(), [Tools], seed)
        first = datetime.now(UTC) + _LEAD
        # One in ten delegates to three children.
        self._due = {
            f"{'work' if number % 10 else 'team'}-{number}": (first + number * _APART).replace(microsecond=0)
            for number in range(occurrences)
        }
        self._blows: Counter[str] = Counter()
        self._orphans: list[tuple[datetime, str, str]] = []  # when a node fell, its id, and a run it held
        self._over = False

    async def undergo(self) -> Audit:
        async with self._outside.serving():
            self._configure()
            with Fleet(self._root, self._url, self._outside.environ) as fleet:
                await fleet.start(*range(_NODES))
                well = list(range(_NODES))
                async with anyio.create_task_group() as group:
                    group.start_soon(self._strike, fleet, signal.SIGKILL, well)
                    group.start_soon(self._strike, fleet, signal.SIGSTOP, well)
                    await fleet.until(lambda tx: ended(tx) >= len(self._due))
                    self._over = True
                await fleet.until(lambda tx: not tx.where(Delivery, deliveries.c.due_at.is_not(None)))
                return await fleet.store.read(self._audit)

    def _configure(self) -> None:
        """The crash benchmark's own schedules follow a fast clock, so they stay off."""
        tools = Tools(self._outside.scene)
        once = (
            tools.timed(name, "enabled = true", f"at = {due.isoformat()}") for name, due in self._due.items()
        )
        self._outside.configure(enabled=False, more="".join(once))

    async def _strike(self, fleet: Fleet, how: signal.Signals, well: list[int]) -> None:
        """A kill and a freeze can overlap, which leaves one node."""
        while True:
            await anyio.sleep(self._random.uniform(4, 12))
            if self._over:
                return
            number = well.pop(self._random.randrange(len(well)))
            node = await fleet.store.read(lambda tx, number=number: fleet.node(tx, number))
            owner = node.id if node else ""
            with anyio.move_on_after(_AIM_SECONDS):
                await fleet.until(lambda tx, owner=owner: _held_by(tx, owner))
            fleet.daemons[number].send_signal(how)
            fell = datetime.now(UTC)
            self._blows[how.name] += 1
            if how is signal.SIGKILL:
                fleet.daemons.pop(number).wait()
            held = await fleet.store.read(lambda tx, owner=owner: _held_by(tx, owner))
            self._orphans += [(fell, owner, each.id) for each in held]
            await anyio.sleep(_FROZEN_SECONDS if how is signal.SIGSTOP else _FROZEN_SECONDS / 2)
            if how is signal.SIGSTOP:
                fleet.daemons[number].send_signal(signal.SIGCONT)
            else:
                await fleet.start(number)
            well.append(number)

    def _audit(self, tx: Tx) -> Audit:
        found = audit_with(
            {"Every due time ran once, and succeeded": self._once(tx)}, tx, self._outside, after_freezes=True
        )
        resumed = list(self._resumed(tx))
        delays = [(at - fell).total_seconds() for _, fell, at in resumed]
        # A run whose new node falls as well has its 30 seconds from that blow.
        last = {(run, at): at - fell for run, fell, at in sorted(resumed)}
        figures = {
            "blows": ", ".join(f"{count} {name}" for name, count in self._blows.items()),
            "nodes taken for dead": len(tx.find_by(Event, event="node.lost")),
            "runs taken over": len(delays),
            "struck again at once": len(resumed) - len(last),
        }
        for name, seconds in (
            ("blow to takeover", list(self._takeovers(tx))),
            ("blow to next call", delays),
            ("last blow to next call", [each.total_seconds() for each in last.values()]),
        ):
            if seconds:
                figures[name] = f"median {statistics.median(seconds):.1f} s, most {max(seconds):.1f} s"
        late = [str(each) for each in last.values() if each > timedelta(seconds=30)]
        return Audit(
            found.breaches | {"A lost node's runs resume within 30 s": late}, figures | found.figures
        )

    def _once(self, tx: Tx) -> Iterator[str]:
        stored = Counter((each.schedule_id, each.scheduled_for, each.status) for each in tx.where(Occurrence))
        wanted = Counter((name, due, Status.SUCCEEDED) for name, due in self._due.items())
        yield from map(str, (stored - wanted) + (wanted - stored))

    def _takeovers(self, tx: Tx) -> Iterator[float]:
        taken = tx.find_by(Event, event="run.interrupted")
        for fell, _, run in self._orphans:
            if times := [
                each.timestamp for each in taken if each.session_id == run and each.timestamp > fell
            ]:
                yield (min(times) - fell).total_seconds()

    def _resumed(self, tx: Tx) -> Iterator[tuple[str, datetime, datetime]]:
        """Each run, when its node fell, and when another made its next model call."""
        for fell, owner, run in self._orphans:
            later = (each for each in tx.find_by(Attempt, session_id=run) if each.owner != owner)
            if starts := [each.started_at for each in later if each.started_at > fell]:
                yield run, fell, min(starts)


def _held_by(tx: Tx, owner: str) -> list[Session]:
    return tx.where(Session, sessions.c.status == Status.RUNNING, sessions.c.owner == owner)
