"""Lets ordinary traffic show whether pings and the one-hour cache buy anything on an endpoint."""

from datetime import datetime, timedelta
from functools import partial

from warmcron.cache.misses import Cause, Miss, Reliance, found_its_entry
from warmcron.providers.provider import Failure, Fault, Reply
from warmcron.runs import findings
from warmcron.runs.cache import prefixes
from warmcron.runs.findings import Target
from warmcron.runs.state import Run
from warmcron.store.records import Attempt, Prefix
from warmcron.store.states import Assumption, Ttl
from warmcron.store.transaction import Tx

_LINGER = timedelta(minutes=1)  # an entry is deleted soon after its time, so a hit until then shows nothing
_MOST_SHARED = 1 / 3  # of a prefix; reading half of it counts as a hit
_SURELY_CACHEABLE = 2  # times the model's minimum, since a prefix's tokens are inferred from its bytes


def reliance(called_at: datetime, ttl: Ttl, now: datetime) -> Reliance | None:
    """What a read of a warm entry relies on, given when a model call last used the entry.

    None just after a lifetime's end, where a hit would not tell which assumption has held.
    """
    age, shortest = now - called_at, Ttl.FIVE_MINUTES.lifetime
    if age < shortest:
        return Reliance(Assumption.CACHE_READ, called_at)
    if age > ttl.lifetime + _LINGER:
        return Reliance(Assumption.PING_RENEWS, called_at)
    return Reliance(Assumption.HOUR_LASTS, called_at) if shortest + _LINGER < age < ttl.lifetime else None


def reliance_on_prefix(rows: list[Prefix], now: datetime) -> Reliance | None:
    """What a read of the whole prefix relies on.

    None where other schedules keep so much of it warm that a miss would pass for a hit.
    """
    *earlier, last = rows
    if last.called_at is None or last.entry_ttl is None:
        return None
    shared = (row.tokens for row in earlier if row.called_at and row.called_at > last.called_at)
    if max(shared, default=0) > last.tokens * _MOST_SHARED:
        return None
    return reliance(last.called_at, last.entry_ttl, now)


def note_read(tx: Tx, target: Target, attempt: Attempt, relied: Reliance | None, miss: Miss | None) -> None:
    """Count a call's hit or miss, unless the miss has a known cause, such as an edit."""
    if relied is None or relied.on is Assumption.CACHE_READ or attempt.estimated:
        return
    if miss is None or miss.cause is Cause.UNEXPLAINED:
        findings.observe(tx, target, relied.on, attempt, held=miss is None, since=relied.since)


def note_ping(
    tx: Tx, target: Target, attempt: Attempt, relied: Reliance | None, outcome: Reply | Failure
) -> None:
    """Count whether a ping was taken and found its entry. A passing error does not count."""
    observe = partial(findings.observe, tx, target, attempt=attempt)
    if isinstance(outcome, Failure):
        if outcome.fault is Fault.PERMANENT and outcome.status in findings.BAD_REQUEST:
            observe(Assumption.PING, held=False, since=relied.since if relied else attempt.started_at)
    elif outcome.usage and (failure := findings.excess_output(outcome.usage.total)):
        findings.note_proof(tx, target, Assumption.PING, failure)  # each would pass its reservation
    elif relied and not attempt.estimated:
        found, is_fresh = found_its_entry(outcome.first_pass), relied.on is Assumption.CACHE_READ
        if found or is_fresh:
            observe(Assumption.PING, held=found, since=relied.since)
        if not is_fresh:
            observe(relied.on, held=found, since=relied.since)


def note_first_write(tx: Tx, target: Target, run: Run, reply: Reply) -> None:
    """Count whether a cold prefix that asked for an hour was written for one."""
    seen, attempt = reply.first_pass, run.last_call
    if seen.cache_read or not (seen.cache_write and run.model.prices_one_hour and attempt):
        return
    hours = {each.hash for each in run.plan.breakpoints if each.ttl is Ttl.ONE_HOUR}
    least = _SURELY_CACHEABLE * run.model.min_cacheable_tokens
    if any(row.id in hours and row.tokens >= least for row in prefixes.known(tx, run)):
        held = seen.cache_write_1h > 0
        findings.observe(tx, target, Assumption.HOUR_WRITE, attempt, held=held, since=attempt.started_at)
