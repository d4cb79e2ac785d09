"""The record of each frozen prefix: who uses it, when it expires, and which TTL it gets."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from heapq import merge
from itertools import islice

from warmcron.budget.registry import Model
from warmcron.budget.usage import Tokens
from warmcron.cache import ttl_choice
from warmcron.cache.keepalive import is_warm, ping_time
from warmcron.cache.ttl_choice import HORIZON, Stretch, bursts
from warmcron.config.schedule import CachePolicy
from warmcron.config.timetable import timetable_of
from warmcron.context.plan import Breakpoint, Plan
from warmcron.runs import shelf, sizing
from warmcron.runs.run import Run
from warmcron.store.records import Prefix, PrefixUser, new_id
from warmcron.store.schema import prefix_users
from warmcron.store.states import Source, Ttl
from warmcron.store.transaction import Topic, Tx

_REVIEW_EVERY = timedelta(minutes=10)
_REVIEWED_USERS = 50  # a sample that bounds the work for a prefix which thousands of schedules share
_FAR = timedelta(days=366 * HORIZON)


def is_cacheable(breakpoint_: Breakpoint, model: Model) -> bool:
    return sizing.usual_tokens(breakpoint_.size) >= model.min_cacheable_tokens


def tracked(plan: Plan, model: Model) -> list[Breakpoint]:
    """The last one always, since only the provider's count can show that it is too short."""
    return [each for each in plan.breakpoints[:-1] if is_cacheable(each, model)] + list(plan.breakpoints[-1:])


def records_of(tx: Tx, run: Run) -> list[Prefix]:
    """One for each tracked breakpoint, added if it is new."""
    rows = []
    for each in tracked(run.plan, run.model):
        ttl = each.ttl if run.session.source is Source.SCHEDULED else Ttl.ONE_HOUR
        new = Prefix(id=each.hash, tokens=sizing.usual_tokens(each.size), ttl=ttl)
        rows.append(tx.find(Prefix, each.hash) or tx.add(new))
    return rows


def cold_tail(rows: Sequence[Prefix], moment: datetime) -> Sequence[Prefix]:
    """The entries after the longest warm one: what a request at this moment writes."""
    warm = [at for at, row in enumerate(rows) if is_warm(row.warm_until, moment)]
    return rows[warm[-1] + 1 :] if warm else rows


def users_of(tx: Tx, prefix_id: str, limit: int) -> list[PrefixUser]:
    return tx.where(PrefixUser, prefix_users.c.prefix_id == prefix_id, order=[prefix_users.c.id], limit=limit)


def note_first_reply(tx: Tx, run: Run, sent_at: datetime, seen: Tokens) -> None:
    """Whether a read also refreshes the entries before the one it hit is not documented, so assume not."""
    rows, marks = records_of(tx, run), tracked(run.plan, run.model)
    cached = seen.cache_read + seen.cache_write
    mine = [row for row in rows if row.leader == run.session.id]
    written = (mine or cold_tail(rows, sent_at)) if seen.cache_read else rows
    hit = rows[: len(rows) - len(written)][-1:]
    tokens_per_byte = seen.prompt / (run.plan.prefix_size + run.messages[0].size)
    for row, mark in zip(rows, marks, strict=True):
        uses = tuple(bursts(sorted((*row.uses, sent_at))))[-HORIZON:]
        if row not in written and row not in hit:
            tx.update(row, uses=uses)
            continue
        ttl = mark.ttl if run.model.prices_one_hour else Ttl.FIVE_MINUTES
        if row in hit and row.entry_ttl is Ttl.FIVE_MINUTES:
            ttl = Ttl.FIVE_MINUTES
        warm_until = max(sent_at + ttl.lifetime, (row in hit and row.warm_until) or sent_at)
        tx.update(
            row,
            uses=uses,
            tokens=round(mark.size * tokens_per_byte) or row.tokens,
            entry_ttl=ttl,
            warm_until=warm_until,
            ping_at=ping_time(warm_until) if cached and not run.plan.thinking_budget else None,
            leader=None,
        )
    tx.ring(Topic.PINGS)
    if run.session.source is Source.SCHEDULED:
        _note_user(tx, run, tuple(row.id for row in rows))


def _note_user(tx: Tx, run: Run, chain: tuple[str, ...]) -> None:
    session = run.session
    assert session.plan
    known = tx.having(PrefixUser, "schedule_id", session.schedule_id)
    facts = (session.plan, session.definition, session.registry)
    if known and (known[0].plan, known[0].definition, known[0].registry) == facts:
        return
    tx.delete(PrefixUser, "schedule_id", session.schedule_id)
    tx.add_all(
        [
            PrefixUser(
                id=new_id(),
                schedule_id=session.schedule_id,
                prefix_id=prefix_id,
                chain=chain,
                plan=session.plan,
                definition=session.definition,
                registry=session.registry,
            )
            for prefix_id in chain
        ]
    )


def with_chosen_ttls(tx: Tx, plan: Plan, model: Model) -> Plan:
    """A new prefix starts on one hour, unless it continues one that is already on five minutes."""
    ttls, longest = {}, Ttl.ONE_HOUR
    before = 0
    for each in tracked(plan, model):
        if row := tx.find(Prefix, each.hash):
            if row.uses and (row.reviewed_at is None or abs(tx.now - row.reviewed_at) >= _REVIEW_EVERY):
                row = _review(tx, row, before, model, longest)
            longest = row.ttl if longest is Ttl.ONE_HOUR else longest
            before = row.tokens
        ttls[each.hash] = longest
    first = next(iter(ttls.values()))
    return plan.with_ttls({each.hash: ttls.get(each.hash, first) for each in plan.breakpoints})


def _review(tx: Tx, row: Prefix, tokens_before: int, model: Model, longest: Ttl) -> Prefix:
    users = users_of(tx, row.id, _REVIEWED_USERS)
    if not users:
        return row
    stretch = _stretch(tx, row, tokens_before, users)
    for choice in ttl_choice.choose(stretch, model.tier(row.tokens), longest):
        decided = tx.get(Prefix, choice.hash)
        if decided.reviewed_at is None or decided.ttl is not choice.ttl:
            tx.log(
                "cache.ttl.decided",
                next(user.schedule_id for user in users if choice.hash in user.chain),
                prefix_hash=choice.hash,
                tokens=decided.tokens,
                ttl=choice.ttl,
                previous_ttl=decided.ttl,
                recorded_uses=len(decided.uses),
                recorded_usd={ttl.value: f"{usd:.6f}" for ttl, usd in choice.recorded_usd.items()},
                timetable_usd={ttl.value: f"{usd:.6f}" for ttl, usd in choice.timetable_usd.items()},
            )
        tx.update(decided, ttl=choice.ttl, reviewed_at=tx.now)
    return tx.get(Prefix, row.id)


def _stretch(tx: Tx, row: Prefix, tokens_before: int, users: Sequence[PrefixUser]) -> Stretch:
    schedules = [shelf.definition(tx, user.definition).schedule for user in users]
    due = merge(*(timetable_of(each).times(tx.now, tx.now + _FAR) for each in schedules))
    onward: dict[str, list[PrefixUser]] = {}
    for user in users:
        for following in user.chain[user.chain.index(row.id) + 1 :][:1]:
            onward.setdefault(following, []).append(user)
    return Stretch(
        hash=row.id,
        tokens=max(row.tokens - tokens_before, 1),
        ttl=row.ttl,
        recorded=tuple(bursts((*row.uses, tx.now))),
        timetable=tuple(islice(bursts(due), HORIZON)),
        pinned=any(each.cache.policy is CachePolicy.FIXED for each in schedules),
        branches=[_stretch(tx, tx.get(Prefix, key), row.tokens, group) for key, group in onward.items()],
    )
