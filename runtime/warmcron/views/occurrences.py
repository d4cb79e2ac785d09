"""Occurrences, as `run` and `history` print them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from itertools import batched
from typing import Any

import sqlalchemy as sa

from warmcron.store import fleets
from warmcron.store.records import ZERO, Account, Occurrence, ResultFile, Session, session_account
from warmcron.store.schema import attempts, deliveries, occurrences, sessions
from warmcron.store.states import GIVEN_UP, LIVE, DeliveryKind, DeliveryState, Reason, Source, Status, Trigger
from warmcron.store.transaction import Tx
from warmcron.views.definitions import baselines
from warmcron.views.lookup import NEWEST_FIRST

_WORST_LAST = (
    DeliveryState.DELIVERED,
    DeliveryState.DISMISSED,
    DeliveryState.SENDING,
    DeliveryState.PENDING,
    DeliveryState.UNKNOWN,
    DeliveryState.FAILED,
)
_NAMED_KEYS = 3  # of a changed definition, on one line
BATCH = 500  # well under any database's limit of parameters in one statement


@dataclass(frozen=True)
class Summary:
    occurrence_id: str
    schedule_id: str
    scheduled_for: datetime
    inputs: dict[str, Any]
    status: Status
    reason: Reason | None
    detail: str | None
    result: str | None
    data: Any
    files: tuple[ResultFile, ...]
    model_calls: int
    tool_calls: int
    cost_usd: Decimal
    delivery: DeliveryState | None  # the worst among the result's targets
    manual: bool
    trigger: Trigger
    trial: bool
    repeats: str | None  # the occurrence that it is a rerun of
    session_id: str | None
    started_at: datetime | None
    ended_at: datetime | None
    lapsed: int  # its approval requests and device calls that expired with no answer
    pruned: bool  # retention has taken its result, transcript and events

    @property
    def kind(self) -> str:
        """What sets it apart from its schedule's ordinary runs, if anything does."""
        return "trial" if self.trial else "rerun" if self.repeats else ""

    @property
    def is_undelivered(self) -> bool:
        """Whether a target lacks its result, and is no longer tried."""
        return self.delivery in GIVEN_UP


@dataclass(frozen=True)
class Entry(Summary):
    """An occurrence in a history, with how its definition differs from the one before."""

    baseline: str | None  # the occurrence that it repeats, or else its schedule's real run before it
    changed: tuple[str, ...]  # the keys that differ from that one's
    estimated: bool  # a part of its cost is

    @property
    def change(self) -> str:
        """The changed keys in a few words, or nothing."""
        named, rest = ", ".join(self.changed[:_NAMED_KEYS]), len(self.changed[_NAMED_KEYS:])
        return named and f"changed: {named}{f' and {rest} more' * bool(rest)}"


@dataclass(frozen=True)
class Selection:
    """Which occurrences a listing or a report covers."""

    schedule_id: str | None = None
    statuses: Sequence[Status] = ()
    since: datetime | None = None
    until: datetime | None = None  # not itself included
    is_fleet: bool = False  # `schedule_id` then stands for all its members

    @classmethod
    def named(cls, tx: Tx, name: str | None) -> Selection:
        """The selection of a schedule or a fleet, or for None of everything."""
        return cls(name, is_fleet=name is not None and fleets.is_fleet(tx, name))

    def of_schedule(self, column: sa.ColumnElement[str]) -> list[sa.ColumnElement[bool]]:
        if not self.schedule_id:
            return []
        return [fleets.covers(column, self.schedule_id) if self.is_fleet else column == self.schedule_id]

    def tests(self) -> list[sa.ColumnElement[bool]]:
        """The SQL conditions that select these occurrences."""
        return [
            *self.of_schedule(occurrences.c.schedule_id),
            *([occurrences.c.status.in_(self.statuses)] if self.statuses else []),
            *self.within(occurrences.c.scheduled_for),
        ]

    def within(self, time: sa.ColumnElement[datetime]) -> list[sa.ColumnElement[bool]]:
        return [*([time >= self.since] if self.since else []), *([time < self.until] if self.until else [])]


def history(tx: Tx, selection: Selection, limit: int) -> list[Entry]:
    """The newest `limit` occurrences of a selection, newest first."""
    # Asked for one status at a time, the index is already in order and nothing has to be sorted.
    parts = [replace(selection, statuses=[each]) for each in set(selection.statuses)]
    found = [
        occurrence
        for part in parts or [selection]
        for occurrence in tx.where(
            Occurrence, *_narrowed(tx, part, limit).tests(), order=NEWEST_FIRST, limit=limit
        )
    ]
    found.sort(key=lambda each: (each.scheduled_for, each.ended_at or tx.now), reverse=True)
    return entries(tx, found[:limit])


def _narrowed(tx: Tx, selection: Selection, limit: int) -> Selection:
    """Cut a fleet's selection to its newest due times, or all of its members' rows would be sorted."""
    if not selection.is_fleet:
        return selection
    due = occurrences.c.scheduled_for
    oldest = sa.select(due).where(*selection.tests()).order_by(due.desc()).offset(limit - 1).limit(1)
    return replace(selection, since=tx.scalar(oldest) or selection.since)


def recent_runs(tx: Tx, schedule_id: str, limit: int) -> list[Summary]:
    """A schedule's newest occurrences but for its trials, oldest first."""
    ours = (occurrences.c.schedule_id == schedule_id, ~occurrences.c.trial)
    return summaries(tx, tx.where(Occurrence, *ours, order=NEWEST_FIRST, limit=limit)[::-1])


def entries(tx: Tx, found: Sequence[Occurrence]) -> list[Entry]:
    known = baselines(tx, found)
    estimated = _with_estimates(tx, [each.id for each in found if not each.pruned])
    return [
        Entry(**vars(each), **vars(known[each.occurrence_id]), estimated=each.occurrence_id in estimated)
        for each in summaries(tx, found)
    ]


def _with_estimates(tx: Tx, ids: Sequence[str]) -> set[str]:
    """Those of the occurrences that were charged for a call whose usage is not known."""
    guessed = sa.exists().where(attempts.c.session_id == sessions.c.id, attempts.c.estimated)
    owners = sa.select(sessions.c.occurrence_id).where(sessions.c.source != Source.FOLLOW_UP, guessed)
    parts = (owners.where(sessions.c.occurrence_id.in_(some)) for some in batched(ids, BATCH, strict=False))
    return {key for part in parts for key in tx.connection.scalars(part)}


def summary(tx: Tx, occurrence_id: str) -> Summary:
    return summaries(tx, [tx.get(Occurrence, occurrence_id)])[0]


def summaries(tx: Tx, found: Sequence[Occurrence]) -> list[Summary]:
    states = _delivery_states(tx, [each.id for each in found if each.has_result])
    at_work = (each.session_id for each in found if each.status in LIVE and each.session_id)
    for keys in batched(at_work, BATCH, strict=False):  # in few queries, for a fleet's sake
        tx.get_many(Session, keys)
        tx.get_many(Account, list(map(session_account, keys)))
    return [_summary(tx, each, states.get(each.id)) for each in found]


def _summary(tx: Tx, occurrence: Occurrence, delivery: DeliveryState | None) -> Summary:
    wanted = Summary.__annotations__
    facts = {name: value for name, value in vars(occurrence).items() if name in wanted}
    if occurrence.status in LIVE and occurrence.session_id:  # an event in the backlog has none yet
        session = tx.get(Session, occurrence.session_id)
        progress, account = session.progress, tx.find(Account, session_account(session.id))
        cost = account.spent if account else ZERO
        facts.update(model_calls=progress.model_calls, tool_calls=progress.tool_calls, cost_usd=cost)
    manual = occurrence.trigger is Trigger.MANUAL
    return Summary(occurrence_id=occurrence.id, delivery=delivery, manual=manual, **facts)


def _delivery_states(tx: Tx, ids: Sequence[str]) -> dict[str, DeliveryState]:
    results = sa.select(deliveries.c.occurrence_id, deliveries.c.state).where(
        deliveries.c.kind == DeliveryKind.RESULT
    )
    rows = [
        (key, state)
        for some in batched(ids, BATCH, strict=False)
        for key, state in tx.connection.execute(results.where(deliveries.c.occurrence_id.in_(some)))
    ]
    return dict(sorted(rows, key=lambda row: _WORST_LAST.index(row[1])))
