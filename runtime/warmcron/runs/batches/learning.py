"""Measures a model's batches for all schedules together, and bounds what finding out may cost."""

from datetime import datetime, timedelta
from decimal import Decimal

from warmcron.budget import tracker
from warmcron.cache import batching
from warmcron.cache.batching import Route
from warmcron.runs.state import Run
from warmcron.store.records import Attempt, BatchStats, Session
from warmcron.store.states import Source
from warmcron.store.transaction import Tx

ALLOWANCE = Decimal("0.02")  # of what runs with `ready_within` cost; experiments may lose this much
_LATENCIES_KEPT = 9
_FADING = 0.995  # with each read, so that about the last 200 count
_HALF_LIFE = timedelta(days=14)  # so that a bad hit rate is in time tried again


def stats_of(tx: Tx, run: Run) -> BatchStats:
    """The row of the run's model, locked, with its counts faded to the present."""
    name = run.plan.model
    stats = next(iter(tx.lock_rows(BatchStats, [name])), None) or tx.add(BatchStats(id=name))
    if stats.counted_at and tx.now > stats.counted_at:
        _fade(stats, 0.5 ** ((tx.now - stats.counted_at) / _HALF_LIFE))
    stats.counted_at = tx.now
    if (explorer := tx.find(Session, stats.explorer)) and explorer.outcome:  # a cancel too ends its turn
        stats.explorer = stats.explorer_until = None
    return stats


def note_latency(stats: BatchStats, seconds: float, now: datetime) -> None:
    earlier = () if batching.is_stale(stats, now) else stats.latencies
    stats.latencies, stats.timed_at = (*earlier, seconds)[-_LATENCIES_KEPT:], now


def note_read(stats: BatchStats, missed_share: float) -> None:
    """Count a batched request whose cache entry should have been there."""
    _fade(stats, _FADING)
    stats.reads += 1
    stats.misses += missed_share


def note_live_reply(tx: Tx, run: Run, previous: Attempt | None) -> None:
    """If a run has just gone live after a batch, debit what it had to write to the cache again."""
    went_live = previous.batch_ttls if previous else run.progress.route == Route.BATCH_LATE
    if went_live and run.last_call and run.session.source is Source.SCHEDULED:
        stats_of(tx, run).credit_usd -= run.last_call.miss_usd


def note_end(tx: Tx, run: Run) -> None:
    """Add an ended run's share to the allowance."""
    if run.progress.route and run.session.source is Source.SCHEDULED and not run.session.trial:
        stats_of(tx, run).credit_usd += ALLOWANCE * tracker.spent_by(tx, run.session.id)


def explore(tx: Tx, run: Run, until: datetime | None) -> None:
    """Make a run the one that tries batches until a time, or with None, end its turn."""
    stats = stats_of(tx, run)
    if until or stats.explorer == run.session.id:
        stats.explorer, stats.explorer_until = run.session.id if until else None, until


def _fade(stats: BatchStats, share: float) -> None:
    stats.reads *= share
    stats.misses *= share
