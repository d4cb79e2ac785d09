"""Follows a session's own cache entry from call to call, and explains each miss."""

from datetime import datetime, timedelta

from warmcron.budget.registry import Model
from warmcron.cache.batching import BATCHED
from warmcron.cache.keepalive import is_warm, ping_time
from warmcron.cache.misses import Cause, Expectation, Miss, explain
from warmcron.config.durations import format_duration
from warmcron.context.drift import first_difference
from warmcron.money import exact
from warmcron.providers.provider import Reply
from warmcron.runs import snapshots
from warmcron.runs.cache import evidence, first_writer, prefixes
from warmcron.runs.findings import Target
from warmcron.runs.model.media_limits import brings_first_image
from warmcron.runs.state import Run
from warmcron.store.records import Attempt, KeepAlive, Prefix, PrefixUser
from warmcron.store.states import Ttl
from warmcron.store.transaction import Topic, Tx


def expect(tx: Tx, run: Run) -> Expectation:
    """Predict what the next call reads from the cache, with the cause if a miss is already foreseen."""
    previous = run.last_call
    if not run.plan.breakpoints:
        return Expectation()
    if previous is None:
        return _expect_prefix(tx, run)
    tokens = run.session.tokens.cached or previous.prompt_tokens
    if previous.epoch != run.progress.epoch:
        return Expectation(tokens, cause=Cause.REWRITE, detail="The history was rewritten.")
    if previous.batch_ttls:
        return Expectation(tokens, Cause.BATCH, "A live call cannot count on what a batch has cached.")
    if not is_warm(run.keep_alive.warm_until, tx.now):
        return Expectation(
            tokens, cause=Cause.EXPIRED, detail=_after_gap("history", previous.started_at, tx.now)
        )
    if brings_first_image(run):
        return Expectation(tokens, Cause.CHANGED, "The first image has the provider cache the messages anew.")
    return Expectation(tokens, relies=evidence.reliance(previous.started_at, Ttl.FIVE_MINUTES, tx.now))


def warm_tokens(tx: Tx, run: Run) -> int:
    """The tokens that the next call is likely to read from the cache. For an occurrence's first, none."""
    tokens = run.session.tokens
    is_cold = not (tokens.cached or run.session.parent_id)
    is_batching = run.progress.route in BATCHED
    has_history = tokens.messages and is_warm(run.keep_alive.warm_until, tx.now)
    if is_cold or is_batching or (has_history and not brings_first_image(run)):
        return tokens.cached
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
    is_cached = rows and not cold and warm >= run.model.min_cacheable_tokens
    relies = evidence.reliance_on_prefix(rows, tx.now) if is_cached else None
    return Expectation(warm, slack=warm // 2, relies=relies)


def _is_passed_over(row: Prefix, run: Run) -> bool:
    """Whether a later one-hour marker keeps the request from reading this five-minute entry."""
    later = run.plan.breakpoints[len(run.plan.up_to(row.id).breakpoints) :]
    return row.entry_ttl is Ttl.FIVE_MINUTES and any(each.ttl is Ttl.ONE_HOUR for each in later)


def _change(tx: Tx, run: Run) -> tuple[Prefix, str] | None:
    """The last occurrence's prefix and the first block that differs from it, if that costs a write."""
    if not prefixes.is_real_run(run.session):
        return None
    new = tx.find(Prefix, run.plan.breakpoints[-1].hash)
    users = tx.find_by(PrefixUser, schedule_id=run.session.schedule_id)
    if not users or (new and (new.id == users[0].chain[-1] or is_warm(new.warm_until, tx.now))):
        return None
    old = tx.find(Prefix, users[0].chain[-1])
    block = first_difference(snapshots.plan(tx, users[0].plan), run.plan)
    return (old, block) if old and block else None


def _after_gap(what: str, used_at: datetime, now: datetime) -> str:
    gap = timedelta(seconds=round((now - used_at).total_seconds()))
    return f"The {what} expired in a gap of {format_duration(gap)}."


def on_sending(tx: Tx, run: Run, attempt: Attempt) -> None:
    """Start the entry's lifetime as a call is sent, since a long generation can need a ping too."""
    entry = run.keep_alive
    pings = run.plans_cache and run.can_ping and not (run.progress.wrap_up or run.progress.compacting)
    pings = pings and attempt.cached_messages != 0
    # With a timer already set, the keep-alive service wakes for that earlier time anyway.
    if pings and entry.ping_at is None:
        tx.notify(Topic.PINGS)
    entry.warm_until = tx.now + Ttl.FIVE_MINUTES.lifetime
    entry.ping_at = ping_time(entry.warm_until) if pings else None


def on_silence(tx: Tx, run: Run) -> None:
    """Call off the ping of a call whose response has not started, since it has cached nothing yet."""
    run.keep_alive.ping_at = None


def on_failure(tx: Tx, run: Run, before: KeepAlive) -> None:
    """Put the session's entry back as it was before the failed call."""
    run.keep_alive.warm_until = before.warm_until
    run.keep_alive.ping_at = None if run.session.outcome else before.ping_at
    tx.notify(Topic.PINGS)
    first_writer.stop_leading(tx, run)


def on_reply(tx: Tx, run: Run, expected: Expectation, reply: Reply, target: Target, is_first: bool) -> None:
    """Record what a reply's usage says is cached, for the session and its prefixes, and log any miss."""
    attempt, tokens, seen = run.last_call, run.session.tokens, reply.first_pass
    assert attempt
    if not run.plan.breakpoints:
        return
    tokens.cached = seen.cache_read + seen.cache_write
    if not tokens.cached:
        run.keep_alive.ping_at = None
    elif tokens.one_hour is None:
        # Each one-hour marker that counts lies within what was read, or written for an hour.
        tokens.one_hour = seen.cache_read + seen.cache_write_1h
    if is_first:
        first_writer.written(attempt.started_at, tx, run)
        prefixes.note_first_reply(tx, run, attempt.started_at, seen)
        evidence.note_first_write(tx, target, run, reply)
    miss = note_miss(tx, attempt, expected, reply, run.model)
    evidence.note_read(tx, target, attempt, expected.relies, miss)
    if miss and not is_first and (miss.cause is Cause.EXPIRED or not seen.cache_read):
        prefixes.note_visit(tx, run, prefixes.records_of(tx, run), attempt.started_at, seen)


def note_miss(tx: Tx, attempt: Attempt, expected: Expectation, reply: Reply, model: Model) -> Miss | None:
    """Log and price a cache miss, if the reply read less than was expected."""
    if (miss := explain(expected, reply.first_pass, model, reply.miss_reason)) and reply.billed:
        share = snapshots.registry(tx, attempt.registry).batch_multiplier if attempt.batch_ttls else 1
        attempt.miss_usd = miss.usd * share
        tx.log(
            "cache.miss",
            attempt,
            "warning" if miss.cause is Cause.UNEXPLAINED else "info",
            attempt_id=attempt.id,
            cause=miss.cause,
            detail=miss.detail,
            expected_tokens=expected.tokens,
            missed_tokens=miss.tokens,
            miss_usd=exact(attempt.miss_usd),
        )
    return miss
