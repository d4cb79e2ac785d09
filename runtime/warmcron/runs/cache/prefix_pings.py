"""Keeps a prefix warm until its next use, where that is clearly cheaper than writing it again."""

from collections.abc import Sequence
from datetime import datetime

from warmcron.budget import tracker
from warmcron.budget.pricing import Exposure
from warmcron.cache.keepalive import PingPrices, is_warm, pays_until_next_use, ping_time
from warmcron.context.request import prefix_ping
from warmcron.runs import snapshots
from warmcron.runs.cache import evidence, ping
from warmcron.runs.cache.next_use import NextUses, Use
from warmcron.runs.cache.ping import NoRoom, Ping
from warmcron.runs.model import sizing
from warmcron.store.records import Attempt, Prefix, PrefixUser
from warmcron.store.states import Source, Ttl
from warmcron.store.transaction import Tx


def plan(tx: Tx, row: Prefix, next_uses: NextUses, owner: str) -> Ping | None:
    """Reserve the ping that is due. The schedules that gain from it take turns to pay."""
    row.ping_at = None
    if not is_warm(row.warm_until, tx.now):
        return None
    beneficiaries = [
        (user, use) for user in next_uses.users_of(row.id) if (use := _use_served(tx, user, row, next_uses))
    ]
    beneficiaries.sort(key=lambda each: each[0].schedule_id)
    turn = row.pings % len(beneficiaries) if beneficiaries else 0
    refusals = set()
    for user, use in (*beneficiaries[turn:], *beneficiaries[:turn]):
        reserved = _reserve(tx, user, use, row, next_uses, owner)
        if isinstance(reserved, Ping):
            return reserved
        refusals.add(reserved)
    if NoRoom.RESERVED in refusals:
        row.ping_at = tx.now + ping.LOOK_AGAIN
    return None


def renewed(tx: Tx, sent: Ping) -> None:
    """Record that a ping renewed the prefix's entry, and set the time of the next ping."""
    warm_until = sent.attempt.started_at + sent.request.plan.breakpoints[-1].ttl.lifetime
    if row := _untouched(tx, sent):
        row.warm_until, row.ping_at, row.pings = warm_until, ping_time(warm_until), row.pings + 1


def try_again(tx: Tx, sent: Ping, at: datetime) -> None:
    if row := _untouched(tx, sent):
        row.ping_at = at


def _untouched(tx: Tx, sent: Ping) -> Prefix | None:
    """The pinged prefix, or None if it is gone or a session has set its timer since the ping left."""
    row = tx.find(Prefix, sent.keeps)
    return row if row and row.ping_at is None else None


def _use_served(tx: Tx, user: PrefixUser, row: Prefix, next_uses: NextUses) -> Use | None:
    """The use for which a schedule wants this entry kept warm, or None if a longer entry will serve it."""
    use = next_uses.next_use(user, row)
    if use is None or is_warm(row.warm_until, use.at):
        return None
    # A five-minute entry must lapse before the prefix can be written for an hour.
    if use.session is None and (row.entry_ttl, row.ttl) == (Ttl.FIVE_MINUTES, Ttl.ONE_HOUR):
        return None
    model = next_uses.registry.models[next_uses.catalog.config.schedules[user.schedule_id].model]
    if row.entry_ttl is Ttl.ONE_HOUR and not model.prices_one_hour:  # the hour has failed since
        return None
    chain = [tx.get(Prefix, key) for key in user.chain]
    for end in range(len(chain), user.chain.index(row.id), -1):
        if next_uses.next_use(user, chain[end - 1]) == use and _is_kept(
            tx, user, chain[:end], use, next_uses
        ):
            return use if chain[end - 1].id == row.id else None
    return None


def _is_kept(tx: Tx, user: PrefixUser, chain: Sequence[Prefix], use: Use, next_uses: NextUses) -> bool:
    """Whether the last entry of `chain` lasts until the use, by itself or with pings that pay."""
    row = chain[-1]
    if not (row.warm_until and row.entry_ttl and is_warm(row.warm_until, tx.now)):
        return False
    model = snapshots.registry(tx, user.registry).models[snapshots.plan(tx, user.plan).model]
    prices = PingPrices.of_prefix(model.tier(row.tokens), row.tokens, _at_risk(tx, chain, use, next_uses))
    return is_warm(row.warm_until, use.at) or pays_until_next_use(
        prices, use.at - row.warm_until, row.entry_ttl
    )


def _at_risk(tx: Tx, chain: Sequence[Prefix], use: Use, next_uses: NextUses) -> int:
    """The tokens that a schedule would pay to write again if the last entry of `chain` expired.

    Tokens that other schedules will need as soon are kept once, or written once, for all of them.
    """
    *earlier, row = chain
    assert row.entry_ttl
    for shared in reversed(earlier):
        if others := next_uses.others_due(shared, row, use.at + row.entry_ttl.lifetime):
            share = 0 if is_warm(shared.warm_until, tx.now) else shared.tokens // (1 + others)
            return row.tokens - shared.tokens + share
    return row.tokens


def _reserve(
    tx: Tx, user: PrefixUser, use: Use, row: Prefix, next_uses: NextUses, owner: str
) -> Ping | NoRoom:
    assert row.entry_ttl
    config = next_uses.catalog.config
    plan, session = snapshots.plan(tx, user.plan), use.session
    request = prefix_ping(plan.with_ttls({each.hash: row.entry_ttl for each in plan.breakpoints}), row.id)
    draft = Attempt(
        schedule_id=user.schedule_id,
        occurrence_id=session.occurrence_id if session else None,
        session_id=session.id if session else None,
        owner=owner,
        source=Source.RUN_KEEPALIVE if session else Source.PREFIX_KEEPALIVE,
        model=plan.model,
        registry=session.registry if session else tx.put_blob(next_uses.registry.encoded),
        plan=user.plan,
        max_tokens=0,
        started_at=tx.now,
    )
    tokens = sizing.prefix_at_most(plan, request.plan.breakpoints[-1].size)
    exposure = Exposure(tokens, sizing.one_hour_at_most(request.plan))
    schedule, budget = config.schedules[user.schedule_id], config.settings.budget
    if session:
        caps = tracker.caps_of(tx, session, schedule, budget)
    else:
        caps = tracker.period_caps(schedule, budget, tx.now)
    relies = evidence.reliance_on_prefix(
        tx.get_many(Prefix, user.chain[: user.chain.index(row.id) + 1]), tx.now
    )
    return ping.reserve(tx, draft, request, exposure, caps, row.id, relies)
