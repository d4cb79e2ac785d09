"""Estimates what is left of a run, in tokens and in time, from its schedule's record."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from heapq import merge
from itertools import islice, pairwise
from statistics import fmean

import sqlalchemy as sa

from warmcron.cache import batching, forecast, ttl_choice
from warmcron.cache.batching import Rates, Start, Work
from warmcron.cache.keepalive import is_warm
from warmcron.config.schedule import Schedule
from warmcron.config.timetable import timetable_of
from warmcron.context.plan import Place
from warmcron.runs.cache import prefixes
from warmcron.runs.definition import Catalog
from warmcron.runs.model import drafts, sizing
from warmcron.runs.state import Run
from warmcron.store.records import Attempt, BatchStats, Occurrence
from warmcron.store.schema import attempts, occurrences
from warmcron.store.states import AttemptState, Source, Ttl
from warmcron.store.transaction import Tx

CANCEL_GRACE = timedelta(minutes=2)  # for a cancelled batch to end, before its run goes on without it

_RECORDED_CALLS = 64
_ENOUGH_RUNS = 5  # to say more about a schedule's gaps than its timetable does, as where a gate skips
_SHARERS = 20  # bounds the work for a prefix that thousands of schedules share
_LOOKAHEAD = timedelta(days=366)
_FURTHER_CALLS = (2, 4, 8, 16)  # equally likely, in a run that has gone beyond its record
_ASSUMED_PAUSE = (10.0,)  # seconds

# The time that is kept for finishing live errs on the long side, since to be late is worse than to pay.
_LONGER_THAN_EVER = 3  # times the longest recorded run
_FEWEST_CALLS_KEPT = 10
_SLOW_TOKENS_A_SECOND = 30
_FIRST_TOKEN_SECONDS = 3
_LEAST_SHARE_KEPT = 0.1  # of the time from the due time on

_NEWEST_CALLS = (
    attempts.select()
    .where(
        attempts.c.schedule_id == sa.bindparam("key"),
        attempts.c.source == Source.SCHEDULED,
        attempts.c.state == AttemptState.ANSWERED,
    )
    .order_by(attempts.c.started_at.desc())
    .limit(_RECORDED_CALLS)
)
_NEWEST_OF_ALL = (
    occurrences.select()
    .where(occurrences.c.model_calls > 0, ~occurrences.c.trial)
    .order_by(occurrences.c.scheduled_for.desc())
    .limit(ttl_choice.HORIZON)
)


@dataclass(frozen=True)
class History:
    """A schedule's newest runs and model calls, the newest first."""

    runs: Sequence[Occurrence] = ()
    calls: Sequence[Attempt] = ()
    others: Sequence[Occurrence] = ()  # other schedules' runs, which stand in until it has one

    @classmethod
    def of(cls, tx: Tx, schedule_id: str) -> History:
        runs = prefixes.newest_called(tx, schedule_id)
        calls = tx.select(Attempt, _NEWEST_CALLS, key=schedule_id)
        return cls(runs, calls, () if calls else tx.select(Occurrence, _NEWEST_OF_ALL))

    @property
    def turns(self) -> list[tuple[Attempt, Attempt]]:
        """Each call with the one that followed it in the same transcript."""
        pairs = pairwise(reversed(self.calls))
        return [(a, b) for a, b in pairs if (a.session_id, a.epoch) == (b.session_id, b.epoch)]


def rates_of(run: Run, prompt_tokens: int) -> Rates:
    multiplier = float(run.registry.batch_multiplier)
    return Rates.of(run.model.tier(prompt_tokens), multiplier, cached=bool(run.plan.breakpoints))


def work_left(run: Run, history: History, stats: BatchStats, catalog: Catalog, now: datetime) -> Work:
    """The rest of a run, taken to go as its schedule's recent calls and runs went."""
    turns = history.turns
    growths = [later.prompt_tokens - earlier.prompt_tokens for earlier, later in turns]
    # Before a run went live, it may have waited hours for a batch that was never answered.
    pauses = [seconds_between(a.ended_at, b.started_at) for a, b in turns if b.batch_ttls or not a.batch_ttls]
    prompt = _next_prompt(run)
    rates = rates_of(run, prompt)
    # A call is sized at live prices, so its batch must not be able to cost more.
    is_affordable = rates.writes[Ttl.ONE_HOUR] * rates.batch_multiplier <= rates.write
    return Work(
        start=_history_start(run, rates, stats, now) or prefix_start(run, history, catalog, now),
        prompt=prompt,
        growth=max(fmean(growths or [forecast.ASSUMED_OUTPUT_TOKENS + forecast.ASSUMED_RESULT_TOKENS]), 0),
        output=fmean([each.output_tokens for each in history.calls] or [forecast.ASSUMED_OUTPUT_TOKENS]),
        calls=[min(each, _calls_allowed(run)) for each in _calls_left(run, history)],
        pauses=pauses or _ASSUMED_PAUSE,
        ttls=list(Ttl)
        if run.plans_cache and run.model.prices_one_hour and is_affordable
        else [Ttl.FIVE_MINUTES],
        is_first=run.last_call is None,
        in_batches=bool(run.last_call and run.last_call.batch_ttls),
    )


def ready_by(schedule: Schedule, due: datetime, deadline: datetime) -> datetime:
    """When a run must have ended. Batches cost it neither its `run_time` nor its next due time."""
    assert schedule.ready_within
    return min(due + schedule.ready_within, deadline, timetable_of(schedule).next_after(due) or deadline)


def go_live_at(run: Run, history: History, work: Work, due: datetime, ready: datetime) -> datetime:
    """The last moment to cancel a batch, and still do the rest of the run live by the time `ready`."""
    made, calls = run.progress.model_calls, _calls_allowed(run)
    if not _has_work(run):
        calls = min(calls, _LONGER_THAN_EVER)
    elif longest := max((each.model_calls for each in history.runs), default=0):
        calls = min(calls, max(_LONGER_THAN_EVER * longest - made, made, _FEWEST_CALLS_KEPT))
    timed = [seconds_between(each.started_at, each.ended_at) for each in history.calls if not each.batch_ttls]
    call = max(_FIRST_TOKEN_SECONDS + work.output / _SLOW_TOKENS_A_SECOND, fmean(timed or [0]))
    kept = timedelta(seconds=calls * (call + fmean(work.pauses)))
    return ready - max(kept, (ready - due) * _LEAST_SHARE_KEPT) - CANCEL_GRACE


def prefix_start(run: Run, history: History, catalog: Catalog, now: datetime) -> Start:
    """What a first call's prefix costs each way, once the schedule has kept to that way for a while.

    What is cached now would mislead: a prefix that only batches use never gets warm for a live call.
    """
    marks = [each for each in run.plan.breakpoints if prefixes.is_cacheable(each, run.model)]
    if not marks:
        return Start(0, 0)
    tokens, schedule = sizing.usual_tokens(marks[-1].size), run.schedule
    uses = sorted(each.scheduled_for for each in history.runs)
    if len(uses) < _ENOUGH_RUNS:
        uses = _due_times([schedule], now)
    live = _live_rate(run, uses, tokens)
    if run.definition.text_is_shared:
        shared = min(sizing.usual_tokens(run.plan.stops[Place.SHARED_TEXT].size), tokens)
        together = _live_rate(run, _due_times(catalog.sharers(schedule)[:_SHARERS], now), shared)
        live -= max(live - together, 0) * shared / tokens

    # No ping reaches the batches' cache, and batches that run side by side each write their own entry.
    tier, ttls = run.model.tier(tokens), list(Ttl) if run.model.prices_one_hour else [Ttl.FIVE_MINUTES]
    ttl = min(ttls, key=lambda each: ttl_choice.replay(uses, each, tier, ttl_choice.NO_PINGS))
    ttl = ttl if run.plans_cache else ttls[-1]
    warm = [batching.outlasts(ttl, seconds_between(earlier, later)) for earlier, later in pairwise(uses)]
    return Start(tokens, live, ttl, fmean(warm or [0]), prefix_ttl=ttl)


def _history_start(run: Run, rates: Rates, stats: BatchStats, now: datetime) -> Start | None:
    """Where the history is cached. None before the first reply."""
    last = run.last_call
    if last is None:
        return None
    tokens = run.session.tokens.cached if last.epoch == run.progress.epoch else 0
    if last.batch_ttls is None:
        return Start(tokens, rates.read if is_warm(run.keep_alive.warm_until, now) else rates.write)
    ttl, idle = last.batch_ttls.history, [seconds_between(last.ended_at, now)]
    return Start(tokens, rates.write, ttl, batching.warm_share(ttl, batching.latencies_of(stats), idle))


def _live_rate(run: Run, uses: Sequence[datetime], tokens: int) -> float:
    """The dollars that a token of a prefix costs a live run, with its share of the pings."""
    model = run.model if run.can_ping else replace(run.model, pings=False)
    kept = forecast.keeping(uses, model, max(tokens, 1), auto=run.plans_cache, longest=Ttl.ONE_HOUR)
    return min(kept.use_rate + kept.ping_rate, float(model.tier(tokens).write_5m)) / 1e6


def _due_times(schedules: Sequence[Schedule], now: datetime) -> list[datetime]:
    times = merge(*(timetable_of(each).times(now, now + _LOOKAHEAD) for each in schedules))
    return list(islice(times, ttl_choice.HORIZON + 2 * len(schedules)))


def _next_prompt(run: Run) -> int:
    """The likely tokens of the next request."""
    new = drafts.uncut_results(run)
    if run.session.tokens.messages:
        return sizing.size_of(run, new).likely.prompt_tokens
    size = run.plan.prefix_size - sum(run.plan.deferred_sizes)
    return sizing.usual_tokens(size + sum(each.size for each in (*run.messages, *new)))


def _calls_left(run: Run, history: History) -> list[int]:
    """Equally likely numbers of further calls. No record is so long that a run could not outlast it."""
    made = run.progress.model_calls
    if not _has_work(run):
        return [1]
    recorded = [each.model_calls - made for each in history.runs if each.model_calls > made]
    if recorded:
        return [*recorded, max(recorded) + _FURTHER_CALLS[0]]
    if made:
        return [each + made // 2 for each in _FURTHER_CALLS]
    return [forecast.ASSUMED_CALLS, *(each.model_calls for each in history.others)]


def _calls_allowed(run: Run) -> int:
    return max(run.model_call_limit - run.progress.model_calls, 1)


def _has_work(run: Run) -> bool:
    """Whether the run has tools that lead to another call."""
    return bool(set(run.schedule.tools) - {"remember"} or run.schedule.skills)


def seconds_between(start: datetime | None, end: datetime | None) -> float:
    return max((end - start).total_seconds(), 0) if start and end else 0
