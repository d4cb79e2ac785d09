"""Bills each fleet with `ready_within`, for providers whose batches behave in different ways."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

from benchmarks.cost.baselines import Baseline
from benchmarks.cost.measure import Result
from benchmarks.cost.play import Played, play
from benchmarks.cost.report import aligned
from benchmarks.cost.setting import Setting
from benchmarks.cost.workloads import Workload
from warmcron.config.schedule import CachePolicy
from warmcron.simulator.batches import NEVER, Batching

_SEED = 1  # with it, 2.0% of a fleet's few thousand requests miss; the default draws a flattering 1.5%
PROVIDERS = {
    "2 minutes, 100% hits": Batching(latency=120),
    "2 minutes, 98% hits": Batching(latency=120, hit_rate=0.98, seed=_SEED),
    "10 minutes, 100% hits": Batching(latency=600),
    "10 minutes, 98% hits": Batching(latency=600, hit_rate=0.98, seed=_SEED),
    "2 minutes, 90% hits": Batching(latency=120, hit_rate=0.9),
    "2 minutes, 50% hits": Batching(latency=120, hit_rate=0.5),
    "2 minutes, 30% hits": Batching(latency=120, hit_rate=0.3),
    "30 minutes, 100% hits": Batching(latency=1800),
    "never end": Batching(latency=NEVER),
}
_COLUMNS = ("Fleet", "Batches", "Bill", "all 5m / bill", "Against auto alone", "Calls batched", "Late")

Row = tuple[Workload, str, Played]


def measure(fleets: Sequence[Workload], setting: Setting, pool: Executor) -> list[Row]:
    jobs = [
        (fleet, name, pool.submit(play, fleet, setting, CachePolicy.AUTO, batching=batching))
        for fleet in fleets
        for name, batching in PROVIDERS.items()
    ]
    return [(fleet, name, job.result()) for fleet, name, job in jobs]


def table(rows: Sequence[Row], live: Sequence[Result]) -> Iterator[str]:
    """`live` has each fleet's bills without `ready_within`."""
    without = {each.workload: each for each in live}
    cells = [
        (
            fleet.name,
            name,
            f"${played.bill:.2f}",
            f"{without[fleet.name].baselines[Baseline.ALL_5M] / played.bill:.2f}",
            f"{played.bill / without[fleet.name].planner - 1:+.1%}",
            f"{played.batched_calls / fleet.model_calls:.0%}",
            str(played.late_results),
        )
        for fleet, name, played in rows
    ]
    yield f"### With ready_within, and reads at {live[0].setting.read_price}\n"
    yield from aligned([_COLUMNS, ("---", *["--:"] * (len(_COLUMNS) - 1)), *cells])
