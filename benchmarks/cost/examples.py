"""The project's own workloads. They are constructed, and include shapes that gain nothing."""

from collections.abc import Iterator
from random import Random

from benchmarks.cost.workloads import DAY, Call, Kind, Run, Workload

_DAYS = 7
_HOUR = 3600
_CHECK = (Call(200, 120, 3, 2), Call(2500, 200, 5))
_READING = (Call(400, 250, 6, 4), *[Call(7000, 250, 6, 4)] * 3)
_REPORT = Call(2000, 1500, 35)
_CHILD = (Call(300, 150, 5, 140), *[Call(4000, 150, 5, 140)] * 2, Call(4000, 500, 12))


def own_workloads() -> list[Workload]:
    delegating = Call(3000, 1000, 20, children=(_CHILD,) * 3)
    return [
        _repeating("poll-2m", 120, _CHECK, days=1),
        _repeating("triage-30m", _HOUR // 2, _CHECK),
        _repeating("digest-4h", 4 * _HOUR, (*_READING[:2], _REPORT)),
        _repeating("report-daily", DAY, (*_READING, _REPORT)),
        _repeating("fleet-3h", 3 * _HOUR, _CHECK, schedules=8),
        _repeating("review-children", DAY, (*_READING, delegating, delegating, _REPORT)),
        _repeating("deploy-approval", DAY, (*_READING, Call(7000, 600, 15, 1500, approval=True), _REPORT)),
        _repeating(
            "night-approval", DAY, (*_READING, Call(7000, 600, 15, 8 * _HOUR, approval=True), _REPORT)
        ),
        Workload("random-waits", DAY, tuple(_random_runs(60)), kind=Kind.TRACES),
    ]


def _repeating(
    name: str, period: int, calls: tuple[Call, ...], days: int = _DAYS, schedules: int = 1
) -> Workload:
    run = Run(calls, tool_tokens=6000, shared_tokens=5000, own_tokens=800)
    return Workload(name, period, (run,) * (days * DAY // period), schedules)


def _random_runs(count: int) -> Iterator[Run]:
    """Most waits take seconds. One in twelve is for a person, who takes from a minute to hours."""
    random = Random(1)

    def call() -> Call:
        approval = random.random() < 1 / 12
        wait = min(random.lognormvariate(6, 1.4), 4 * _HOUR) if approval else random.expovariate(1 / 10)
        return Call(random.randint(50, 4000), random.randint(50, 600), random.uniform(2, 15), wait, approval)

    for number in range(count):
        calls = tuple(call() for _ in range(random.randint(4, 30)))
        yield Run(calls, own_tokens=random.randint(8000, 30_000), edition=str(number))
