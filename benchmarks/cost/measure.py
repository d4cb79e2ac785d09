"""Bills each workload under the planner, the baselines and the floor."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from decimal import Decimal

from benchmarks.cost.baselines import Baseline, Tape
from benchmarks.cost.play import play
from benchmarks.cost.setting import Setting
from benchmarks.cost.workloads import Kind, Workload
from warmcron.config.schedule import CachePolicy
from warmcron.errors import WarmcronError


@dataclass(frozen=True)
class Result:
    """Whole bills, in dollars."""

    workload: str
    kind: Kind
    setting: Setting
    floor: Decimal
    baselines: dict[Baseline, Decimal]
    planner: Decimal
    pings_in_runs: int
    pings_between_runs: int


def measure(workloads: Sequence[Workload], settings: Sequence[Setting], pool: Executor) -> list[Result]:
    jobs = [
        (
            workload,
            pool.submit(_references, workload, settings),
            [pool.submit(play, workload, setting, CachePolicy.AUTO) for setting in settings],
        )
        for workload in workloads
    ]
    results = []
    for workload, references, plays in jobs:
        for setting, (floor, baselines), job in zip(settings, references.result(), plays, strict=True):
            played = job.result()
            figures = played.bill, played.pings_in_runs, played.pings_between_runs
            results.append(Result(workload.name, workload.kind, setting, floor, baselines, *figures))
    return results


def _references(
    workload: Workload, settings: Sequence[Setting]
) -> list[tuple[Decimal, dict[Baseline, Decimal]]]:
    """What `fixed` sends depends on neither price nor rule, so one run of it serves every setting."""
    tape = Tape()
    live = play(workload, settings[0], CachePolicy.FIXED, tape.record).billed
    if (replayed := tape.bill(Baseline.FIXED, settings[0])) != live:
        raise WarmcronError(f"{workload.name}: the simulator billed {live}, but the replay {replayed}.")
    floor = tape.floor()
    return [
        (floor.cost(each.prices), {name: tape.bill(name, each).cost(each.prices) for name in Baseline})
        for each in settings
    ]
