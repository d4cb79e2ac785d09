"""The results as Markdown tables."""

from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from benchmarks.cost.baselines import Baseline
from benchmarks.cost.measure import Result
from benchmarks.cost.workloads import Kind

_COLUMNS = ("Workload", "Floor", *Baseline, "**auto**", "Bill", "Against the best", "Pings in, between runs")


def over_floor(result: Result) -> list[float]:
    """Each baseline's bill and then the planner's, as multiples of the floor."""
    return [float(bill / result.floor) for bill in (*result.baselines.values(), result.planner)]


def tables(results: Sequence[Result]) -> Iterator[str]:
    for setting in dict.fromkeys(result.setting for result in results):
        chosen = [result for result in results if result.setting == setting]
        shapes = [result for result in chosen if result.kind is Kind.SCHEDULE]
        means = [geometric_mean(column) for column in zip(*map(over_floor, shapes), strict=True)]
        rows = [_COLUMNS, ("---", *["--:"] * (len(_COLUMNS) - 1)), *map(_row, shapes)]
        rows += [("**geometric mean**", "", *_ratios(means), "", "", "")] if means else []
        rows += [_row(result) for result in chosen if result.kind is not Kind.SCHEDULE]
        yield f"### Reads at {setting.read_price}, refresh {setting.refresh}\n"
        yield from aligned(rows)
        if means:
            yield f"\nOn the schedules, all 5m costs {means[0] / means[-1]:.2f} times as much as auto."
        yield ""


def _row(result: Result) -> tuple[str, ...]:
    return (
        result.workload,
        f"${result.floor:.2f}",
        *_ratios(over_floor(result)),
        f"${result.planner:.2f}",
        f"{result.planner / min(result.baselines.values()) - 1:+.1%}",
        f"{result.pings_in_runs}, {result.pings_between_runs}",
    )


def _ratios(ratios: Sequence[float]) -> list[str]:
    return [*(f"{ratio:.2f}" for ratio in ratios[:-1]), f"**{ratios[-1]:.2f}**"]


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *cells in rows:
        yield f"| {' | '.join([name.ljust(first), *map(str.rjust, cells, widths, strict=False)])} |"
