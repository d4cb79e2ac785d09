"""Whether everything is all right: each schedule's state and spend, and what waits for a person."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from functools import cache
from itertools import batched
from operator import attrgetter
from pathlib import Path

import sqlalchemy as sa

from warmcron.budget import tracker
from warmcron.config.loader import Config
from warmcron.config.names import file_of, fleet_of
from warmcron.config.schedule import Schedule
from warmcron.config.timetable import Timetable, timetable_of
from warmcron.delivery.outbox import FINE
from warmcron.store import schema
from warmcron.store.nodes import daemon_is_up, live_nodes, out_of_step
from warmcron.store.records import Alert, Occurrence, ScheduleState
from warmcron.store.schema import deliveries, occurrences
from warmcron.store.states import RAN, DeliveryKind, DeliveryState, Status
from warmcron.store.transaction import Tx
from warmcron.views.approvals import Approval, open_approvals
from warmcron.views.lookup import IS_LIVE
from warmcron.views.occurrences import BATCH, Summary, summaries
from warmcron.views.troubles import Troubles, troubles

_STUCK_AFTER = timedelta(minutes=1)  # a message that is simply on its way needs nobody's attention
_LOST_ALERT_SHOWN = timedelta(days=3)  # from when it was raised; its tries can take one of these


class Activity(StrEnum):
    ACTIVE = "active"
    PAUSED = "paused"
    DISABLED = "disabled"
    BROKEN = "broken"  # a mistake keeps it from running
    REMOVED = "removed"  # from the config, with work still under way or waiting


@dataclass(frozen=True)
class Spend:
    spent_usd: Decimal
    cap_usd: Decimal | None


@dataclass(frozen=True)
class ScheduleView:
    schedule_id: str
    state: Activity
    paused: str | None  # why
    next_due: datetime | None
    webhook: bool
    after: str | None
    last: Summary | None  # the newest that has ended
    last_run: Summary | None  # the same, without those that were skipped, missed or cancelled
    live: list[Summary]
    today: Spend | None  # None, like the month, while the config does not load
    month: Spend | None
    fleet: str | None  # whose caps it shares


@dataclass(frozen=True)
class FleetView:
    fleet: str
    members: int
    today: Spend | None
    month: Spend | None


@dataclass(frozen=True)
class NodeView:
    name: str
    is_daemon: bool  # or else someone's `run` or `ask`
    started_at: datetime
    config_differs: bool  # from that of the oldest daemon


@dataclass(frozen=True)
class Overview:
    daemon_running: bool
    today: Spend | None
    month: Spend | None
    schedules: list[ScheduleView]  # with each fleet's members
    fleets: list[FleetView]
    approvals: list[Approval]
    pending_deliveries: int
    stuck_deliveries: int  # those that have had a failed try, or have waited too long for one
    lost_alerts: int  # recent ones that could not be delivered
    edit_refused: bool  # the daemon runs an older config than that in the files
    needs_restart: str | None  # the changed settings that the daemon cannot take up as it runs
    nodes: list[NodeView]  # empty on SQLite
    troubles: Troubles


def overview(tx: Tx, config: Config | None, state_dir: Path, *, members_spend: bool = True) -> Overview:
    """The state of the daemon and of each schedule. Without a config, only what the journal knows.

    Whoever shows few of a fleet's members can leave out `members_spend`, and ask `with_spend` for those.
    """
    states = {each.id: each for each in tx.where(ScheduleState)}
    schedules = config.schedules if config else {}
    fleets = Counter(filter(None, map(fleet_of, schedules if config else states)))
    at_work = tx.where(Occurrence, IS_LIVE, ~occurrences.c.trial)
    wrong = troubles(tx, config, state_dir)
    listed = {*schedules, *config.broken} if config else states.keys()
    names = sorted(listed - fleets.keys() | {each.schedule_id for each in at_work})
    last = {each.schedule_id: each for each in summaries(tx, _last_ended(tx, names))}
    not_run = [name for name, each in last.items() if each.status not in RAN]
    # One look at the index for each status, however many skips have come since.
    candidates = (row for status in RAN for row in _last_ended(tx, not_run, status))
    in_order = sorted(candidates, key=attrgetter("scheduled_for", "ended_at"))
    earlier = list({row.schedule_id: row for row in in_order}.values())
    ran = {each.schedule_id: each for each in (*last.values(), *summaries(tx, earlier)) if each.status in RAN}
    live: dict[str, list[Summary]] = {}
    for each in summaries(tx, sorted(at_work, key=lambda row: row.scheduled_for)):
        live.setdefault(each.schedule_id, []).append(each)

    counted = (each for each in schedules.values() if members_spend or not each.fleet)
    caps = {each.id: tracker.own_caps(each, tx.now) for each in counted}
    caps |= {name: tracker.own_caps(config.written[name], tx.now) for name in fleets if config}
    budget = tracker.daemon_caps(config.settings.budget, tx.now) if config else None
    spent = tracker.spent_under(tx, (cap for pair in (budget or (), *caps.values()) for cap in pair))

    @cache
    def next_due(timetable: Timetable) -> datetime | None:
        return timetable.next_after(tx.now)

    def view(name: str, schedule: Schedule | None) -> ScheduleView:
        known = states.get(name) or states.get(file_of(name))  # a new member takes on its fleet's pause
        paused = known.paused if known else None
        enabled = schedule is None or schedule.enabled
        state = Activity.DISABLED if not enabled else Activity.PAUSED if paused else Activity.ACTIVE
        if file_of(name) in wrong.stopped:
            state = Activity.BROKEN
        elif config and file_of(name) in config.broken:  # the daemon runs its last good version
            state = Activity.PAUSED if paused else Activity.ACTIVE
        elif config and not schedule:
            state = Activity.REMOVED
        due = next_due(timetable_of(schedule)) if schedule and state is Activity.ACTIVE else None
        today, month = _spend(caps.get(name), spent)
        hooked, after = (bool(schedule.webhook), schedule.after) if schedule else (False, None)
        fleet = file_of(name) if fleet_of(name) in fleets else None
        runs = (last.get(name), ran.get(name), live.get(name, []))
        return ScheduleView(name, state, paused, due, hooked, after, *runs, today, month, fleet)

    today, month = _spend(budget, spent)
    pending = sa.select(sa.func.count()).where(deliveries.c.state == DeliveryState.PENDING)
    running = daemon_is_up(tx, state_dir)
    return Overview(
        daemon_running=running,
        today=today,
        month=month,
        schedules=[view(name, schedules.get(name)) for name in names],
        fleets=[
            FleetView(name, size, *_spend(caps.get(name), spent)) for name, size in sorted(fleets.items())
        ],
        approvals=open_approvals(tx),
        pending_deliveries=tx.scalar(pending),
        stuck_deliveries=_stuck_deliveries(tx),
        lost_alerts=_lost_alerts(tx),
        edit_refused=running and bool(_alert_state(tx, "config")),
        needs_restart=_alert_state(tx, "restart") if running else None,
        nodes=_nodes(tx),
        troubles=wrong,
    )


def _last_ended(tx: Tx, names: Sequence[str], status: Status | None = None) -> list[Occurrence]:
    """Each schedule's newest real occurrence that has ended, in few statements, for a fleet's sake."""
    statement = _last_ended_statement(status)
    parts = batched(names, BATCH, strict=False)
    return [row for some in parts for row in tx.select(Occurrence, statement, names=some)]


@cache
def _last_ended_statement(status: Status | None) -> sa.Executable:
    name, theirs = schema.schedules.c.id, occurrences.alias().c
    newest = (
        sa.select(theirs.id)
        .where(theirs.schedule_id == name, ~theirs.trial, theirs.ended_at.is_not(None))
        .where(theirs.status == status if status else sa.true())
        .order_by(theirs.scheduled_for.desc(), theirs.ended_at.desc())
        .limit(1)
        .scalar_subquery()
    )
    keys = sa.select(newest).where(name.in_(sa.bindparam("names", expanding=True)))
    return occurrences.select().where(occurrences.c.id.in_(keys))


def with_spend(tx: Tx, config: Config, view: ScheduleView) -> ScheduleView:
    if view.today or view.schedule_id not in config.schedules:
        return view
    caps = tracker.own_caps(config.schedules[view.schedule_id], tx.now)
    today, month = _spend(caps, tracker.spent_under(tx, caps))
    return replace(view, today=today, month=month)


def members_of(shown: Overview) -> dict[FleetView, list[ScheduleView]]:
    members = defaultdict(list)
    for each in shown.schedules:
        members[each.fleet].append(each)
    return {fleet: members[fleet.fleet] for fleet in shown.fleets if members[fleet.fleet]}


def only(shown: Overview, name: str) -> Overview:
    """An overview without the schedules and requests of any but one schedule or fleet."""
    return replace(
        shown,
        schedules=[each for each in shown.schedules if name in (each.schedule_id, each.fleet)],
        fleets=[each for each in shown.fleets if each.fleet == file_of(name)],
        approvals=[each for each in shown.approvals if name in (each.schedule_id, file_of(each.schedule_id))],
        troubles=shown.troubles.only(name),
    )


def _stuck_deliveries(tx: Tx) -> int:
    unsent = deliveries.c.state.in_([DeliveryState.PENDING, DeliveryState.SENDING])
    late = deliveries.c.error.is_not(None) | (deliveries.c.created_at < tx.now - _STUCK_AFTER)
    return int(tx.scalar(sa.select(sa.func.count()).where(unsent, late)))


def _lost_alerts(tx: Tx) -> int:
    lost = (deliveries.c.state == DeliveryState.FAILED) & (deliveries.c.kind == DeliveryKind.ALERT)
    recent = deliveries.c.created_at > tx.now - _LOST_ALERT_SHOWN
    return int(tx.scalar(sa.select(sa.func.count()).where(lost, recent)))


def _alert_state(tx: Tx, topic: str) -> str | None:
    """The state of one of the daemon's own alerts, unless that is fine."""
    known = tx.find(Alert, f"/{topic}")
    return known.state if known and known.state != FINE else None


def _nodes(tx: Tx) -> list[NodeView]:
    alive = live_nodes(tx)
    odd = out_of_step(alive)
    return [NodeView(each.name, each.is_daemon, each.started_at, each in odd) for each in alive]


def _spend(
    caps: tuple[tracker.Cap, tracker.Cap] | None, spent: dict[tracker.Cap, Decimal]
) -> tuple[Spend, Spend] | tuple[None, None]:
    if caps is None:
        return None, None
    day, month = (Spend(spent[cap], cap.limit) for cap in caps)
    return day, month
