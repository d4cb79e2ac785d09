"""Keeps a prefix warm until the next occurrence, where that is clearly cheaper than writing it again."""

from collections.abc import Sequence
from datetime import datetime, timedelta

import sqlalchemy as sa

from warmcron.budget import tracker
from warmcron.budget.pricing import Exposure
from warmcron.cache.keepalive import Stakes, is_warm, pays_until_next_use, ping_time, pings_to_bridge
from warmcron.config.schedule import CachePolicy, Schedule
from warmcron.config.timetable import timetable_of
from warmcron.context.request import prefix_ping
from warmcron.runs import shelf, sizing
from warmcron.runs.definition import Catalog
from warmcron.runs.status import live_runs
from warmcron.runs.warmth import ping, prefixes
from warmcron.runs.warmth.ping import Ping
from warmcron.store.records import Attempt, Occurrence, Prefix, PrefixUser, ScheduleState
from warmcron.store.schema import occurrences, prefix_users
from warmcron.store.states import Reason, Source, Ttl
from warmcron.store.transaction import Tx, digest

_MOST_USERS = 500  # bounds one decision on a prefix that thousands of schedules share
_GATE_HISTORY = 96
_START_UP = timedelta(seconds=10)  # from a due time to its first request


def plan(tx: Tx, row: Prefix, catalog: Catalog, owner: str) -> Ping | None:
    """Reserve the ping that is due. The schedules that gain from it take turns to pay."""
    row = tx.update(row, ping_at=None)
    # A five-minute entry must lapse before the prefix can be written for an hour.
    if not is_warm(row.warm_until, tx.now) or (row.ttl is Ttl.ONE_HOUR and _outgrown(tx, row)):
        return None
    gainers = [user for user in prefixes.users_of(tx, row.id, _MOST_USERS) if _gains(tx, user, row, catalog)]
    turn = row.pings % len(gainers) if gainers else 0
    for user in (*gainers[turn:], *gainers[:turn]):
        if reserved := _reserve(tx, user, row, catalog, owner):
            return reserved
    return None


def note(tx: Tx, sent: Ping, read_tokens: int | None, retry_at: datetime | None) -> None:
    """`read_tokens` is None where the ping failed."""
    row = tx.find(Prefix, sent.keeps)
    if row is None or row.ping_at is not None:  # a session has refreshed it since
        return
    warm_until = sent.attempt.started_at + sent.request.plan.breakpoints[-1].ttl.lifetime
    if read_tokens is None:
        tx.update(row, ping_at=retry_at)
    elif read_tokens == 0:
        tx.update(row, warm_until=warm_until)
        tx.log("cache.keepalive.stopped", sent.attempt, "warning", detail="The ping read nothing.")
    else:
        tx.update(row, warm_until=warm_until, ping_at=ping_time(warm_until), pings=row.pings + 1)


def _outgrown(tx: Tx, row: Prefix) -> bool:
    if row.entry_ttl is Ttl.ONE_HOUR:
        return False
    users = prefixes.users_of(tx, row.id, 1)
    return any(
        shelf.registry(tx, each.registry).models[shelf.plan(tx, each.plan).model].prices_one_hour
        for each in users
    )


def _gains(tx: Tx, user: PrefixUser, row: Prefix, catalog: Catalog) -> bool:
    schedule = catalog.config.schedules.get(user.schedule_id)
    if schedule is None or not schedule.enabled or schedule.cache.policy is not CachePolicy.AUTO:
        return False
    if tx.get(ScheduleState, schedule.id).paused or (use := _next_use(tx, schedule)) is None:
        return False
    chain = [tx.get(Prefix, key) for key in user.chain]
    at = user.chain.index(row.id)
    if is_warm(row.warm_until, use) or not _pays(tx, user, chain[: at + 1], use):
        return False
    kept_further_on = any(_pays(tx, user, chain[: end + 1], use) for end in range(at + 1, len(chain)))
    return not kept_further_on and digest(catalog.define(schedule).encoded()) == user.definition


def _pays(tx: Tx, user: PrefixUser, chain: Sequence[Prefix], use: datetime) -> bool:
    """Whether the last entry of `chain` is warm now and worth keeping so until `use`."""
    *earlier, row = chain
    if not (row.warm_until and row.entry_ttl and is_warm(row.warm_until, tx.now)):
        return False
    # What other schedules also keep warm is not at stake.
    sharers = _count_users(tx, row)
    shared = [
        each.tokens
        for each in earlier
        if is_warm(each.warm_until, tx.now) and _count_users(tx, each) > sharers
    ]
    model = shelf.registry(tx, user.registry).models[shelf.plan(tx, user.plan).model]
    stakes = Stakes.of(model.tier(row.tokens), row.tokens, row.tokens - max(shared, default=0))
    gap = use - row.warm_until
    return pings_to_bridge(gap, row.entry_ttl) == 0 or pays_until_next_use(stakes, gap, row.entry_ttl)


def _count_users(tx: Tx, row: Prefix) -> int:
    return int(tx.scalar(sa.select(sa.func.count()).where(prefix_users.c.prefix_id == row.id)))


def _next_use(tx: Tx, schedule: Schedule) -> datetime | None:
    """When a session is next likely to start on the schedule's prefix."""
    if any(session.last_attempt is None for session in live_runs(tx, schedule.id)) and not schedule.gate:
        return tx.now + timedelta(minutes=1)
    timetable = timetable_of(schedule)
    due = timetable.next_after(tx.now)
    if due is None or not schedule.gate:
        return due and due + _START_UP
    recent = tx.where(
        Occurrence,
        occurrences.c.schedule_id == schedule.id,
        order=[occurrences.c.scheduled_for.desc()],
        limit=_GATE_HISTORY,
    )
    skips = sum(each.reason in (Reason.GATE, Reason.UNCHANGED) for each in recent)
    # The occurrence that wrote the entry is no evidence of another.
    passes = sum(each.model_calls > 0 for each in recent) - 1
    return due + _START_UP + (timetable.period(due) or _START_UP) * skips / passes if passes > 0 else None


def _reserve(tx: Tx, user: PrefixUser, row: Prefix, catalog: Catalog, owner: str) -> Ping | None:
    assert row.entry_ttl
    plan = shelf.plan(tx, user.plan)
    request = prefix_ping(plan.with_ttls({each.hash: row.entry_ttl for each in plan.breakpoints}), row.id)
    draft = Attempt(
        schedule_id=user.schedule_id,
        owner=owner,
        source=Source.PREFIX_KEEPALIVE,
        model=plan.model,
        registry=tx.keep(catalog.registry.encoded),
        plan=user.plan,
        max_tokens=0,
        started_at=tx.now,
    )
    tokens = sizing.prefix_at_most(plan, request.plan.breakpoints[-1].size)
    exposure = Exposure(tokens, sizing.one_hour_at_most(request.plan))
    config = catalog.config
    caps = [
        *tracker.schedule_caps(config.schedules[user.schedule_id], tx.now),
        *tracker.daemon_caps(config.settings.budget, tx.now),
    ]
    attempt = ping.reserve(tx, draft, catalog.registry, exposure, caps)
    return Ping(attempt, request, catalog.registry, row.id) if attempt else None
