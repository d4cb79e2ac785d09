"""Keeps the journal within its age and its size."""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

import anyio

from warmcron.config.loader import Config
from warmcron.config.settings import Runtime
from warmcron.config.timetable import EPOCH
from warmcron.daemon.service import Daemon
from warmcron.daemon.workspaces import clear_workspaces
from warmcron.delivery.outbox import FINE, Audience, alert_on_change, named, raise_alert
from warmcron.store import retention
from warmcron.store.store import Store
from warmcron.store.transaction import Tx

_POLLS = 20  # between two checks of the size, which cost next to nothing
_AGE_EVERY = timedelta(hours=1)
_MIN_AGE = timedelta(minutes=1)  # whoever is waiting for a run gets this long to read its result
_LOW_WATER = 0.9  # of the size limit, so that a full journal is not trimmed at every check
_SLICE = 0.03  # of the ended runs, pruned before the size is measured again
_BARE_ROWS_PER_MB = 1800  # pruned occurrences may fill about half of the size limit
_PAUSE_SECONDS = 0.01  # lets another process take the write lock between two steps

_STEPS = (
    retention.prune_deliveries,
    retention.prune_runs,
    retention.prune_between_runs,
    retention.prune_prefixes,
    retention.prune_sources,
)


async def housekeeping(daemon: Daemon) -> None:
    """Prune the journal by age and by size, for as long as the daemon runs."""
    store = daemon.services.store
    aged_at: float | None = None
    was_full = True  # the last daemon may have left the alert standing
    while True:
        runtime, now = daemon.services.catalog.config.settings.runtime, anyio.current_time()
        awake = timedelta(seconds=0 if aged_at is None else now - aged_at)
        if aged_at is None or awake >= min(runtime.retention, _AGE_EVERY):
            aged_at = now
            believed = await store.write(partial(retention.trusted_time, awake=awake))
            await _prune(store, believed - max(runtime.retention, _MIN_AGE), "retention")
            await clear_workspaces(store, daemon.services.catalog.config)
        is_full = await _is_over(store, runtime) and not await _make_room(
            store, daemon.services.catalog.config
        )
        if is_full != was_full:
            await store.write(partial(_alert, runtime, is_full))
            was_full = is_full
        await anyio.to_thread.run_sync(retention.shorten_log, store.state_dir)
        await anyio.sleep(store.clock.poll_seconds * _POLLS)


async def _is_over(store: Store, runtime: Runtime, share: float = 1) -> bool:
    return await store.read(retention.used_bytes) > runtime.max_journal_mb * 1_000_000 * share


async def _make_room(store: Store, config: Config) -> bool:
    """Prune the oldest runs first. Returns whether the journal is then within its limit."""
    runtime = config.settings.runtime
    reached, latest = EPOCH, store.clock.now() - _MIN_AGE
    while reached < latest and await _is_over(store, runtime, _LOW_WATER):
        reached = await store.read(
            partial(retention.end_of_oldest, share=_SLICE, after=reached, until=latest)
        )
        await _prune(store, reached, "max_journal_mb")
        await clear_workspaces(store, config)  # while the rows that name them are still there
        await _forget(store, runtime.max_journal_mb * _BARE_ROWS_PER_MB)
    if await _is_over(store, runtime):
        await _give_up_results(store, runtime, latest)
    return not await _is_over(store, runtime)


async def _give_up_results(store: Store, runtime: Runtime, until: datetime) -> None:
    """Prune the oldest undelivered results, since nothing else is left to go, and say so."""
    lost: list[str] = []

    def dismiss(tx: Tx) -> list[str]:
        results = retention.dismiss_oldest_results(tx, until)
        for name, key in results:  # a pruned occurrence loses its own events
            tx.log("delivery.dropped", name, "error", occurrence=key)
        if results and not lost:
            names = named(sorted({name for name, _ in results}))
            text = (
                f"The journal is over runtime.max_journal_mb = {runtime.max_journal_mb}, so the oldest "
                f"undelivered results are being deleted, starting with those of {names}. "
                "Resend the rest, or raise the limit. See: warmcron logs --event delivery.dropped"
            )
            raise_alert(tx, Audience(runtime.notify), "results", "dropped", text)
        return [key for _, key in results]

    while await _is_over(store, runtime, _LOW_WATER) and (keys := await store.write(dismiss)):
        lost += keys
        await _prune(store, until, "max_journal_mb")


async def _prune(store: Store, until: datetime, limit: str) -> None:
    pruned = sum([await _repeat(store, partial(step, until=until)) for step in _STEPS])
    while unused := await store.read(retention.unused_blobs):
        await store.write(partial(retention.prune_blobs, candidates=unused))
    if pruned:
        await store.write(
            lambda tx: tx.log("journal.pruned", None, "debug", until=until.isoformat(), limit=limit)
        )


async def _forget(store: Store, kept: int) -> None:
    """Delete the oldest rows of pruned occurrences, until `kept` are left or no more may go."""
    excess = await store.read(retention.bare_occurrences) - kept
    while excess > 0 and (gone := await store.write(partial(retention.forget_occurrences, most=excess))):
        excess -= gone
        await anyio.sleep(_PAUSE_SECONDS)


async def _repeat(store: Store, step: Callable[[Tx], int]) -> int:
    total = 0
    while rows := await store.write(step):
        total += rows
        await anyio.sleep(_PAUSE_SECONDS)
    return total


def _alert(runtime: Runtime, is_full: bool, tx: Tx) -> None:
    text = (
        f"The journal is over runtime.max_journal_mb = {runtime.max_journal_mb}, and holds only runs in "
        "flight or just ended, results on their way and totals. Raise the limit, or have the tools "
        "print less."
    )
    alert_on_change(
        tx, Audience(runtime.notify), "journal", "full" if is_full else FINE, text if is_full else ""
    )
