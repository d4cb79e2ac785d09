"""Gathers the advice on the dearest schedules, within a bound on what is read."""

from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import sqlalchemy as sa

from warmcron.config.schedule import Schedule
from warmcron.errors import WarmcronError
from warmcron.runs.definition import Catalog, prefix_key
from warmcron.store.schema import attempts, schedules
from warmcron.store.transaction import Mask, Tx
from warmcron.views.advice import opening_reads, refusals, unused_tools, waiting
from warmcron.views.advice.advice import Advice
from warmcron.views.advice.edits import Editor
from warmcron.views.advice.fleets import by_file
from warmcron.views.advice.record import Record, record_of
from warmcron.views.advice.sharing import Group

# These keep a report to a fraction of a second.
MOST_SCHEDULES = 50
_MOST_CALLS = 5_000  # model calls, in all their records
_MOST_RANKED = 10_000  # requests, by which the dearest schedules are found


@dataclass(frozen=True)
class Report:
    advice: list[Advice]  # the largest saving first
    judged: int  # schedules with enough of a record
    unread: int  # schedules that the bounds left out


def advise(tx: Tx, catalog: Catalog, schedule_id: str | None = None) -> Report:
    """Advise on a schedule, a fleet or all. One that is disabled or paused costs nothing, and gets none."""
    paused = set(tx.connection.scalars(sa.select(schedules.c.id).where(schedules.c.paused.is_not(None))))
    active = {
        name: each for name, each in catalog.config.schedules.items() if each.enabled and name not in paused
    }
    asked = {name for name, each in active.items() if schedule_id in (None, name, each.fleet)}
    if schedule_id:
        key = prefix_key(active[min(asked)]) if asked else None
        active = {name: each for name, each in active.items() if prefix_key(each) == key}
    ranked = [active[name] for name in _dearest_first(tx, list(active), asked)]
    records, read = _records(tx, catalog, ranked)
    groups, editor = _groups(tx, ranked, records), Editor(catalog.config)
    found = list(unused_tools.advise(tx, groups, editor))
    for group in groups:
        found += refusals.advise(group, editor, tx.mask)
        found += opening_reads.advise(group, editor)
        found += waiting.advise(group, editor, catalog.registry, tx.now)
    found = [_masked(each, tx.mask) for each in by_file(found, records) if asked.intersection(each.schedules)]
    return Report(
        advice=sorted(found, key=lambda each: (-each.usd_per_month, each.schedules)),
        judged=sum(each.schedule.id in asked for each in records),
        unread=0 if schedule_id else len(ranked) - read,
    )


def _dearest_first(tx: Tx, names: Sequence[str], first: Container[str]) -> list[str]:
    newest = sa.select(attempts.c.schedule_id, attempts.c.cost_usd).order_by(attempts.c.id.desc())
    recent = newest.limit(_MOST_RANKED).subquery()
    sums = sa.select(recent.c.schedule_id, sa.func.sum(recent.c.cost_usd)).group_by(recent.c.schedule_id)
    spent = {name: usd for name, usd in tx.connection.execute(sums)}  # noqa: C416 - rows
    return sorted(names, key=lambda name: (name not in first, -spent.get(name, 0)))


def _records(tx: Tx, catalog: Catalog, ranked: Sequence[Schedule]) -> tuple[list[Record], int]:
    """The records of the first schedules, and the number of schedules that were looked at."""
    records: list[Record] = []
    calls = 0
    for read, schedule in enumerate(ranked):
        if read == MOST_SCHEDULES or calls >= _MOST_CALLS:
            return records, read
        with suppress(WarmcronError):  # a broken skill or a lost blob leaves the schedule without a record
            if record := record_of(tx, catalog.define(schedule)):
                records.append(record)
                calls += sum(len(run.all_turns) for run in record.runs)
    return records, len(ranked)


def _groups(tx: Tx, active: Sequence[Schedule], records: Sequence[Record]) -> list[Group]:
    members, recorded = defaultdict(list), defaultdict(list)
    for schedule in active:
        members[prefix_key(schedule)].append(schedule)
    for record in records:
        recorded[prefix_key(record.schedule)].append(record)
    return [Group(tx, members[key], each) for key, each in recorded.items()]


def _masked(advice: Advice, mask: Mask) -> Advice:
    edits = [
        replace(each, file=mask(each.file), old=each.old and mask(each.old), new=mask(each.new))
        for each in advice.edits
    ]
    return replace(advice, title=mask(advice.title), detail=mask(advice.detail), edits=edits)
