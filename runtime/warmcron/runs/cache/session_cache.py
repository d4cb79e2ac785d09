"""Follows a session's own cache entry from call to call, and explains each miss."""

from datetime import datetime, timedelta
from typing import Any

from warmcron.budget.registry import Model
from warmcron.cache.keepalive import is_warm, ping_time
from warmcron.cache.misses import Cause, Expectation, Miss, explain
from warmcron.config.durations import format_duration
from warmcron.context.drift import first_difference
from warmcron.money import exact
from warmcron.providers.provider import Reply
from warmcron.runs import snapshots
from warmcron.runs.cache import first_writer, prefixes
from warmcron.runs.state import Run
from warmcron.store.records import Attempt, Prefix, PrefixUser, Session
from warmcron.store.states import Source, Ttl
from warmcron.store.transaction import Topic, Tx


def expect(tx: Tx, run: Run, previous: Attempt | None) -> Expectation:
    """Predict what the next call reads from the cache, with the cause if a miss is already foreseen."""
    session = run.session
    if not run.plan.breakpoints:
        return Expectation()
    if previous is None:
        return _expect_prefix(tx, run)
    tokens = session.cached_tokens or previous.prompt_tokens
    if previous.epoch != session.epoch:
        return Expectation(tokens, cause=Cause.REWRITE, detail="The history was rewritten.")
    if not is_warm(session.warm_until, tx.now):
        return Expectation(
            tokens, cause=Cause.EXPIRED, detail=_after_gap("history", previous.started_at, tx.now)
        )
    return Expectation(tokens)


def warm_tokens(tx: Tx, run: Run) -> int:
    """The tokens that the next call is likely to read from the cache. For an occurrence's first, none."""
    session = run.session
    is_cold = not (session.cached_tokens or session.parent_id)
    if is_cold or (session.counted_messages and is_warm(session.warm_until, tx.now)):
        return session.cached_tokens
    return max((row.tokens for row in prefixes.known(tx, run) if is_warm(row.warm_until, tx.now)), default=0)


def _expect_prefix(tx: Tx, run: Run) -> Expectation:
    """Predict what a session's first call reads of its prefix.

    A prefix's tokens are inferred from its bytes, so the slack is half of what can be missed.
    """
    rows = [row for row in prefixes.known(tx, run) if row.warm_until]
    cold = prefixes.cold_tail(rows, tx.now)
    warm = max((row.tokens for row in rows if row not in cold), default=0)
    if change := _change(tx, run):
        old, block = change
        detail = f"Since the last occurrence, {block} has changed."
        return Expectation(old.tokens, Cause.CHANGED, detail, slack=abs(old.tokens - warm) // 2)
    if cold and (last := cold[-1]).uses:
        detail = _after_gap("prefix", last.uses[-1], tx.now)
        return Expectation(last.tokens, Cause.EXPIRED, detail, slack=(last.tokens - warm) // 2)
    if rows and _is_passed_over(rows[-1], run):
        detail = "A later one-hour marker cannot read a five-minute entry, so the prefix is written again."
        return Expectation(warm, Cause.REWRITE, detail, slack=warm // 2)
    return Expectation(warm, slack=warm // 2)


def _is_passed_over(row: Prefix, run: Run) -> bool:
    """Whether a later one-hour marker keeps the request from reading this five-minute entry."""
    later = run.plan.breakpoints[len(run.plan.up_to(row.id).breakpoints) :]
    return row.entry_ttl is Ttl.FIVE_MINUTES and any(each.ttl is Ttl.ONE_HOUR for each in later)


def _change(tx: Tx, run: Run) -> tuple[Prefix, str] | None:
    """The last occurrence's prefix and the first block that differs from it, if that costs a write."""
    if run.session.source is not Source.SCHEDULED:
        return None
    new = tx.find(Prefix, run.plan.breakpoints[-1].hash)
    users = tx.having(PrefixUser, "schedule_id", run.session.schedule_id)
    if not users or (new and (new.id == users[0].chain[-1] or is_warm(new.warm_until, tx.now))):
        return None
    old = tx.find(Prefix, users[0].chain[-1])
    block = first_difference(snapshots.plan(tx, users[0].plan), run.plan)
    return (old, block) if old and block else None


def _after_gap(what: str, used_at: datetime, now: datetime) -> str:
    gap = timedelta(seconds=round((now - used_at).total_seconds()))
    return f"The {what} expired in a gap of {format_duration(gap)}."


def on_sending(tx: Tx, run: Run, attempt: Attempt) -> dict[str, Any]:
    """The changes to a session's cache fields as a call is sent.

    The entry's lifetime starts now, so a long generation can need a ping too.
    """
    session = run.session
    warm_until = tx.now + Ttl.FIVE_MINUTES.lifetime
    goes_on = not (session.wrap_up or session.compacting)
    pings = run.plans_cache and goes_on and run.can_ping
    # With a timer already set, the keep-alive service wakes for that earlier time anyway.
    if pings and session.ping_at is None:
        tx.notify(Topic.PINGS)
    return {
        "last_attempt": attempt.id,
        "warm_until": warm_until,
        "ping_at": ping_time(warm_until) if pings else None,
        "pause": None,
        "pause_ends_by": None,
    }


def on_silence(tx: Tx, run: Run) -> None:
    """Call off the ping of a call whose response has not started, since it has cached nothing yet."""
    run.update(tx, ping_at=None)


def on_failure(tx: Tx, run: Run, before: Session) -> None:
    """Put the session's cache fields back as they were before the failed call."""
    ping_at = None if run.session.outcome else before.ping_at
    run.update(tx, last_attempt=before.last_attempt, warm_until=before.warm_until, ping_at=ping_at)
    tx.notify(Topic.PINGS)
    first_writer.step_aside(tx, run)


def on_reply(tx: Tx, run: Run, attempt: Attempt, expected: Expectation, reply: Reply, first: bool) -> None:
    """Record what a reply's usage says is cached, for the session and its prefixes, and log any miss."""
    if not run.plan.breakpoints:
        return
    seen = reply.first_pass
    cached = seen.cache_read + seen.cache_write
    run.update(tx, cached_tokens=cached, ping_at=run.session.ping_at if cached else None)
    if cached and run.session.one_hour_tokens is None:
        # Each one-hour marker that counts lies within what was read, or written for an hour.
        run.update(tx, one_hour_tokens=seen.cache_read + seen.cache_write_1h)
    if first:
        first_writer.written(attempt.started_at, tx, run)
        prefixes.note_first_reply(tx, run, attempt.started_at, seen)
    miss = note_miss(tx, attempt, expected, reply, run.model)
    if miss and not first and (miss.cause is Cause.EXPIRED or not seen.cache_read):
        prefixes.note_visit(tx, run, prefixes.records_of(tx, run), attempt.started_at, seen)


def note_miss(tx: Tx, attempt: Attempt, expected: Expectation, reply: Reply, model: Model) -> Miss | None:
    """Log and price a cache miss, if the reply read less than was expected."""
    if miss := explain(expected, reply.first_pass, model, reply.miss_reason):
        tx.update(attempt, miss_usd=miss.usd)
        tx.log(
            "cache.miss",
            attempt,
            "warning" if miss.cause is Cause.UNEXPLAINED else "info",
            attempt_id=attempt.id,
            cause=miss.cause,
            detail=miss.detail,
            expected_tokens=expected.tokens,
            missed_tokens=miss.tokens,
            miss_usd=exact(miss.usd),
        )
    return miss
