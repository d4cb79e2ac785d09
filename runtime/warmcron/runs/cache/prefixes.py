"""The record of each frozen prefix: who uses it, and when it expires."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

import sqlalchemy as sa

from warmcron.budget.registry import Model
from warmcron.budget.usage import Tokens
from warmcron.cache.keepalive import AFTER_PREFIX_TOKENS, is_warm, ping_time
from warmcron.cache.ttl_choice import HORIZON, bursts
from warmcron.config.schedule import Schedule
from warmcron.context.plan import Breakpoint, Plan
from warmcron.runs import snapshots
from warmcron.runs.model import sizing
from warmcron.runs.state import Run
from warmcron.store.records import Occurrence, Prefix, PrefixUser, Session, new_id
from warmcron.store.schema import occurrences, prefix_users
from warmcron.store.states import Source, Status, Ttl
from warmcron.store.transaction import Topic, Tx

_UNSTABLE_AFTER = 3  # occurrences in a row on bytes of their own; two could be one edit

_MOST = sa.bindparam("most", type_=sa.Integer)
_USERS = (
    prefix_users.select()
    .where(prefix_users.c.prefix_id == sa.bindparam("key"))
    .order_by(prefix_users.c.id)
    .limit(_MOST)
)
_USER_COUNT = sa.select(sa.func.count()).where(prefix_users.c.prefix_id == sa.bindparam("key"))
_NEWEST = (
    occurrences.select()
    .where(occurrences.c.schedule_id == sa.bindparam("key"), ~occurrences.c.trial)
    .order_by(occurrences.c.scheduled_for.desc())
    .limit(_MOST)
)
_NEWEST_RUN = _NEWEST.where(occurrences.c.status != Status.SKIPPED, occurrences.c.status != Status.MISSED)
_NEWEST_ENDED = _NEWEST.where(occurrences.c.ended_at.is_not(None))
_NEWEST_CALLED = _NEWEST.where(occurrences.c.model_calls > 0)


def is_real_run(session: Session) -> bool:
    """Whether a session stands for its schedule's runs, as a child, a question or a trial does not."""
    return session.source is Source.SCHEDULED and not session.trial


def is_cacheable(breakpoint_: Breakpoint, model: Model) -> bool:
    return sizing.usual_tokens(breakpoint_.size) >= model.min_cacheable_tokens


def tracked(plan: Plan, model: Model) -> list[Breakpoint]:
    """The breakpoints that get a `Prefix` row: those long enough to cache, and always the last.

    Only the provider's count can show that the last one is too short.
    """
    return [each for each in plan.breakpoints[:-1] if is_cacheable(each, model)] + list(plan.breakpoints[-1:])


def records_of(tx: Tx, run: Run) -> list[Prefix]:
    """The `Prefix` row of each tracked breakpoint, added if it is new.

    Those that a request would write are locked, so that one session leads, and retention leaves them.
    """
    marks, cold = tracked(run.plan, run.model), cold_tail(known(tx, run), tx.now)
    tx.lock_rows(Prefix, [row.id for row in cold])
    for mark in marks:
        if not tx.find(Prefix, mark.hash):
            ttl = mark.ttl if is_real_run(run.session) else Ttl.ONE_HOUR
            tx.add(Prefix(id=mark.hash, tokens=sizing.usual_tokens(mark.size), ttl=ttl))
    return known(tx, run)


def known(tx: Tx, run: Run) -> list[Prefix]:
    """The `Prefix` rows that already exist for the run's tracked breakpoints."""
    return tx.get_many(Prefix, [each.hash for each in tracked(run.plan, run.model)])


def cold_tail(rows: Sequence[Prefix], moment: datetime) -> Sequence[Prefix]:
    """The entries after the longest warm one: what a request at this moment writes."""
    warm = [at for at, row in enumerate(rows) if is_warm(row.warm_until, moment)]
    return rows[warm[-1] + 1 :] if warm else rows


def users_of(tx: Tx, prefix_id: str, limit: int) -> list[PrefixUser]:
    return tx.select(PrefixUser, _USERS, key=prefix_id, most=limit)


def user_count(tx: Tx, prefix_id: str) -> int:
    return int(tx.scalar(_USER_COUNT, key=prefix_id))


def newest_occurrences(tx: Tx, schedule_id: str, count: int) -> list[Occurrence]:
    return tx.select(Occurrence, _NEWEST, key=schedule_id, most=count)


def newest_ended(tx: Tx, schedule_id: str, count: int) -> list[Occurrence]:
    return tx.select(Occurrence, _NEWEST_ENDED, key=schedule_id, most=count)


def newest_called(tx: Tx, schedule_id: str) -> list[Occurrence]:
    """A schedule's newest ended occurrences that called the model."""
    return tx.select(Occurrence, _NEWEST_CALLED, key=schedule_id, most=HORIZON)


def newest_runs(tx: Tx, schedule_id: str, count: int) -> list[Session]:
    """The sessions of a schedule's newest occurrences that were not skipped."""
    newest = tx.select(Occurrence, _NEWEST_RUN, key=schedule_id, most=count)
    return tx.get_many(Session, [each.session_id for each in newest])


def changes_every_run(tx: Tx, schedule_id: str, mark: Breakpoint) -> bool:
    """Whether the bytes up to `mark` change with each occurrence, so that none reads another's entry."""
    plans = [
        snapshots.plan(tx, each.plan) for each in newest_runs(tx, schedule_id, _UNSTABLE_AFTER) if each.plan
    ]
    return len({mark.hash, *(plan.stops[mark.place].hash for plan in plans)}) >= _UNSTABLE_AFTER


def note_first_reply(tx: Tx, run: Run, sent_at: datetime, seen: Tokens) -> None:
    """Record a session's first use of its prefixes: the schedule, the time and the measured tokens."""
    rows, marks = records_of(tx, run), tracked(run.plan, run.model)
    changed = _note_user(tx, run, tuple(row.id for row in rows))
    size = run.plan.prefix_size + run.messages[0].size
    tokens_per_byte = max(seen.prompt - AFTER_PREFIX_TOKENS, 0) / size
    for row, mark in zip(rows, marks, strict=True):
        # Gaps from another timetable are no evidence for this one.
        earlier = () if row.id in changed else row.uses
        if not run.session.trial:
            row.uses = tuple(bursts(sorted((*earlier, sent_at))))[-HORIZON:]
        row.tokens = round(mark.size * tokens_per_byte) or row.tokens
    note_visit(tx, run, rows, sent_at, seen)


def note_visit(tx: Tx, run: Run, rows: Sequence[Prefix], sent_at: datetime, seen: Tokens) -> None:
    """Update the prefixes' expiry and ping times after a request that read or wrote them.

    Such a request had no history to read. Whether a read also refreshes the entries before the one it hit is
    not documented, so assume not.
    """
    hit = _hit(rows, run, sent_at, seen)
    for at, (row, mark) in enumerate(zip(rows, tracked(run.plan, run.model), strict=True)):
        if at < hit:
            continue
        ttl, warm_until = _after_read(row, mark, sent_at) if at == hit else _after_write(mark, sent_at, seen)
        cached = seen.cache_read + seen.cache_write > 0 and row.tokens >= run.model.min_cacheable_tokens
        row.entry_ttl, row.warm_until, row.called_at = ttl, warm_until, sent_at
        row.ping_at = ping_time(warm_until) if cached and run.can_ping else None
    for row in rows:
        if row.leader == run.session.id:
            row.leader = None
    tx.notify(Topic.PINGS)


def _hit(rows: Sequence[Prefix], run: Run, sent_at: datetime, seen: Tokens) -> int:
    """The index of the entry that the request read. The request wrote the entries after that one.

    -1 means that it read nothing, and `len(rows)` that it read a history's entry.
    """
    if not seen.cache_read:
        return -1
    if not seen.cache_write:  # it marked no history, or else it has been sent before, as a broken call is
        return len(rows) - 1 if run.last_call and run.last_call.cached_messages == 0 else len(rows)
    written = [row for row in rows if row.leader == run.session.id] or cold_tail(rows, sent_at)
    hours = [mark.ttl is Ttl.ONE_HOUR for mark in tracked(run.plan, run.model)]
    possible = [at for at in range(len(rows)) if any(hours[at + 1 :]) == bool(seen.cache_write_1h)]
    if (by_record := len(rows) - len(written) - 1) in possible:
        return by_record
    # Something that is not on record has written or dropped an entry.
    return min(possible or range(len(rows)), key=lambda at: abs(rows[at].tokens - seen.cache_read))


def _after_read(row: Prefix, mark: Breakpoint, sent_at: datetime) -> tuple[Ttl, datetime]:
    """An entry's TTL and expiry after a read.

    The entry keeps its TTL, and is renewed for no longer than the marker asks.
    """
    ttl = row.entry_ttl if row.entry_ttl and is_warm(row.warm_until, sent_at) else Ttl.FIVE_MINUTES
    return ttl, max(sent_at + min(ttl.lifetime, mark.ttl.lifetime), row.warm_until or sent_at)


def _after_write(mark: Breakpoint, sent_at: datetime, seen: Tokens) -> tuple[Ttl, datetime]:
    ttl = mark.ttl if seen.cache_write_1h else Ttl.FIVE_MINUTES
    return ttl, sent_at + ttl.lifetime


def _note_user(tx: Tx, run: Run, chain: tuple[str, ...]) -> set[str]:
    """Record that a schedule uses these prefixes. Returns those to which it, or its timetable, is new."""
    session = run.session
    if not is_real_run(session):
        return set()
    assert session.plan
    facts = {"plan": session.plan, "definition": session.definition, "registry": session.registry}
    users = tx.find_by(PrefixUser, schedule_id=session.schedule_id)
    before = next(iter(users), None)
    if before and facts.items() <= vars(before).items():
        return set()
    tx.delete(*users)
    user = partial(PrefixUser, schedule_id=session.schedule_id, chain=chain, **facts)
    tx.add_all([user(id=new_id(), prefix_id=prefix_id) for prefix_id in chain])
    old = before and snapshots.schedule_if_readable(tx, before.definition)
    if before and old and _times(old) == _times(run.schedule):
        return set(chain) - set(before.chain)
    return set(chain)


def _times(schedule: Schedule) -> object:
    return schedule.cron, schedule.every, schedule.at, schedule.after, bool(schedule.webhook)
