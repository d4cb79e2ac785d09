"""Spend day by day against the caps, and what the cache plan saved over those days."""

from calendar import monthrange
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate, chain, repeat
from zoneinfo import ZoneInfo

import sqlalchemy as sa

from warmcron.budget import tracker
from warmcron.config.schedule import Schedule
from warmcron.config.settings import Budget
from warmcron.store.records import ZERO
from warmcron.store.schema import attempts, occurrences
from warmcron.store.transaction import Tx
from warmcron.views.baselines import Comparison, together
from warmcron.views.costs import ScheduleCosts, costs
from warmcron.views.occurrences import Selection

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
    since: datetime
    daily: Series
    month: Series  # this month's running total, and zero for its days to come


@dataclass(frozen=True)
class Savings:
    cut_at: datetime | None  # where it starts, if the period holds too much
    schedules: list[ScheduleCosts]
    comparison: Comparison


def spending(tx: Tx, budget: Budget, schedule: Schedule | None, days: int) -> Spending:
    """The daily and monthly spend of one schedule, of a fleet as it is written, or of all.

    The figures come from the caps' own accounts, which retention leaves alone.
    """
    zone = ZoneInfo(schedule.timezone if schedule else budget.timezone)
    today = tx.now.astimezone(zone).date()

    def caps(day: date) -> tuple[tracker.Cap, tracker.Cap]:
        noon = datetime.combine(day, time(12), zone)
        return tracker.own_caps(schedule, noon) if schedule else tracker.daemon_caps(budget, noon)

    dates = [today - timedelta(days=back) for back in reversed(range(max(days, today.day)))]
    keys = [caps(day)[0].account for day in dates]
    known = tracker.balances(tx, keys)
    spent = [known[key].spent if key in known else ZERO for key in keys]
    daily_cap, monthly_cap = caps(today)
    running = list(accumulate(spent[-today.day :]))
    month = (today.replace(day=day + 1) for day in range(monthrange(today.year, today.month)[1]))
    return Spending(
        since=datetime.combine(dates[-days], time(), zone),
        daily=Series(list(zip(dates, spent, strict=True))[-days:], spent[-1], daily_cap.limit),
        month=Series(
            list(zip(month, chain(running, repeat(ZERO)), strict=False)), running[-1], monthly_cap.limit
        ),
    )


def savings(tx: Tx, schedule_id: str | None, since: datetime) -> Savings:
    """Compare the real cost since a time with the cost under each fixed cache policy."""
    selection = replace(Selection.named(tx, schedule_id), since=since)
    start = max([since, *_horizons(tx, selection)])
    report = costs(tx, replace(selection, since=start))
    return Savings(start if start > since else None, report, together([each.comparison for each in report]))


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
