"""A schedule's newest runs on its present definition, which are the evidence for all advice."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cache, cached_property, lru_cache
from itertools import accumulate
from typing import Any

import sqlalchemy as sa

from warmcron.budget.registry import Model
from warmcron.config.schedule import Schedule
from warmcron.config.timetable import Cron, Timetable, timetable_of
from warmcron.context.plan import Plan
from warmcron.runs import snapshots
from warmcron.runs.definition import Definition
from warmcron.runs.model.sizing import usual_tokens
from warmcron.store.records import ZERO, Attempt, Occurrence, Prefix, Session, Wait
from warmcron.store.schema import attempts, events, occurrences, sessions, waits
from warmcron.store.states import RAN, AttemptState, Reason, Source, Status, Trigger
from warmcron.store.transaction import Tx
from warmcron.tools.tool import Tool
from warmcron.views.advice.bills import Bill

MONTH = timedelta(days=30)
ENOUGH_RUNS = 10
# Retention keeps a month, in which a weekly schedule has only four runs.
FEWEST_RUNS, _LONG_ENOUGH = 4, timedelta(days=20)
_MOST_RUNS = 20
_MOST_CALLS = 300  # model calls, past which no more than enough runs are read
_MOST_PINGS = 500
_SETTLING_RUNS = 2  # the first on a definition start cold, and before the planner has chosen their TTLs
COUNTED_DAYS = 91  # whole weeks, and three months
_DAY, _MOMENT = timedelta(days=1), timedelta(milliseconds=1)

# An edit to one of these changes neither what the model does nor what that costs, so the record goes on.
_INCIDENTAL: dict[str, Any] = {
    **dict.fromkeys(("deliver", "deadman", "timezone", "catch_up", "workspace"), True),
    "limits": {"daily_usd", "monthly_usd"},
}
CALL_ENDINGS = ("tool.call.completed", "tool.call.refused", "tool.call.unknown")
_REPLY, _CALL_STARTED, _ASKED = "model.response.completed", "tool.call.started", "approval.requested"


@dataclass(frozen=True)
class Result:
    """How one tool call ended."""

    tool: str
    refused: bool
    error: str | None
    chars: int
    has_files: bool  # images or PDFs


@dataclass
class Turn:
    """An answered model call, with all that followed it until its session's next."""

    call: Bill
    inputs: list[tuple[str, object]] = field(default_factory=list)  # each started tool call's name and input
    results: list[Result] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)  # for approval
    pings: list[Bill] = field(default_factory=list)


@dataclass(frozen=True)
class RecordedRun:
    occurrence: Occurrence
    turns: list[Turn]
    children: list[list[Turn]]

    @property
    def sessions(self) -> list[list[Turn]]:
        return [self.turns, *self.children]

    @cached_property
    def all_turns(self) -> list[Turn]:
        return [turn for session in self.sessions for turn in session]

    @property
    def requests(self) -> list[Bill]:
        return [bill for turn in self.all_turns for bill in (turn.call, *turn.pings)]

    @property
    def started_at(self) -> datetime:
        return self.turns[0].call.attempt.started_at


@dataclass(frozen=True)
class Record:
    definition: Definition
    runs: list[RecordedRun]  # newest first
    priced: list[RecordedRun]  # those of them that show what a run will cost
    prefix_pings: list[Bill]  # for the priced runs
    runs_a_month: Decimal
    edited_at: datetime | None  # when the definition before last ran, if that is among the newest runs
    plan: Plan
    tools: dict[str, Tool]  # that every one of the runs had
    tokens_per_byte: float  # in the prefix

    @property
    def schedule(self) -> Schedule:
        return self.definition.schedule

    @property
    def model(self) -> Model:
        return self.runs[0].turns[0].call.model

    @property
    def is_timed(self) -> bool:
        """Whether the priced runs came by themselves, and so show how warm the cache is between runs."""
        return not _is_manual(self.priced[0])

    @cached_property
    def starts(self) -> list[datetime]:
        """When the priced runs started, newest first. For runs by hand, earlier due times stand in."""
        if self.is_timed:
            return [each.started_at for each in self.priced]
        timetable, starts = timetable_of(self.schedule), [self.priced[0].started_at]
        while len(starts) <= _MOST_RUNS and (due := timetable.last_until(starts[-1] - _MOMENT)):
            starts.append(due)
        return starts[1:] or starts

    @cached_property
    def usd_a_month(self) -> Decimal:
        return self.monthly(lambda run: sum((each.usd for each in run.requests), ZERO), lambda ping: ping.usd)

    def monthly(
        self, of_run: Callable[[RecordedRun], Decimal], of_ping: Callable[[Bill], Decimal] = lambda ping: ZERO
    ) -> Decimal:
        """Scale an amount for each priced run, and for each ping of its prefix, to a month."""
        total = sum((*map(of_run, self.priced), *map(of_ping, self.prefix_pings)), ZERO)
        return total / len(self.priced) * self.runs_a_month

    def tokens(self, size: int) -> int:
        """The tokens in `size` bytes of the prefix."""
        return round(size * self.tokens_per_byte)


def is_enough(runs: Sequence[RecordedRun]) -> bool:
    """Whether these runs, newest first, are enough to advise on."""
    return _is_enough([each.occurrence for each in runs])


def record_of(tx: Tx, definition: Definition) -> Record | None:
    """Read a schedule's record, or return None if it is too short. Raises Unreadable for a lost blob."""
    found, edited_at = _newest(tx, definition)
    if not _is_enough(found):
        return None
    family = tx.where(Session, sessions.c.occurrence_id.in_([each.id for each in found]))
    runs = _runs(tx, found, [each for each in family if each.source is not Source.FOLLOW_UP])
    if not is_enough(runs):
        return None
    timed = [each for each in runs if not _is_manual(each)]
    priced = (timed if len(timed) >= FEWEST_RUNS else runs)[:-_SETTLING_RUNS]
    newest = tx.get(Session, runs[0].occurrence.session_id)
    assert newest.plan
    assert newest.tools
    plan = snapshots.plan(tx, newest.plan)
    offered = [snapshots.tools(tx, key) for key in {each.tools for each in family if each.tools}]
    tools = snapshots.tools(tx, newest.tools)
    prefix = tx.find(Prefix, plan.prefix_hash)
    return Record(
        definition=definition,
        runs=runs,
        priced=priced,
        prefix_pings=_prefix_pings(tx, timed) if len(timed) >= FEWEST_RUNS else [],
        runs_a_month=_runs_a_month(tx, definition.schedule, runs[-1].occurrence.scheduled_for, len(timed)),
        edited_at=edited_at,
        plan=plan,
        tools={name: tool for name, tool in tools.items() if all(name in each for each in offered)},
        tokens_per_byte=(prefix.tokens if prefix else usual_tokens(plan.prefix_size)) / plan.prefix_size,
    )


def _is_enough(found: Sequence[Occurrence]) -> bool:
    if len(found) < FEWEST_RUNS:
        return False
    return len(found) >= ENOUGH_RUNS or found[0].scheduled_for - found[-1].scheduled_for >= _LONG_ENOUGH


def _is_manual(run: RecordedRun) -> bool:
    return run.occurrence.trigger is Trigger.MANUAL


def _newest(tx: Tx, definition: Definition) -> tuple[list[Occurrence], datetime | None]:
    """The newest occurrences that called the model on this definition, and when the one before last ran."""
    # Asked for one status at a time, the index is already in order, and skipped occurrences are not read.
    ours = (occurrences.c.schedule_id == definition.schedule.id) & ~occurrences.c.trial
    order = [occurrences.c.scheduled_for.desc()]
    found = [
        each
        for status in RAN
        for each in tx.where(Occurrence, ours, occurrences.c.status == status, order=order, limit=_MOST_RUNS)
        if each.model_calls and not each.pruned
    ]
    found = sorted(found, key=lambda each: each.scheduled_for, reverse=True)[:_MOST_RUNS]
    keys = sa.select(sessions.c.id, sessions.c.definition)
    keys = keys.where(sessions.c.id.in_([each.session_id for each in found]))
    ran_on = {session_id: key for session_id, key in tx.connection.execute(keys)}  # noqa: C416 - rows

    @cache
    def is_present(key: str) -> bool:
        try:
            return _essence(snapshots.definition(tx, key)) == _essence(definition)
        except snapshots.Unreadable:
            return False

    present = [each for each in found if is_present(ran_on.get(each.session_id, ""))]
    affordable = sum(calls <= _MOST_CALLS for calls in accumulate(each.model_calls for each in present))
    earlier = found[found.index(present[-1]) + 1 :] if present else []
    edited_at = earlier[0].ended_at if earlier else None
    return present[: max(affordable, ENOUGH_RUNS)], edited_at


def _essence(definition: Definition) -> object:
    toolset = definition.toolset
    skills = [(each.name, each.description, each.body, each.allowed_tools) for each in toolset.skills]
    schedule = definition.schedule.model_dump(exclude=_INCIDENTAL)
    return schedule, definition.shared_text, toolset.declared, toolset.servers, skills


def _runs(tx: Tx, found: Sequence[Occurrence], family: Sequence[Session]) -> list[RecordedRun]:
    turns = _turns(tx, family)
    children = defaultdict(list)
    for each in family:
        if each.source is Source.CHILD and turns[each.id]:
            children[each.occurrence_id].append(turns[each.id])
    return [
        RecordedRun(each, own, children[each.id]) for each in found if (own := turns[each.session_id or ""])
    ]


def _turns(tx: Tx, family: Sequence[Session]) -> dict[str, list[Turn]]:
    """Each session's turns, from its attempts and its events. Transcripts can be large, so none is read."""
    ids = [each.id for each in family]
    sent = tx.where(Attempt, attempts.c.session_id.in_(ids))
    bills = {each.id: _bill(tx, each) for each in sent if _is_exact(each)}
    asked = {each.id: each for each in tx.where(Wait, waits.c.session_id.in_(ids))}
    log = (
        sa.select(events.c.session_id, events.c.event, events.c.fields)
        .where(events.c.occurrence_id.in_({each.occurrence_id for each in family}))
        # As an expression, the name cannot draw SQLite to the index that holds every schedule's events.
        .where((events.c.event + "").in_([_REPLY, _CALL_STARTED, _ASKED, *CALL_ENDINGS]))
        .order_by(events.c.id)
    )
    turns: dict[str, list[Turn]] = defaultdict(list)
    for session_id, event, facts in tx.connection.execute(log):
        session = turns[session_id]
        bill = bills.get(facts.get("attempt_id"))
        if bill and bill.attempt.source is not Source.RUN_KEEPALIVE:
            session.append(Turn(bill))
        elif bill and session:
            session[-1].pings.append(bill)
        elif session and event == _CALL_STARTED:
            session[-1].inputs.append((facts["tool"], facts["input"]))
        elif session and event == _ASKED and facts["approval_id"] in asked:
            session[-1].waits.append(asked[facts["approval_id"]])
        elif session and event in CALL_ENDINGS:
            refused = event == "tool.call.refused"
            session[-1].results.append(
                Result(facts["tool"], refused, facts.get("error"), facts["chars"], "media" in facts)
            )
    return turns


def _prefix_pings(tx: Tx, timed: Sequence[RecordedRun]) -> list[Bill]:
    """The pings that led up to the priced runs."""
    found = tx.where(
        Attempt,
        attempts.c.schedule_id == timed[0].occurrence.schedule_id,
        attempts.c.started_at.between(timed[-_SETTLING_RUNS].started_at, timed[0].started_at),
        attempts.c.source == Source.PREFIX_KEEPALIVE,
        limit=_MOST_PINGS,
    )
    return [_bill(tx, each) for each in found if _is_exact(each)]


def _is_exact(attempt: Attempt) -> bool:
    return attempt.state is AttemptState.ANSWERED and not attempt.estimated


def _bill(tx: Tx, attempt: Attempt) -> Bill:
    return Bill(attempt, snapshots.registry(tx, attempt.registry).models[attempt.model])


def _runs_a_month(tx: Tx, schedule: Schedule, since: datetime, ran: int) -> Decimal:
    """The due times of a month, less the share that a gate, a cap or an overlap has lately skipped.

    Events have no timetable, so they are taken to go on at the pace of the recorded runs.
    """
    if schedule.takes_events:
        return ran * Decimal(MONTH / max(tx.now - since, _DAY))
    skipped: int = tx.scalar(
        sa.select(sa.func.count()).where(
            occurrences.c.schedule_id == schedule.id,
            occurrences.c.status == Status.SKIPPED,
            occurrences.c.scheduled_for >= since,
            occurrences.c.trigger != Trigger.MANUAL,
            occurrences.c.reason != Reason.PAUSED,
        )
    )
    today = tx.now.replace(hour=0, minute=0, second=0, microsecond=0)
    due = Decimal(due_times(timetable_of(schedule), today)) * MONTH.days / COUNTED_DAYS
    return due * ran / (ran + skipped) if skipped else due


@lru_cache(maxsize=256)
def due_times(timetable: Timetable, start: datetime) -> int:
    """Count the due times in the `COUNTED_DAYS` after `start`.

    A cron expression has the same times on each day that it matches, so only one such day is walked.
    """
    end = start + COUNTED_DAYS * _DAY
    if not isinstance(timetable, Cron):
        return timetable.count(start, end)
    days: list[datetime] = []  # the last moment before each
    due = timetable.next_after(start)
    while due and due <= end:
        midnight = due.astimezone(timetable.zone).replace(hour=0, minute=0, second=0)
        days.append(midnight - _MOMENT)
        due = timetable.next_after(days[-1] + _DAY)
    return len(days) * timetable.count(days[0], days[0] + _DAY) if days else 0
