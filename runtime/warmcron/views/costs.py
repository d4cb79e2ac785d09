"""Where the money went, by schedule and by `cache_source`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from warmcron.config.names import file_of
from warmcron.store.records import LIVE_CHECK, ZERO
from warmcron.store.schema import attempts, occurrences, schedules
from warmcron.store.states import DONE, RAN, Source, Status
from warmcron.store.transaction import Tx
from warmcron.views import baselines
from warmcron.views.baselines import PINGS, Comparison, Replayed
from warmcron.views.occurrences import Selection

# Each with its upper end in seconds. The last two ends are the lifetimes of a cache entry.
_GAPS = {"under_1m": 60, "1m_to_5m": 300, "5m_to_1h": 3600, "over_1h": float("inf")}
_NOTHING: sa.ColumnElement[int] = sa.literal_column("0")
_TOKENS = {
    "input_tokens": attempts.c.input_tokens,
    "output_tokens": attempts.c.output_tokens,
    "cache_read_input_tokens": attempts.c.cache_read_tokens,
    "cache_write_input_tokens": attempts.c.cache_write_5m_tokens + attempts.c.cache_write_1h_tokens,
}
_SUMS = {
    "cost_usd": attempts.c.cost_usd,
    "miss_usd": attempts.c.miss_usd,
    "estimated_usd": sa.case((attempts.c.estimated, attempts.c.cost_usd), else_=_NOTHING),
    "web_search_usd": attempts.c.web_search_usd,
    "web_searches": attempts.c.web_searches,
    # Nobody counted an estimate's tokens.
    **{name: sa.case((attempts.c.estimated, _NOTHING), else_=count) for name, count in _TOKENS.items()},
}


@dataclass(frozen=True)
class Traffic:
    """The cost, tokens and cache use of a group of attempts."""

    cost_usd: Decimal
    miss_usd: Decimal  # the part of it that cache misses added
    estimated_usd: Decimal  # the part charged for calls whose usage is not known
    web_search_usd: Decimal  # the part paid for searches
    web_searches: int
    attempts: int
    input_tokens: int
    output_tokens: int
    cache_read_input_tokens: int
    cache_write_input_tokens: int
    read_share: float | None  # of the prompt tokens; a schedule's leaves out its pings
    gaps: dict[str, int]  # between the starts of a session's calls
    comparison: Comparison


@dataclass(frozen=True)
class SourceCosts(Traffic):
    cache_source: Source


@dataclass(frozen=True)
class ScheduleCosts(Traffic):
    schedule_id: str
    ping_usd: Decimal
    occurrences: int  # that ran to an end
    success_rate: float | None
    calls_per_occurrence: float | None  # its children's included
    sources: list[SourceCosts]


def costs(tx: Tx, selection: Selection) -> list[ScheduleCosts]:
    """Each schedule's costs, the dearest first. Money counts by when its request was sent."""
    sums = _sums(tx, selection)
    of_status = _with_status(selection)
    wanted = set(tx.connection.scalars(of_status)) if selection.statuses else None
    replayed = defaultdict(list)
    for each in baselines.replay(tx, sums.keys() - {LIVE_CHECK}, selection):
        if wanted is None or each.attempt.occurrence_id in wanted:
            replayed[each.attempt.schedule_id].append(each)
    ended = _endings(tx, selection)
    report = [_schedule(name, by_source, ended[name], replayed[name]) for name, by_source in sums.items()]
    return sorted(report, key=lambda each: (-each.cost_usd, each.schedule_id))


def total_usd(report: Iterable[ScheduleCosts]) -> Decimal:
    return sum((each.cost_usd for each in report), ZERO)


def by_file(report: Iterable[ScheduleCosts]) -> dict[str, list[ScheduleCosts]]:
    """Each schedule alone, and each fleet's members together, the dearest first."""
    files = defaultdict(list)
    for each in report:
        files[file_of(each.schedule_id)].append(each)
    return dict(sorted(files.items(), key=lambda file: -total_usd(file[1])))


def pruned_usd(tx: Tx, selection: Selection) -> Decimal:
    """The spend that `costs` leaves out, because retention has deleted the attempts."""
    # In the WHERE clause, `pruned` would draw SQLite to an index that holds nearly every occurrence.
    total = sa.select(sa.func.sum(occurrences.c.cost_usd).filter(occurrences.c.pruned))
    total = total.where(*selection.tests())
    return tx.scalar(total) or ZERO


def _with_status(selection: Selection) -> Any:
    tests = selection.of_schedule(occurrences.c.schedule_id)
    return sa.select(occurrences.c.id).where(occurrences.c.status.in_(selection.statuses), *tests)


def _names(selection: Selection) -> Any:
    """The ids of the selected schedules. Naming them lets an index on schedule and time skip older rows."""
    if selection.schedule_id and not selection.is_fleet:
        return [selection.schedule_id]
    names = sa.select(schedules.c.id).where(*selection.of_schedule(schedules.c.id))
    return names if selection.schedule_id else names.union_all(sa.select(sa.literal(LIVE_CHECK)))


def _endings(tx: Tx, selection: Selection) -> dict[str, Counter[Status]]:
    kinds = (occurrences.c.schedule_id, occurrences.c.status)
    tally = sa.select(*kinds, sa.func.count().filter(~occurrences.c.pruned)).group_by(*kinds)
    # Naming the statuses also lets the index skip older rows, and it then gives the groups in order.
    named = (kinds[0].in_(_names(selection)), kinds[1].in_(RAN), ~occurrences.c.trial)
    ended: dict[str, Counter[Status]] = defaultdict(Counter)
    for name, status, count in tx.connection.execute(tally.where(*named, *selection.tests())):
        ended[name][status] = count
    return ended


def _sums(tx: Tx, selection: Selection) -> dict[str, dict[Source, dict[str, Any]]]:
    gap, start, counts = attempts.c.gap_seconds, float("-inf"), []
    for name, end in _GAPS.items():
        counts.append(sa.func.count().filter(gap >= start, gap < end).label(name))
        start = end
    statement = (
        sa.select(attempts.c.schedule_id, attempts.c.source, sa.func.count().label("attempts"), *counts)
        .add_columns(*(sa.func.sum(column).label(name) for name, column in _SUMS.items()))
        .where(attempts.c.schedule_id.in_(_names(selection)), *selection.within(attempts.c.started_at))
        .where(*([attempts.c.occurrence_id.in_(_with_status(selection))] if selection.statuses else []))
        .group_by(attempts.c.schedule_id, attempts.c.source)
    )
    sums: dict[str, dict[Source, dict[str, Any]]] = defaultdict(dict)
    for row in tx.connection.execute(statement).mappings():
        sums[row["schedule_id"]][row["source"]] = dict(row)
    return sums


def _schedule(
    name: str, sums: dict[Source, dict[str, Any]], ended: Counter[Status], replayed: Sequence[Replayed]
) -> ScheduleCosts:
    sources = [
        SourceCosts(
            cache_source=source,
            **_traffic([sums[source]], [each for each in replayed if each.attempt.source is source]),
        )
        for source in Source
        if source in sums
    ]
    ran = ended.total()
    calls = sum(each.attempts for each in sources if each.cache_source in (Source.SCHEDULED, Source.CHILD))
    working = [row for source, row in sums.items() if source not in PINGS]
    traffic = _traffic(list(sums.values()), replayed)
    traffic["read_share"] = _read_share(working)
    return ScheduleCosts(
        **traffic,
        schedule_id=name,
        ping_usd=sum((each.cost_usd for each in sources if each.cache_source in PINGS), ZERO),
        occurrences=ran,
        success_rate=round(sum(ended[status] for status in DONE) / ran, 4) if ran else None,
        calls_per_occurrence=round(calls / ran, 2) if ran else None,
        sources=sources,
    )


def _traffic(rows: Sequence[dict[str, Any]], replayed: Sequence[Replayed]) -> dict[str, Any]:
    totals = {name: sum(row[name] for row in rows) for name in ("attempts", *_SUMS)}
    return {
        # PostgreSQL sums whole numbers as decimals.
        **{name: total if name.endswith("_usd") else int(total) for name, total in totals.items()},
        "read_share": _read_share(rows),
        "gaps": {name: sum(row[name] for row in rows) for name in _GAPS},
        "comparison": baselines.compare(replayed),
    }


def _read_share(rows: Sequence[dict[str, Any]]) -> float | None:
    read = sum(row["cache_read_input_tokens"] for row in rows)
    prompt = read + sum(row["input_tokens"] + row["cache_write_input_tokens"] for row in rows)
    return round(float(read / prompt), 4) if prompt else None
