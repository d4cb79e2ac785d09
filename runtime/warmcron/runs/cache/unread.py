"""Leaves unmarked the history that no later call is likely to read."""

from datetime import datetime

from warmcron.cache.keepalive import is_warm
from warmcron.cache.last_call import likely_last
from warmcron.runs.cache import prefixes
from warmcron.runs.state import Run
from warmcron.store.transaction import Tx


def predict(tx: Tx, run: Run) -> None:
    """Note, as an occurrence starts, which calls have nearly always been its schedule's last.

    After a web tool's result the server writes the whole context, so what was unmarked is paid for twice.
    """
    if run.session.outcome:  # its set-up found no news, so it has no plan
        return
    if run.plans_cache and not any("max_uses" in tool for tool in run.plan.tools):
        lengths = [each.model_calls for each in prefixes.newest_called(tx, run.schedule.id)]
        run.progress.last_calls = likely_last(lengths, run.model.tiers[0])


def cached_messages(run: Run, now: datetime, *, batched: bool) -> int | None:
    """How many messages the next call marks, or None for all.

    A last call marks only what is cached already, which it thereby reads. So does a wrap-up, and so does a
    request for a summary, whose history is about to be replaced.
    """
    progress, last = run.progress, run.last_call
    is_last = progress.wrap_up or progress.compacting or progress.model_calls + 1 in progress.last_calls
    if not (is_last and run.plans_cache):
        return None
    tier = run.model.tiers[0]
    if tier.write_5m <= tier.input:
        return None
    if last is None:
        return 0
    if last.epoch != progress.epoch:
        return None  # a rewrite can leave most of the history cached, and only a marker finds that
    is_cached = bool(last.batch_ttls) if batched else is_warm(run.keep_alive.warm_until, now)
    return len(run.messages[: last.messages][: last.cached_messages]) if is_cached else 0
