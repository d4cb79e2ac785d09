"""Advice to stop listing tools that are never called, since every request pays for their definitions."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

import sqlalchemy as sa

from warmcron.config.timetable import EPOCH
from warmcron.runs.tools.own_tools import REMEMBER
from warmcron.store.records import ScheduleState
from warmcron.store.schema import events
from warmcron.store.states import DONE
from warmcron.store.transaction import Tx
from warmcron.views.advice import tool_lists
from warmcron.views.advice.advice import Advice, Kind, advice_on, is_worthwhile, listed
from warmcron.views.advice.edits import Editor
from warmcron.views.advice.record import CALL_ENDINGS, Record, is_enough
from warmcron.views.advice.sharing import Group

_MOST_CALLS = 100_000  # of all schedules, that are searched for the rare use of a tool


class _Option(NamedTuple):
    usd: Decimal
    leavers: list[Record]
    dropped: frozenset[str]
    tokens: int


def advise(tx: Tx, groups: Sequence[Group], editor: Editor) -> Iterator[Advice]:
    records = [record for group in groups for record in group.records]
    unused = {each.schedule.id: names for each in records if (names := _lately_unused(tx, each))}
    edited_at = {each.schedule.id: each.edited_at for each in records}
    for name, tool, called_at in _last_calls(tx, list(unused)):
        if called_at > (edited_at[name] or EPOCH):
            unused[name] -= {tool}
    for group in groups:
        for option in _best_options(group, unused):
            yield _worded(option, editor)


def _lately_unused(tx: Tx, record: Record) -> frozenset[str]:
    """The tools that no run of the record called. A run that did not get through its work proves nothing."""
    if not is_enough([run for run in record.runs if run.occurrence.status in DONE]):
        return frozenset()
    called = {result.tool for run in record.runs for turn in run.all_turns for result in turn.results}
    if (state := tx.find(ScheduleState, record.schedule.id)) and state.memory:
        called.add(REMEMBER.name)  # without the tool, a run is not shown its memory
    return frozenset(tool_lists.droppable(record) - called)


def _last_calls(tx: Tx, names: Sequence[str]) -> list[tuple[str, str, datetime]]:
    """When each of these schedules last called each tool, by all the events that retention has kept."""
    if not names:
        return []
    ended = events.c.event.in_(CALL_ENDINGS)
    ids = sa.select(events.c.id).where(events.c.event == CALL_ENDINGS[0]).order_by(events.c.id.desc())
    horizon = tx.scalar(ids.offset(_MOST_CALLS).limit(1)) or 0
    # PostgreSQL's JSON functions refuse a NUL, which any tool's error can hold.
    tool = (
        sa.func.substring(events.c.fields, sa.literal('"tool":"([^"]*)"'))
        if tx.is_shared
        else sa.func.json_extract(events.c.fields, sa.literal("$.tool"))
    ).label("tool")
    calls = sa.select(events.c.schedule_id, tool, sa.func.max(events.c.timestamp))
    calls = calls.where(ended, events.c.id > horizon, events.c.schedule_id.in_(names))
    return [tuple(row) for row in tx.connection.execute(calls.group_by(events.c.schedule_id, tool))]


def _best_options(group: Group, unused: Mapping[str, frozenset[str]]) -> Iterator[_Option]:
    """Choose for each schedule between dropping what all can spare, together, and all that it can spare."""
    waiting = [each for each in group.records if unused.get(each.schedule.id)]
    gone: set[str] = set()
    tried: set[frozenset[str]] = set()  # in vain; fewer leavers would share less, and do no better
    while waiting:
        spare, options = [unused[each.schedule.id] for each in waiting], []
        for dropped in dict.fromkeys([frozenset.intersection(*spare), spare[0]]):
            leavers = [each for each in waiting if dropped <= unused[each.schedule.id]]
            if dropped and dropped not in tried and (option := _priced(group, leavers, dropped, gone)):
                options.append(option)
            else:
                tried.add(dropped)
        if best := max(options, key=lambda each: each.usd, default=None):
            yield best
            gone.update(each.schedule.id for each in best.leavers)
        waiting = [each for each in waiting[1:] if each.schedule.id not in gone]


def _priced(
    group: Group, leavers: list[Record], dropped: frozenset[str], gone: Collection[str]
) -> _Option | None:
    """An option, if it pays whether or not the schedules in `gone` follow their own advice."""
    tokens = tool_lists.dropped_tokens(leavers[0], dropped)
    stayers = frozenset(group.cached).difference(each.schedule.id for each in leavers)
    savings = [
        tool_lists.saving(group, leavers, each, tokens) for each in {stayers, stayers.difference(gone)}
    ]
    usd = min(each or Decimal(0) for each in savings)
    return _Option(usd, leavers, dropped, tokens) if is_worthwhile(leavers, usd) else None


def _worded(option: _Option, editor: Editor) -> Advice:
    usd, leavers, dropped, tokens = option
    tools, them = (
        ("a tool that is", "it") if len(dropped) == 1 else (f"{len(dropped):,} tools that are", "them")
    )
    detail = (
        f"No run called {listed(sorted(dropped))}, and every request carries about {tokens:,} tokens "
        f"for {them}. Keep any tool that is there for a rare day."
    )
    if len(leavers) > 1:
        detail += " Change these schedules together, so that they go on sharing a prefix."
    lists = [tool_lists.without(each, dropped) for each in leavers]
    edits = editor.set_for_all([each.schedule.id for each in leavers], "tools", lists)
    return advice_on(leavers, Kind.UNUSED_TOOLS, usd, f"Drop {tools} never called", detail, edits)
