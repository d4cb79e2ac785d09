"""Spend day by day against the caps, and what the cache plan saved over those days."""

from calendar import monthrange
from collections import Counter
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate, chain, repeat
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from warmcron.budget import tracker
from warmcron.config.loader import Config
from warmcron.config.names import file_of, fleet_of
from warmcron.config.schedule import Schedule
from warmcron.config.settings import Budget
from warmcron.store.records import ZERO, Account
from warmcron.store.schema import attempts, occurrences
from warmcron.store.transaction import Tx
from warmcron.views.baselines import Comparison, together
from warmcron.views.costs import ScheduleCosts, by_file, costs, total_usd
from warmcron.views.occurrences import Selection
from warmcron.views.overview import Spend

# The daemon works a saving out beside its runs, so it looks no further back than so many of each.
MOST_REQUESTS = 5_000
MOST_OCCURRENCES = 50_000


@dataclass(frozen=True)
class Series:
    days: list[tuple[date, Decimal]]
    latest_usd: Decimal
    cap_usd: Decimal | None  # as configured now


@dataclass(frozen=True)
class Spending:
    zone: ZoneInfo  # in which its days begin
    since: datetime
    total_usd: Decimal  # since then
    daily: Series
    month: Series  # this month's running total, and zero for its days to come


@dataclass(frozen=True)
class Savings:
    cut_at: datetime | None  # where it starts, if the period holds too much
    files: dict[str, list[ScheduleCosts]]  # a schedule alone, or a fleet's members; the dearest first
    unlisted_usd: Decimal  # the rest of the period's total, which is pruned or from before `cut_at`
    comparison: Comparison


@dataclass(frozen=True)
class Capped:
    """A schedule's or a fleet's day and month, each beside its cap."""

    name: str
    zone: str
    members: int
    today: Spend
    month: Spend


def spending(tx: Tx, budget: Budget, schedule: Schedule | None, days: int) -> Spending:
    """The daily and monthly spend of one schedule, of a fleet as it is written, or of all.

    The figures come from the caps' own accounts, which retention leaves alone.
    """
    zone = ZoneInfo(schedule.timezone if schedule else budget.timezone)

    def caps(moment: datetime) -> tuple[tracker.Cap, tracker.Cap]:
        return tracker.own_caps(schedule, moment) if schedule else tracker.daemon_caps(budget, moment)

    daily_cap, monthly_cap = tracker.in_force(tx, caps(tx.now))
    today = date.fromisoformat(daily_cap.account.rpartition("/")[2])  # another, just after a change of zone
    dates = [today - timedelta(days=back) for back in reversed(range(max(days + 1, today.day)))]
    keys = [caps(datetime.combine(day, time(12), zone))[0].account for day in dates]
    stored = {each.id: each for each in tx.get_many(Account, keys)}
    accounts = [stored.get(key) or Account(id=key) for key in keys]
    spent = [each.spent for each in accounts]
    running = list(accumulate(spent[-today.day :]))
    month = (today.replace(day=day + 1) for day in range(monthrange(today.year, today.month)[1]))
    return Spending(
        zone=zone,
        since=_start(datetime.combine(dates[-days], time(), zone), accounts[-days - 1], accounts[-days]),
        total_usd=sum(spent[-days:], ZERO),
        daily=Series(list(zip(dates, spent, strict=True))[-days:], spent[-1], daily_cap.limit),
        month=Series(
            list(zip(month, chain(running, repeat(ZERO)), strict=False)),
            tracker.spent_under(tx, [monthly_cap])[monthly_cap],
            monthly_cap.limit,
        ),
    )


def _start(midnight: datetime, eve: Account, first: Account) -> datetime:
    """When a day's account began to count. That is its midnight, unless the zone was another then."""
    if eve.ends_at:
        return eve.ends_at
    if first.ends_at and first.ends_at != midnight + timedelta(days=1):
        return min(midnight, first.ends_at - timedelta(days=1))
    return midnight


def savings(tx: Tx, schedule_id: str | None, spent: Spending) -> Savings:
    """A period's cost by schedule, and beside the cost under each fixed cache policy."""
    selection = replace(Selection.named(tx, schedule_id), since=spent.since)
    start = max([spent.since, *_horizons(tx, selection)])
    report = costs(tx, replace(selection, since=start))
    return Savings(
        cut_at=start if start > spent.since else None,
        files=by_file(report),
        unlisted_usd=max(spent.total_usd - total_usd(report), ZERO),
        comparison=together([each.comparison for each in report]),
    )


def against_caps(tx: Tx, config: Config, name: str | None) -> list[Capped]:
    """Each schedule and fleet, or the one whose caps `name` is under, with the fullest cap first."""
    files = [config.written[file_of(name)]] if name else config.written.values()
    caps = {each.id: tracker.schedule_caps(each, tx.now) for each in files}
    spent = tracker.spent_under(tx, chain.from_iterable(caps.values()))
    members = Counter(map(fleet_of, config.schedules))
    found = [
        Capped(
            each.id, each.timezone, members[each.id], *(Spend(spent[cap], cap.limit) for cap in caps[each.id])
        )
        for each in files
    ]

    def fullness(each: Capped) -> Decimal:
        return max(
            part.spent_usd / part.cap_usd if part.cap_usd else ZERO for part in (each.today, each.month)
        )

    return sorted(found, key=lambda each: (-fullness(each), each.name))


def _horizons(tx: Tx, selection: Selection) -> list[datetime]:
    """The times before which a report would exceed `MOST_REQUESTS` or `MOST_OCCURRENCES`."""
    sent, due = attempts.c.started_at, occurrences.c.scheduled_for
    if selection.schedule_id:
        requests = sa.select(sent).where(*selection.of_schedule(attempts.c.schedule_id)).order_by(sent.desc())
    else:
        requests = sa.select(sent).order_by(attempts.c.id.desc())  # no index has the time alone
    times = sa.select(due).where(*selection.tests()).order_by(due.desc())
    beyond = (requests.offset(MOST_REQUESTS), times.offset(MOST_OCCURRENCES))
    return [moment for each in beyond if (moment := tx.scalar(each.limit(1)))]
