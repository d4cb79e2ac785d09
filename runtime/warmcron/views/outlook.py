"""What lies ahead for each schedule: its next times, its cache plan and its likely cost."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time, timedelta
from decimal import Decimal
from functools import cache
from heapq import merge
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

from warmcron.budget.pricing import token_price
from warmcron.budget.usage import Tokens
from warmcron.cache import forecast
from warmcron.cache.forecast import StretchForecast
from warmcron.cache.ttl_choice import HORIZON, bursts
from warmcron.config.durations import format_duration
from warmcron.config.schedule import CachePolicy, Schedule
from warmcron.config.timetable import Cron, Timetable, describe_triggers, timetable_of
from warmcron.config.values import MAX_DECIMAL_PLACES
from warmcron.context.plan import Breakpoint, Place
from warmcron.runs.batches import estimates, learning, routing
from warmcron.runs.batches.estimates import History
from warmcron.runs.batches.routing import Timing
from warmcron.runs.cache.prefixes import is_cacheable, known, newest_called
from warmcron.runs.definition import Catalog
from warmcron.runs.lifecycle import deadlines
from warmcron.runs.model.sizing import usual_tokens
from warmcron.runs.start import allowance
from warmcron.runs.state import Run, can_ping
from warmcron.store.records import ZERO, BatchStats, Occurrence
from warmcron.store.schema import occurrences
from warmcron.store.states import NO_NEWS, Ttl
from warmcron.store.transaction import Tx
from warmcron.tools.sandbox import kernel, wording
from warmcron.tools.sandbox import mistakes as sandbox_mistakes
from warmcron.tools.tool import Tool
from warmcron.tools.toolset import Toolset
from warmcron.views import cap_advice, trigger_notes
from warmcron.views.occurrences import Selection

DAYS = 30
_NEXT_TIMES = 3
_SHARERS = 20  # named, and replayed together; bounds the work for a prefix that thousands share
_RECORDED = 100
_ENOUGH_RECORDED = 3
_LOOKAHEAD = timedelta(days=366 * HORIZON)
_TTL_WORDS = {Ttl.FIVE_MINUTES: "five minutes", Ttl.ONE_HOUR: "an hour"}


@dataclass(frozen=True)
class Forecast:
    due_times: int  # in the coming DAYS
    usd: Decimal
    at_most_usd: Decimal  # by the schedule's own caps
    assumes: str
    usd_a_run: Decimal


@dataclass(frozen=True)
class Outlook:
    schedule_id: str
    enabled: bool
    model: str
    timetable: str
    next_times: list[datetime]  # in the schedule's zone
    notes: list[str]
    cache_plan: str | None = None  # this and the rest are for enabled schedules
    shares_prefix_with: Sequence[str] = ()
    forecast: Forecast | None = None
    batch_plan: str | None = None  # where it has `ready_within`
    sandbox: str | None = None  # where any of its tools has one
    fleet: str | None = None  # whose members all have this outlook, each with an equal share of the forecast


def outlooks(
    tx: Tx | None, catalog: Catalog, tools: Mapping[str, Sequence[Tool]], now: datetime
) -> list[Outlook]:
    """The outlook of every schedule. A journal, if there is one, refines the forecasts.

    `tools` has the tools of each enabled file's first schedule, without those of MCP servers.
    """
    planner, found = _Planner(catalog, tools, now), list[Outlook]()
    for members in map(catalog.config.named, catalog.config.written):
        first = planner.outlook(tx, members[0])
        found += (replace(first, schedule_id=each.id, fleet=each.fleet) for each in members)
    return found


class _Planner:
    def __init__(self, catalog: Catalog, tools: Mapping[str, Sequence[Tool]], now: datetime) -> None:
        self._catalog, self._now = catalog, now
        self._coming = cache(lambda timetable: list(islice(timetable.times(now, now + _LOOKAHEAD), HORIZON)))
        self._count = cache(lambda timetable: _due_times(timetable, now))
        self._runs: dict[str, Run] = {}
        self._users: defaultdict[object, list[Schedule]] = defaultdict(list)
        for name, described in tools.items():
            definition = catalog.define(schedule := catalog.config.schedules[name])
            self._runs[name] = allowance.unstarted_run(catalog, definition, described, now)
            for key in {_key(schedule, each) for each in self._cacheable(schedule)}:
                self._users[key].append(schedule)

    def outlook(self, tx: Tx | None, schedule: Schedule) -> Outlook:
        timetable = timetable_of(schedule)
        times = [due.astimezone(ZoneInfo(schedule.timezone)) for due in self._coming(timetable)[:_NEXT_TIMES]]
        notes = timetable.notes() + ([] if times or schedule.takes_events else ["It has no due time left."])
        head = (schedule.id, schedule.enabled, schedule.model, describe_triggers(schedule), times, notes)
        if not schedule.enabled:
            return Outlook(*head)
        marks, stretches = self._cacheable(schedule), self._stretches(schedule)
        sharers = self._users[_key(schedule, marks[0])][: _SHARERS + 1] if marks else []
        others = [each.fleet or each.id for each in sharers if each.id != schedule.id][:_SHARERS]
        recorded = _recorded(tx, schedule) if tx else []
        cold_usd = self._assumed_run(schedule, prefix_tokens=0)[0]
        notes += cap_advice.notes(self._runs[schedule.id], self._catalog.config, recorded, cold_usd)
        if (hosts := self._runs[schedule.id].definition.toolset.named_hosts) is not None:
            notes.append(
                f"It reads private data, so fetch reaches only links that it is shown, and these hosts: "
                f"{', '.join(hosts) or 'none'}. Set options.fetch_hosts to change that."
            )
        notes += trigger_notes.notes(self._catalog.config, schedule)
        forecast = self._forecast(tx, schedule, stretches, recorded)
        may_batch = schedule.ready_within and (times or schedule.takes_events)
        batch_plan = self._describe_batch_plan(tx, schedule) if may_batch else None
        notes += self._fleet_notes(schedule, forecast)
        notes += sandbox_mistakes.notes(self._catalog.config, schedule)
        sandbox = _describe_sandbox(self._catalog.define(schedule).toolset.for_occurrence("OCCURRENCE"))
        cache_plan = self._describe_cache_plan(schedule, stretches)
        if self._starts_on_an_hour(tx, schedule) and stretches[-1][1].ttl is not Ttl.ONE_HOUR:
            cache_plan += " Its first run asks for an hour, as any new prefix does."
        return Outlook(*head, cache_plan, others, forecast, batch_plan, sandbox)

    def _fleet_notes(self, first: Schedule, share: Forecast) -> Iterator[str]:
        members = self._members(first)
        if len({each.workspace for each in members}) < len(members) and not first.fresh_workspace:
            yield "Its members share a workspace. For one each, put {name} in workspace."
        if len(members) > 1 and share.usd == share.at_most_usd > 0:
            yield "Its daily and monthly caps cover all members together, and look too small for them."

    def _members(self, schedule: Schedule) -> Sequence[Schedule]:
        return self._catalog.config.named(schedule.fleet or schedule.id)

    def _describe_batch_plan(self, tx: Tx | None, schedule: Schedule) -> str:
        """What the planner would choose for the first call of the next occurrence, from what it knows now."""
        run, due = self._runs[schedule.id], next(iter(self._coming(timetable_of(schedule))), self._now)
        deadline, _ = deadlines.from_start(run.definition, None, due)
        history = History.of(tx, schedule.id) if tx else History()
        stats = learning.stats_of(tx, run) if tx else BatchStats(id=schedule.model)
        stats.explorer_until = None  # whose turn it will be is not known
        words = routing.weigh(run, history, stats, self._catalog, Timing(due, due, deadline)).detail
        allowed = estimates.ready_by(schedule, due, deadline) - due
        if allowed == schedule.ready_within:
            return words
        limit = "limits.run_time" if allowed == deadline - due else "its next due time"
        return f"{words} Batches can use only {format_duration(allowed)} of ready_within, because of {limit}."

    def _cacheable(self, schedule: Schedule) -> list[Breakpoint]:
        model = self._catalog.registry.models[schedule.model]
        return [each for each in self._runs[schedule.id].plan.breakpoints if is_cacheable(each, model)]

    def _starts_on_an_hour(self, tx: Tx | None, schedule: Schedule) -> bool:
        """Whether the prefix is new, and so has no gaps on record from which to choose five minutes."""
        run = self._runs[schedule.id]
        is_new = not (tx and (known(tx, run) or newest_called(tx, schedule.id)))
        return is_new and run.model.prices_one_hour and bool(self._cacheable(schedule))

    def _stretches(self, schedule: Schedule) -> list[tuple[int, StretchForecast]]:
        model, longest = self._catalog.registry.models[schedule.model], Ttl.ONE_HOUR
        model = replace(model, pings=can_ping(self._runs[schedule.id].plan, model))
        marks, stretches = self._cacheable(schedule), []
        for mark, (start, end) in zip(
            marks, pairwise([0, *(usual_tokens(m.size) for m in marks)]), strict=True
        ):
            users = self._users[_key(schedule, mark)][:_SHARERS]
            upstream = self._catalog.config.pipelines.upstream
            causes = (cause for each in (schedule, *users) for cause in islice(upstream(each), _SHARERS))
            due = merge(*map(self._coming, dict.fromkeys(map(timetable_of, causes))))
            auto = schedule.cache.policy is CachePolicy.AUTO
            kept = forecast.keeping(
                list(islice(bursts(due), HORIZON)), model, end, auto=auto, longest=longest
            )
            stretches.append((end - start, kept))
            longest = kept.ttl
        return stretches

    def _describe_cache_plan(
        self, schedule: Schedule, stretches: Sequence[tuple[int, StretchForecast]]
    ) -> str:
        if schedule.cache.policy is CachePolicy.OFF:
            return "Caching is off."
        model = self._catalog.registry.models[schedule.model]
        if not model.markers:
            return "The provider decides by itself what to cache."
        if not stretches:
            least = model.min_cacheable_tokens
            return f"Its prefix is under the model's minimum of {least:,} tokens, so only history is cached."
        kept = stretches[-1][1]
        subject = f"Its prefix of about {sum(tokens for tokens, _ in stretches):,} tokens"
        subject += f" is cached for {_TTL_WORDS[kept.ttl]}"
        if any(each.webhook for each in self._catalog.config.pipelines.upstream(schedule)):
            return f"{subject} at first, and then for as long as suits the gaps between its events."
        if kept.warm_share < 0.5:
            when = "once for all members at each due time" if schedule.fleet else "again for each run"
            return f"{subject} and written {when}, as the runs are far apart."
        pings = round(kept.pings / kept.warm_share)
        how = f"is kept warm by {pings} ping{'s' * (pings != 1)}" if pings else "stays warm"
        return f"{subject} and {how} between runs{', unless it skips many' * schedule.may_skip}."

    def _forecast(
        self,
        tx: Tx | None,
        schedule: Schedule,
        stretches: list[tuple[int, StretchForecast]],
        recorded: list[Occurrence],
    ) -> Forecast:
        first_call, pings = forecast.prefix_usd(stretches)
        if (size := len(self._members(schedule))) > 1:  # one member pays for the prefix, and the rest read it
            tokens = sum(tokens for tokens, _ in stretches)
            read = float(
                token_price(self._catalog.registry.models[schedule.model], Tokens(cache_read=tokens))
            )
            first_call, pings = (first_call + (size - 1) * read) / size, pings / size
        ran = sum(each.model_calls > 0 for each in recorded)
        if len(recorded) >= _ENOUGH_RECORDED and ran:
            usd = (float(sum(each.cost_usd for each in recorded)) + pings * ran) / len(recorded)
            assumes = f"the mean of its last {len(recorded)} occurrences, {ran} of which called the model"
        else:
            usd, assumes = self._assumed_run(schedule, sum(tokens for tokens, _ in stretches))
            usd += first_call + pings
        causes, limits = list(self._catalog.config.pipelines.upstream(schedule)), schedule.limits
        due = sum(self._count(timetable_of(each)) for each in causes)
        if hooked := [each.id for each in causes if each.webhook]:
            events = trigger_notes.events_since(tx, hooked, self._now - timedelta(days=DAYS)) if tx else 0
            due += events
            assumes += f"; as many webhook events as in the last {DAYS} days" * bool(events)
        if schedule.after:
            assumes += f"; that {schedule.after} always succeeds"
        caps = (None if hooked else size * due * limits.cost_usd, DAYS * limits.daily_usd, limits.monthly_usd)
        at_most = round(min(cap for cap in caps if cap is not None) / size, MAX_DECIMAL_PLACES)
        likely = min(round(Decimal(usd * due), 4), at_most)
        return Forecast(due, likely, at_most, assumes, min(round(Decimal(usd), 6), limits.cost_usd))

    def _assumed_run(self, schedule: Schedule, prefix_tokens: int) -> tuple[float, str]:
        plan, toolset = self._runs[schedule.id].plan, self._catalog.define(schedule).toolset
        works = set(schedule.tools) - {"remember"}
        calls = min(forecast.ASSUMED_CALLS if works else 1, schedule.limits.model_calls)
        model, opening_tokens = self._catalog.registry.models[schedule.model], plan.stops[Place.PROMPT].size
        usd = forecast.run_usd(
            model, calls, usual_tokens(opening_tokens), prefix_tokens, cached=bool(plan.breakpoints)
        )
        assumes = [
            f"{calls} call{'s' * (calls != 1)} a run, of {forecast.ASSUMED_OUTPUT_TOKENS} output tokens"
        ]
        assumes += [f"{forecast.ASSUMED_RESULT_TOKENS:,} tokens of results a turn"] * (calls > 1)
        assumes += ["a gate that never skips"] * bool(schedule.gate)
        assumes += ["news at every run"] * bool(schedule.sources and schedule.only_on_change)
        assumes += ["no tokens for the sources' news"] * bool(schedule.sources)
        assumes += ["no batches"] * bool(schedule.ready_within)
        assumes += ["no children"] * ("delegate" in works)
        assumes += ["no tokens for the MCP tools' definitions"] * bool(toolset.servers)
        return usd, "; ".join(assumes)


def _describe_sandbox(toolset: Toolset) -> str | None:
    holders = defaultdict(list)
    for name in sorted(toolset.boundaries):
        if boundary := toolset.boundary(name):
            holders[wording.allowed(boundary)].append(name)
    parts = [f"For {', '.join(names)}: {allowed}" for allowed, names in holders.items()]
    return " ".join([*parts, kernel.enforced()]) if parts else None


def _key(schedule: Schedule, mark: Breakpoint) -> object:
    """The key under which schedules share a breakpoint.

    The plans lack the tools of MCP servers, so the names that were asked for stand in.
    """
    return mark.hash, frozenset(schedule.tools)


def _recorded(tx: Tx, schedule: Schedule) -> list[Occurrence]:
    selection = Selection(schedule.fleet or schedule.id, is_fleet=bool(schedule.fleet))
    newest = tx.where(
        Occurrence,
        *selection.tests(),
        ~occurrences.c.trial,
        order=[occurrences.c.scheduled_for.desc()],
        limit=_RECORDED,
    )
    return [each for each in newest if each.cost_usd > ZERO or each.reason in NO_NEWS]


def _due_times(timetable: Timetable, now: datetime) -> int:
    if not isinstance(timetable, Cron):
        return timetable.count(now, now + timedelta(days=DAYS))
    # Walking every minute of a month is slow. A cron expression has the same times on each of its days.
    tonight = datetime.combine(now.astimezone(timetable.zone).date(), time.max, timetable.zone)
    days = pairwise(tonight + timedelta(days=count) for count in range(DAYS + 1))
    due_days = [(start, end) for start, end in days if next(timetable.times(start, end), None)]
    return len(due_days) * timetable.count(*due_days[0]) if due_days else 0
