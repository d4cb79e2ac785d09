"""What the agents of a benchmark do, and how a folder of workloads is read."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from itertools import cycle, pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import msgspec

from warmcron.config.cron import normal_cron
from warmcron.config.timetable import Cron
from warmcron.errors import UsageError

DAY = 86_400
MONDAY = datetime(2027, 1, 4, tzinfo=UTC)  # when workloads start
_LONGEST_READY_WITHIN = timedelta(hours=12)
_CHILDREN = 3
_A_PERSON = 300  # a shape does not say what it waits for, so a wait of this many seconds is an approval


class Kind(StrEnum):
    SCHEDULE = "schedule"
    TRACES = "traces"
    FLEET = "fleet"


@dataclass(frozen=True)
class Call:
    new_tokens: int  # input that the call before did not have, apart from that call's output
    output_tokens: int
    seconds: float
    wait_seconds: float = 0
    approval: bool = False  # the wait is for a person, and otherwise for a tool,
    children: tuple[tuple[Call, ...], ...] = ()  # or for these


@dataclass(frozen=True)
class Run:
    calls: tuple[Call, ...]
    tool_tokens: int = 0
    shared_tokens: int = 0
    own_tokens: int = 0
    edition: str = ""  # runs of different editions share no bytes


@dataclass(frozen=True)
class Job:
    """One schedule of a fleet."""

    name: str
    cron: str
    runs: tuple[Run, ...]  # one for each due time
    ready_within: timedelta  # where batches are allowed


@dataclass(frozen=True)
class Workload:
    name: str
    period_seconds: int
    runs: tuple[Run, ...]  # one for each due time
    schedules: int = 1
    kind: Kind = Kind.SCHEDULE
    jobs: tuple[Job, ...] = ()  # of a fleet, whose `runs` are all of theirs and whose period is its length

    @property
    def model_calls(self) -> int:
        calls = [call for run in self.runs for call in run.calls]
        return self.schedules * sum(1 + sum(map(len, call.children)) for call in calls)


_Row = tuple[int, int, float, float]


@dataclass(frozen=True)
class _Shape:
    name: str
    period_s: int
    schedules: int
    own_tokens: int
    calls: list[_Row]
    children_after: tuple[int, ...] = ()
    child_calls: tuple[_Row, ...] = ()


@dataclass(frozen=True)
class _Shapes:
    days: int
    tool_tokens: int
    system_tokens: int
    workloads: list[_Shape]


@dataclass(frozen=True)
class _TracedCall:
    new_input_tokens: int
    output_tokens: int
    generation_seconds: float | None
    wait_seconds: float
    wait_kind: str


@dataclass(frozen=True)
class _Trace:
    id: str
    prefix_tokens: int
    calls: list[_TracedCall]


@dataclass(frozen=True)
class _Job:
    name: str
    cron: str
    own_tokens: int
    runs: list[list[_Row]]


@dataclass(frozen=True)
class _Fleet:
    name: str
    days: int
    tool_tokens: int
    system_tokens: int
    jobs: list[_Job]


@dataclass(frozen=True)
class _Fleets:
    fleets: list[_Fleet]


def read_folder(folder: Path) -> list[Workload]:
    shapes, traces = folder / "schedules.json", folder / "traces.jsonl"
    workloads = []
    if shapes.is_file():
        common = _decode(shapes.read_bytes(), _Shapes, str(shapes))
        workloads += [_of_shape(shape, common) for shape in common.workloads]
    if traces.is_file():
        lines = enumerate(traces.read_bytes().splitlines(), 1)
        runs = [_of_trace(_decode(line, _Trace, f"{traces}:{at}")) for at, line in lines if line.strip()]
        workloads += [Workload("recorded-traces", DAY, tuple(runs), kind=Kind.TRACES)] if runs else []
    for path in filter(Path.is_file, (folder / "fleets.json", folder / "fleets/fleets.json")):
        workloads += map(_of_fleet, _decode(path.read_bytes(), _Fleets, str(path)).fleets)
    if not workloads:
        raise UsageError(f"{folder} holds none of schedules.json, traces.jsonl and fleets.json.")
    return workloads


def _decode[T](text: bytes, shape: type[T], place: str) -> T:
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.DecodeError as error:
        raise UsageError(f"{place}: {error}. docs/benchmarks/cost.md describes the format.") from None


def _of_shape(shape: _Shape, common: _Shapes) -> Workload:
    children = (tuple(Call(*row) for row in shape.child_calls),) * _CHILDREN
    calls = tuple(
        Call(*row, children=children) if at in shape.children_after else Call(*row, row[3] >= _A_PERSON)
        for at, row in enumerate(shape.calls)
    )
    if not calls or not 0 < shape.period_s <= common.days * DAY:
        raise UsageError(f"The workload {shape.name} needs calls, and a period_s that fits in its days.")
    run = Run(calls, common.tool_tokens, common.system_tokens, shape.own_tokens)
    return Workload(
        shape.name, shape.period_s, (run,) * (common.days * DAY // shape.period_s), shape.schedules
    )


def _of_trace(trace: _Trace) -> Run:
    calls = tuple(
        Call(
            call.new_input_tokens,
            call.output_tokens,
            call.generation_seconds or 0,
            call.wait_seconds,
            approval=call.wait_kind == "human",
        )
        for call in trace.calls
    )
    return Run(calls, own_tokens=trace.prefix_tokens, edition=trace.id)


def _of_fleet(fleet: _Fleet) -> Workload:
    jobs = tuple(job for each in fleet.jobs if (job := _of_job(each, fleet)).runs)
    if not jobs:
        raise UsageError(f"The fleet {fleet.name} needs a job that is due in its days.")
    runs = tuple(run for job in jobs for run in job.runs)
    return Workload(fleet.name, fleet.days * DAY, runs, kind=Kind.FLEET, jobs=jobs)


def _of_job(job: _Job, fleet: _Fleet) -> Job:
    try:
        timetable = Cron(normal_cron(job.cron), ZoneInfo("UTC"))
    except ValueError as error:
        raise UsageError(f"The cron of {job.name} in {fleet.name}: {error}") from None
    if not (job.runs and all(job.runs)):
        raise UsageError(f"The job {job.name} in {fleet.name} needs runs, each with a call.")
    start = MONDAY - datetime.resolution
    due = list(timetable.times(start, start + timedelta(days=fleet.days)))
    sizes = fleet.tool_tokens, fleet.system_tokens, job.own_tokens
    recorded = cycle(Run(tuple(Call(*row) for row in rows), *sizes) for rows in job.runs)
    period = min([_LONGEST_READY_WITHIN, *(later - earlier for earlier, later in pairwise(due))])
    return Job(job.name, job.cron, tuple(next(recorded) for _ in due), period)
