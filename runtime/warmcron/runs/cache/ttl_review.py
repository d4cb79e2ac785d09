"""Gives a new session's plan the TTLs that each prefix's record and timetable call for."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from heapq import merge
from itertools import islice

from warmcron.budget.tiers import Tier
from warmcron.cache.keepalive import PingPrices
from warmcron.cache.ttl_choice import HORIZON, NO_PINGS, Choice, Stretch, bursts, choose
from warmcron.config.schedule import CachePolicy
from warmcron.config.timetable import timetable_of
from warmcron.context.plan import Plan
from warmcron.runs import snapshots
from warmcron.runs.cache import prefixes
from warmcron.runs.state import Run
from warmcron.store.records import Prefix, PrefixUser, ScheduleState
from warmcron.store.states import Ttl
from warmcron.store.transaction import Tx

_REVIEW_EVERY = timedelta(minutes=10)  # keeps the replay off the path of most occurrences
_REVIEWED_USERS = 50  # a sample that bounds the work for a prefix which thousands of schedules share
_LOOKAHEAD = timedelta(days=366 * HORIZON)


def with_chosen_ttls(tx: Tx, run: Run) -> Plan:
    """The run's plan with a TTL chosen for each breakpoint.

    A new prefix starts on one hour, unless it continues one on five minutes or will not be read again.
    """
    ttls, tokens_before = {}, 0
    longest = Ttl.ONE_HOUR if run.model.prices_one_hour else Ttl.FIVE_MINUTES
    known = {row.id: row for row in prefixes.known(tx, run)}
    for mark in prefixes.tracked(run.plan, run.model):
        row = known.get(mark.hash)
        if run.session.trial:  # it follows what real runs have chosen, and buys no hour for itself
            longest = row.ttl if row and row.uses and longest is Ttl.ONE_HOUR else Ttl.FIVE_MINUTES
        elif row:
            if row.uses and (row.reviewed_at is None or abs(tx.now - row.reviewed_at) >= _REVIEW_EVERY):
                _review(tx, run, row, tokens_before, longest)
            longest = row.ttl if longest is Ttl.ONE_HOUR else longest
            tokens_before = row.tokens
        elif longest is Ttl.ONE_HOUR and prefixes.changes_every_run(tx, run.schedule.id, mark):
            longest = Ttl.FIVE_MINUTES
            why = "The schedule's prefix has changed with each of its last occurrences."
            tx.log("cache.ttl.decided", run.session, prefix_hash=mark.hash, ttl=longest, detail=why)
        ttls[mark.hash] = longest
    first = next(iter(ttls.values()))
    return run.plan.with_ttls({each.hash: ttls.get(each.hash, first) for each in run.plan.breakpoints})


def _review(tx: Tx, run: Run, row: Prefix, tokens_before: int, longest: Ttl) -> None:
    """Choose the TTL of a prefix again, and of the prefixes that continue it."""
    users = prefixes.users_of(tx, row.id, _REVIEWED_USERS)
    fired = {user.schedule_id for user in users if _still_fires(tx, user)}
    users = [user for user in users if user.schedule_id in fired or user.schedule_id == run.schedule.id]
    if not users:
        return
    tier = run.model.tier(row.tokens)
    stretch = _stretch(tx, row, users, tier, tokens_before, tokens_before)
    for choice in choose(stretch if fired and run.can_ping else _without_pings(stretch), tier, longest):
        _store_choice(tx, choice, next(user.schedule_id for user in users if choice.hash in user.chain))


def _still_fires(tx: Tx, user: PrefixUser) -> bool:
    state = tx.find(ScheduleState, user.schedule_id)
    return bool(state and state.timetable and not state.paused)


def _stretch(tx: Tx, row: Prefix, users: Sequence[PrefixUser], tier: Tier, start: int, fork: int) -> Stretch:
    """Build the tree of stretches that starts at a prefix, for `choose` to price.

    In tokens, `start` is where the stretch begins and `fork` where its users part from others.
    """
    schedules = [each for user in users if (each := snapshots.schedule_if_readable(tx, user.definition))]
    due = merge(*(timetable_of(each).times(tx.now, tx.now + _LOOKAHEAD) for each in schedules))
    onward: dict[str, list[PrefixUser]] = {}
    for user in users:
        if following := user.chain[user.chain.index(row.id) + 1 :]:
            onward.setdefault(following[0], []).append(user)
    # One ping keeps all that these users have in common, but it must also read what lies before the fork.
    end = tx.get(
        Prefix, [key for key in users[0].chain if all(key in user.chain for user in users)][-1]
    ).tokens
    return Stretch(
        hash=row.id,
        tokens=max(row.tokens - start, 1),
        ttl=row.ttl,
        recorded=tuple(bursts((*row.uses, tx.now))),
        timetable=tuple(islice(bursts(due), HORIZON)),
        pinned=any(each.cache.policy is CachePolicy.FIXED for each in schedules),
        branches=[
            _stretch(tx, tx.get(Prefix, key), group, tier, row.tokens, fork if group == users else row.tokens)
            for key, group in onward.items()
        ],
        ping=PingPrices.of_prefix(tier, end, 0).ping / max(end - fork, 1),
    )


def _without_pings(stretch: Stretch) -> Stretch:
    return replace(stretch, ping=NO_PINGS, branches=[_without_pings(each) for each in stretch.branches])


def _store_choice(tx: Tx, choice: Choice, schedule_id: str) -> None:
    row = tx.get(Prefix, choice.hash)
    if row.reviewed_at is None or row.ttl is not choice.ttl:
        tx.log(
            "cache.ttl.decided",
            schedule_id,
            prefix_hash=row.id,
            tokens=row.tokens,
            ttl=choice.ttl,
            previous_ttl=row.ttl,
            recorded_uses=len(row.uses),
            recorded_usd={ttl.value: f"{usd:.6f}" for ttl, usd in choice.recorded_usd.items()},
            timetable_usd={ttl.value: f"{usd:.6f}" for ttl, usd in choice.timetable_usd.items()},
        )
    row.ttl, row.reviewed_at = choice.ttl, tx.now
