"""Advice to set `ready_within` on a schedule whose calls would cost less in batches."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import islice, pairwise

from warmcron.budget.registry import Registry
from warmcron.config.durations import format_duration
from warmcron.config.timetable import timetable_of
from warmcron.store.records import ZERO
from warmcron.store.states import Ttl
from warmcron.tools import tool as tools
from warmcron.views.advice.advice import Advice, Kind, advice_on, is_worthwhile
from warmcron.views.advice.edits import Editor
from warmcron.views.advice.record import MONTH, Record, RecordedRun
from warmcron.views.advice.sharing import Group

_BATCH_TIME = timedelta(minutes=5)  # allowed for each call; most take about two
_WORTH_BATCHING = Decimal("0.1")  # for a smaller share of the bill, the planner would stay live
_DEADLINES = [timedelta(hours=hours) for hours in (12, 6, 3, 2, 1, 0.5)]
_DUE_TIMES = 30  # among which the shortest gap is sought


def advise(group: Group, editor: Editor, registry: Registry, now: datetime) -> Iterator[Advice]:
    for record in group.records:
        if not _may_batch(record) or not (deadline := _deadline(record, now)):
            continue
        usd = _best_case(group, record, registry.batch_multiplier)
        if is_worthwhile([record], usd) and usd >= _WORTH_BATCHING * record.usd_a_month:
            within = format_duration(deadline)
            detail = (
                f"If nobody needs the result for {within}, its calls can go in batches, at half price. "
                "The figure is an upper bound: it assumes that every batched call finds its run's cache, and "
                "that hit rate has not been observed. Calls go live again if batches turn out dearer."
            )
            edits = [editor.set(record.schedule.id, "ready_within", within)]
            yield advice_on([record], Kind.COULD_WAIT, usd, "Let it wait", detail, edits, is_upper_bound=True)


def _may_batch(record: Record) -> bool:
    """Whether batches are possible and untried, and no person takes part in the runs."""
    if record.schedule.ready_within or not record.model.batches:
        return False
    devices = {name for name, tool in record.tools.items() if tool.kind is tools.Kind.DEVICE}
    turns = (turn for run in record.runs for turn in run.all_turns)
    return record.is_timed and not any(
        turn.waits or any(each.tool in devices for each in turn.results) for turn in turns
    )


def _deadline(record: Record, now: datetime) -> timedelta | None:
    """A round time within half the gap between runs, if each recorded run would fit into it in batches."""
    due = islice(timetable_of(record.schedule).times(now, now + 3 * MONTH), _DUE_TIMES)
    gap = min((later - earlier for earlier, later in pairwise(due)), default=timedelta(0))
    most = min(gap / 2, record.schedule.limits.run_time)
    needed = max(
        run.turns[-1].call.attempt.started_at - run.started_at + len(run.turns) * _BATCH_TIME
        for run in record.runs
    )
    return next((each for each in _DEADLINES if needed <= each <= most), None)


def _best_case(group: Group, record: Record, batch_multiplier: Decimal) -> Decimal:
    """The saving in a month at full hits. Children stay live, and each run writes its prefix anew."""

    def saved(run: RecordedRun) -> Decimal:
        first, calls = run.turns[0].call, sum(turn.call.usd for turn in run.turns)
        cold = first.at(first.tier.write_5m - first.tier.read, first.attempt.cache_read_tokens)
        cold -= first.at(
            first.tier.write(Ttl.ONE_HOUR) - first.tier.write_5m, first.attempt.cache_write_1h_tokens
        )
        pings = sum((ping.usd for turn in run.turns for ping in turn.pings), ZERO)
        return calls + pings - (calls + cold) * batch_multiplier

    usd, stayers = record.monthly(saved, lambda ping: ping.usd), set(group.cached) - {record.schedule.id}
    if shared := group.shared_tokens([record], stayers):
        # The others go on paying for the prefix, so only what this schedule adds to that bill is saved.
        usd -= record.monthly(
            lambda run: run.turns[0].call.prompt_usd(0, shared), lambda ping: ping.prompt_usd(0, shared)
        )
        usd += group.together_usd([record], stayers, shared) * record.runs_a_month
    return usd
