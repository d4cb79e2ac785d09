"""What the harness asks of one kind of work."""

import itertools
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum, auto
from pathlib import Path
from typing import ClassVar

import anyio
from aiohttp import web

from warmcron.clock import Clock
from warmcron.simulator.script import Asked, Say
from warmcron.simulator.server import Simulator
from warmcron.store.transaction import Tx

SECONDS = 0.08  # that each outside party takes to answer, which is the window for a kill


class Moment(Enum):
    """What a kill can be aimed at."""

    CALL = auto()
    TOOL = auto()
    PING = auto()
    DELIVERY = auto()
    READING = auto()
    NEWS = auto()
    SUBMISSION = auto()
    BATCH = auto()
    EVENT = auto()
    SHELL = auto()
    SPENDING = auto()


@dataclass
class Scene:
    """What the workloads and the harness share."""

    root: Path
    clock: Clock
    sim: Simulator
    random: random.Random
    app: web.Application = field(default_factory=web.Application)  # served at `url`
    url: str = ""
    state_dirs: list[Path] = field(default_factory=list)  # of the daemons
    is_over: bool = False  # the last kill has come
    serials: Iterator[int] = field(default_factory=itertools.count)
    _notices: dict[Moment, anyio.Event] = field(default_factory=dict)

    async def next(self, moment: Moment) -> None:
        self._notices[moment] = anyio.Event()
        await self._notices[moment].wait()

    def notify(self, moment: Moment) -> None:
        if moment in self._notices:
            self._notices.pop(moment).set()


class Workload:
    jobs: tuple[str, ...]  # it answers each task that says "Do the JOB"
    moments: tuple[Moment, ...]
    periods: ClassVar[Mapping[str, timedelta]] = {}  # of its schedules that have a timetable

    def __init__(self, scene: Scene) -> None:
        self.scene = scene

    def config(self) -> str:
        """Its tables of config.toml."""
        raise NotImplementedError

    async def answer(self, job: str, asked: Asked) -> Say:
        """What the model says."""
        raise NotImplementedError

    async def drive(self) -> None:
        """Act from outside the daemon, until the kills are over."""

    def attend(self, tx: Tx) -> None:
        """Do what an operator would. It is called twice a second."""

    def is_done(self, tx: Tx) -> bool:
        """Whether the daemon has caught up with `drive`."""
        return True

    def checks(self, tx: Tx) -> dict[str, Iterable[str]]:
        """The breaches of each of its promises."""
        raise NotImplementedError

    def figures(self, tx: Tx) -> dict[str, object]:
        raise NotImplementedError

    def schedule(self, name: str, *lines: str) -> str:
        timetable = [f'every = "{self.periods[name].seconds}s"'] if name in self.periods else []
        return "\n".join([f"[schedules.{name}]", f'prompt = "Do the {name}."', *timetable, *lines, ""])


def differences(found: Iterable[object], wanted: Iterable[object]) -> list[str]:
    have, want = Counter(found), Counter(wanted)
    return [*(f"extra: {each}" for each in have - want), *(f"lost: {each}" for each in want - have)]


def words_of(record: Path) -> list[str]:
    return record.read_text().split() if record.exists() else []
