"""Asks the planner whether a run's next call goes in a batch, and logs each change of its answer."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from statistics import median_high

from warmcron.budget.tracker import Headroom
from warmcron.cache import batching
from warmcron.cache.batching import BATCHED, Choice, Route
from warmcron.config.durations import format_duration
from warmcron.money import dollars
from warmcron.runs.actions import Routing
from warmcron.runs.batches import estimates, learning
from warmcron.runs.batches.estimates import History
from warmcron.runs.definition import Catalog
from warmcron.runs.state import Run
from warmcron.store.records import BatchStats, Occurrence
from warmcron.store.states import Reason, Source, Trigger
from warmcron.store.transaction import Tx

_ASK_AGAIN_EVERY = 8  # calls, in a run that is live; the turns between them read nothing more
# An untimed batch may never end. Where live runs share a warm prefix, it gets only as long as that lasts.
_WHILE_WARM = timedelta(minutes=45)
_FINAL = (Route.BY_HAND, Route.NOT_OFFERED, Route.BATCH_LATE, Route.BATCH_FAILED)
_WORDS = {
    Route.CHEAPER: "they are cheaper",
    Route.LEARNING: "they may be cheaper, and trying them will show it",
    Route.DEARER: "batches would save too little over warm live calls",
    Route.TOO_SLOW: "batches are too slow to pay in the time that there is",
    Route.NO_TIME: "no time is left for a batch",
    Route.UNPROVEN: "batches are unproven, and only one run at a time tries them, from its start",
    Route.ALLOWANCE_SPENT: "batches have lost money, and the allowance for trying them is spent for now",
    Route.CAP_CROWDED: "a batch would hold money for long that other runs may need",
    Route.BY_HAND: "someone is waiting for a run that was started by hand",
    Route.NOT_OFFERED: "the model's endpoint has no batches",
    Route.BATCH_LATE: "its batch did not end in time",
    Route.BATCH_FAILED: "its batch failed",
}


@dataclass(frozen=True)
class Timing:
    """When a run was due, and when its `run_time` ends its work."""

    now: datetime
    due: datetime
    deadline: datetime


def of_next_call(tx: Tx, run: Run, catalog: Catalog, headroom: Headroom) -> Routing | None:
    """The route of a run's next call, or None if it stays live without being weighed.

    A child has too little time of its own for batches, and someone is waiting for the answer to a question.
    """
    if not run.schedule.ready_within or run.session.source is not Source.SCHEDULED:
        return None
    before = run.progress.route
    if before in _FINAL or (before and before not in BATCHED and run.progress.model_calls % _ASK_AGAIN_EVERY):
        return None
    occurrence = tx.get(Occurrence, run.session.occurrence_id)
    if occurrence.trigger is Trigger.MANUAL:
        return live(Route.BY_HAND)
    if _is_crowded(headroom):
        return live(Route.CAP_CROWDED)
    timing = Timing(tx.now, occurrence.scheduled_for, run.deadline)
    return weigh(run, History.of(tx, run.schedule.id), learning.stats_of(tx, run), catalog, timing)


def weigh(run: Run, history: History, stats: BatchStats, catalog: Catalog, timing: Timing) -> Routing:
    """Choose between a batch and a live call. This reads nothing but its arguments."""
    now = timing.now
    if not run.model.batches:
        return live(Route.NOT_OFFERED)
    work = estimates.work_left(run, history, stats, catalog, now)
    ready = estimates.ready_by(run.schedule, timing.due, timing.deadline)
    go_live_at = estimates.go_live_at(run, history, work, timing.due, ready)
    rates = estimates.rates_of(run, work.prompt)
    choice = batching.choose(work, rates, stats, now, go_live_at, run.session.id)
    if batching.is_stale(stats, now) and work.is_first and work.start.live_rate < rates.write / 2:
        go_live_at = min(go_live_at, now + _WHILE_WARM)
    return Routing(choice, f"{_why(choice)} {_figures(choice, stats)}", go_live_at)


def live(route: Route) -> Routing:
    return Routing(choice := Choice(route), _why(choice))


def note(tx: Tx, run: Run, routing: Routing) -> None:
    """Record a route that the run takes, and log it if it is news: all but another reason to stay live."""
    choice, before = routing.choice, run.progress.route
    if Route.LEARNING in (choice.route, before):
        learning.explore(tx, run, routing.go_live_at if choice.route is Route.LEARNING else None)
    last = run.last_call.batch_ttls if run.last_call else None
    ttl, run.progress.route = choice.ttls.history if choice.ttls else None, choice.route.value
    has_changed = choice.route != before and (ttl or before in (None, *BATCHED))
    if has_changed or (ttl and last and ttl is not last.history):
        tx.log("batch.planned", run.session, route=choice.route, ttl=ttl, detail=routing.detail)


def _is_crowded(headroom: Headroom) -> bool:
    """Whether attempts in flight have reserved half of what is left under a cap that runs share."""
    shared = (each for each in headroom.balances if each.cap.reason is not Reason.COST_USD)
    return any(each.reserved and 2 * each.reserved > each.unspent - each.held for each in shared)


def _why(choice: Choice) -> str:
    how = f"in batches, cached for {choice.ttls.history}" if choice.ttls else "live"
    return f"Calls go {how}: {_WORDS[choice.route]}."


def _figures(choice: Choice, stats: BatchStats) -> str:
    """The prices that were weighed, and what had been measured."""
    live_usd, batch_usd = (
        dollars(Decimal(f"{each or 0:.4f}")) for each in (choice.live_usd, choice.batch_usd)
    )
    words = []
    if choice.route is not Route.NO_TIME:
        at_best = " at best" * (choice.route is Route.LEARNING)
        words.append(
            f"The rest of the run would cost about {live_usd} live, or {batch_usd}{at_best} in batches."
        )
    if not stats.latencies:
        return " ".join([*words, "No batch has been measured yet."])
    latency = format_duration(timedelta(seconds=round(median_high(stats.latencies))))
    reads, hits = round(stats.reads), round(stats.reads - stats.misses)
    found = f", and {hits} of {reads} have found their cache" if reads else ""
    return " ".join([*words, f"Batches take about {latency}{found}."])
