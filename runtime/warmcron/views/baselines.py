"""Replays recorded attempts under each fixed cache policy."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from warmcron.budget.pricing import token_price
from warmcron.budget.usage import Tokens
from warmcron.cache.counterfactual import Baseline, Sent, reprice
from warmcron.context.plan import Plan, place_breakpoints
from warmcron.runs import snapshots
from warmcron.runs.cache.prefixes import tracked
from warmcron.runs.model.sizing import usual_tokens
from warmcron.store.records import ZERO, Attempt, Prefix, PrefixUser
from warmcron.store.schema import attempts, blobs, schedules
from warmcron.store.states import AttemptState, Source, Ttl
from warmcron.store.transaction import Tx
from warmcron.views.occurrences import Selection

PINGS = (Source.RUN_KEEPALIVE, Source.PREFIX_KEEPALIVE)
MOST_REPLAYED = 10_000  # for each group of schedules that share a prefix; keeps a report to about a second


@dataclass(frozen=True)
class Replayed:
    """An attempt, with its price under each fixed policy."""

    attempt: Attempt
    usd: dict[Baseline, Decimal]


@dataclass(frozen=True)
class Comparison:
    """The real cost of some attempts, beside their cost under each fixed policy."""

    attempts: int  # that were replayed
    actual_usd: Decimal  # of just those, pings included
    baseline_usd: dict[Baseline, Decimal]


def compare(replayed: Sequence[Replayed]) -> Comparison:
    return Comparison(
        attempts=len(replayed),
        actual_usd=sum((each.attempt.cost_usd for each in replayed), ZERO),
        baseline_usd={policy: sum((each.usd[policy] for each in replayed), ZERO) for policy in Baseline},
    )


def together(parts: Sequence[Comparison]) -> Comparison:
    return Comparison(
        attempts=sum(each.attempts for each in parts),
        actual_usd=sum((each.actual_usd for each in parts), ZERO),
        baseline_usd={
            policy: sum((each.baseline_usd[policy] for each in parts), ZERO) for policy in Baseline
        },
    )


def replay(tx: Tx, names: Collection[str], selection: Selection) -> Iterator[Replayed]:
    """Reprice these schedules' newest attempts, and those of all schedules that warm the cache for them."""
    head = {user.schedule_id: user.chain[0] for user in tx.where(PrefixUser)}
    head |= _heads_in_batches(tx, head)
    groups = defaultdict(list)
    for name, prefix in head.items():
        groups[prefix].append(name)
    heads = {head[name] for name in names if name in head}
    for group in (*map(groups.__getitem__, heads), *([name] for name in names if name not in head)):
        found = tx.where(
            Attempt,
            attempts.c.id.in_(_newest(group, selection)),
            order=[attempts.c.started_at, attempts.c.id],
        )
        yield from _replay(tx, _whole_sessions(tx, found))


def _heads_in_batches(tx: Tx, known: Container[str]) -> dict[str, str]:
    """The first breakpoint of each other schedule that batches. Live, it would have shared that entry."""
    newest = sa.select(attempts.c.id).where(attempts.c.schedule_id == schedules.c.id)
    newest = newest.order_by(attempts.c.started_at.desc()).limit(1).correlate(schedules)
    each_ones = sa.select(newest.scalar_subquery()).select_from(schedules)
    heads = {}
    for each in tx.where(Attempt, attempts.c.id.in_(each_ones), attempts.c.batch_id.is_not(None)):
        if each.schedule_id not in known:
            model = snapshots.registry(tx, each.registry).models[each.model]
            heads[each.schedule_id] = tracked(_marked(snapshots.plan(tx, each.plan)), model)[0].hash
    return heads


def _newest(group: Sequence[str], selection: Selection) -> sa.Select[Any]:
    """Select the ids of the newest ended attempts. Indexes alone give these, so no whole rows are sorted."""
    other = attempts.alias()
    return (
        sa.select(attempts.c.id)
        .where(attempts.c.schedule_id.in_(group), *selection.within(attempts.c.started_at))
        .where(attempts.c.id.not_in(sa.select(other.c.id).where(other.c.state == AttemptState.OPEN)))
        .order_by(attempts.c.started_at.desc(), attempts.c.id.desc())
        .limit(MOST_REPLAYED)
    )


def _whole_sessions(tx: Tx, found: Sequence[Attempt]) -> list[Attempt]:
    """Drop the attempts whose session's first call is not among them, or whose blobs are pruned.

    A session without its start would seem to begin cold, and so flatter what was really done.
    """
    begun = {each.session_id for each in found if each.gap_seconds is None and each.source not in PINGS}
    keys = {key for each in found for key in (each.plan, each.registry)}
    kept = set(tx.connection.scalars(sa.select(blobs.c.id).where(blobs.c.id.in_(keys))))
    return [
        each
        for each in found
        if {each.plan, each.registry} <= kept
        and (each.session_id in begun or each.source in (Source.PREFIX_KEEPALIVE, Source.FOLLOW_UP))
    ]


def _replay(tx: Tx, found: Sequence[Attempt]) -> Iterator[Replayed]:
    times, needless = _times_if_live(found), _bought_twice(found)
    calls = [each for each in found if each.id not in needless and _was_billed(each)]
    calls = sorted((each for each in calls if each.source not in PINGS), key=lambda each: times[each.id])
    own = {each.occurrence_id: each.session_id for each in calls if each.source is Source.SCHEDULED}
    prefixes = _prefixes(tx, calls)
    sent = [
        Sent(
            at=times[each.id],
            model=snapshots.registry(tx, each.registry).models[each.model],
            tokens=_prompt_of(each),
            cost=each.cost_usd + _discount(tx, each) if each.batch_ttls else each.cost_usd,
            prefix=prefixes[each.plan],
            history=(each.session_id, each.epoch),
            scheduled=each.session_id == own.get(each.occurrence_id),
            forked_from=(own.get(each.occurrence_id), each.epoch)
            if each.source is Source.FOLLOW_UP
            else None,
            marked_whole=each.cached_messages is None,
        )
        for each in calls
    ]
    ids = [each.id for each in calls]
    prices = {policy: dict(zip(ids, reprice(sent, policy), strict=True)) for policy in Baseline}
    for each in found:
        unchanged = ZERO if each.source in PINGS or each.id in needless else each.cost_usd
        yield Replayed(each, {policy: prices[policy].get(each.id, unchanged) for policy in Baseline})


def _was_billed(call: Attempt) -> bool:
    """Whether its tokens were paid for as counted. An estimate's and a free refusal's were not."""
    return bool(call.prompt_tokens and call.cost_usd) and not call.estimated


def _prompt_of(call: Attempt) -> Tokens:
    return Tokens(
        input=call.input_tokens,
        cache_read=call.cache_read_tokens,
        cache_write_5m=call.cache_write_5m_tokens,
        cache_write_1h=call.cache_write_1h_tokens,
    )


def _discount(tx: Tx, call: Attempt) -> Decimal:
    """What a batched call's tokens would have cost more live."""
    registry, tokens = (
        snapshots.registry(tx, call.registry),
        replace(_prompt_of(call), output=call.output_tokens),
    )
    return token_price(registry.models[call.model], tokens) * (1 - registry.batch_multiplier)


def _times_if_live(found: Sequence[Attempt]) -> dict[int | None, datetime]:
    """When each attempt would have started if its run had not waited for batches.

    Those waits would let a fixed policy's entries expire, and so flatter what was really done.
    """
    times = {}
    batches: dict[str | None, Attempt] = {}
    waited: defaultdict[str | None, timedelta] = defaultdict(timedelta)
    for each in found:
        times[each.id], run = each.started_at, each.occurrence_id
        if each.source in (*PINGS, Source.FOLLOW_UP):
            continue
        if before := batches.pop(run, None):
            waited[run] += min(before.ended_at or each.started_at, each.started_at) - before.started_at
        if each.batch_id:
            batches[run] = each
        times[each.id] -= waited[run]
    return times


def _bought_twice(found: Sequence[Attempt]) -> set[int | None]:
    """The batched attempts whose request was sent again, which no live run would have paid for."""
    last = {(each.session_id, each.epoch, each.messages): each for each in found if each.source not in PINGS}
    batched = (each for each in found if each.batch_ttls)
    return {each.id for each in batched if last[each.session_id, each.epoch, each.messages] is not each}


def _prefixes(tx: Tx, calls: Sequence[Attempt]) -> dict[str, list[tuple[str, int]]]:
    """For each plan, its breakpoints with their tokens."""
    plans = {key: _marked(snapshots.plan(tx, key)) for key in {each.plan for each in calls}}
    counted: dict[str, int] = {}
    for call in calls:
        # A first call reads, or writes for an hour, exactly as far as its last one-hour marker.
        hour = [each for each in plans[call.plan].breakpoints if each.ttl is Ttl.ONE_HOUR]
        if hour and call.gap_seconds is None and call.cache_write_1h_tokens and not call.batch_ttls:
            counted.setdefault(hour[-1].hash, call.cache_read_tokens + call.cache_write_1h_tokens)

    def tokens(key: str, size: int) -> int:
        if key not in counted:
            row = tx.find(Prefix, key)
            counted[key] = row.tokens if row else usual_tokens(size)
        return counted[key]

    return {
        key: [(each.hash, tokens(each.hash, each.size)) for each in plan.breakpoints]
        for key, plan in plans.items()
    }


def _marked(plan: Plan) -> Plan:
    return plan if plan.breakpoints else place_breakpoints(plan, Ttl.FIVE_MINUTES, text_is_shared=False)
