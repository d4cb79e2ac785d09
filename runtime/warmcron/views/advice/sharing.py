"""What a prefix costs schedules that share it, and what it would cost some of them alone."""

from collections.abc import Collection, Sequence
from datetime import datetime
from decimal import Decimal
from functools import cached_property

import sqlalchemy as sa

from warmcron.budget.pricing import MILLION
from warmcron.cache.forecast import keeping
from warmcron.config.schedule import CachePolicy, Schedule
from warmcron.context.plan import Place
from warmcron.store.schema import occurrences
from warmcron.store.states import RAN, Trigger, Ttl
from warmcron.store.transaction import Tx
from warmcron.views.advice.record import Record

_MOST_USES = 60  # of the prefix, which are replayed for each way of parting the group


class Group:
    """Schedules with the same model and tools, each of which keeps the cache warm for the others."""

    def __init__(self, tx: Tx, schedules: Sequence[Schedule], records: Sequence[Record]) -> None:
        self._tx = tx
        self.records = records  # of those that have one
        self.cached = {each.id: each for each in schedules if each.cache.policy is not CachePolicy.OFF}

    def shared_tokens(self, leavers: Sequence[Record], stayers: Collection[str]) -> int:
        """The tokens of the cached prefix that the leavers share with any of the stayers, or 0."""
        texts = {self.cached[name].system for name in stayers}
        sizes = [
            each.tokens(
                each.plan.stops[Place.SYSTEM if each.schedule.system in texts else Place.SHARED_TEXT].size
            )
            for each in leavers
            if texts and each.schedule.id in self.cached
        ]
        return max((each for each in sizes if each >= leavers[0].model.min_cacheable_tokens), default=0)

    def together_usd(self, leavers: Sequence[Record], stayers: Collection[str], tokens: int) -> Decimal:
        """What a run of the leavers adds to the group's bill for having `tokens` of prefix at its start.

        That is only a read where the stayers keep the prefix warm in any case, which is assumed if in doubt.
        """
        names = {each.schedule.id for each in leavers}
        uses = [(name, at) for name, at in self._uses if name in names or name in stayers]
        rate = float(leavers[0].model.tier(tokens).read)
        # Both replays keep the first and the last use, so that they cover the same time.
        if theirs := sum(name in names for name, _ in uses[1:-1]):
            others = [uses[0], *(each for each in uses[1:-1] if each[0] not in names), uses[-1]]
            whole, rest = (_replayed(leavers, [at for _, at in each], tokens) for each in (uses, others))
            rate = max(rate, (whole - rest) / theirs)
        return min(Decimal(rate) * tokens / MILLION, alone_usd(leavers, tokens))

    @cached_property
    def _uses(self) -> list[tuple[str, datetime]]:
        """The group's newest runs, oldest first, but for those that were started by hand."""
        due = occurrences.c.scheduled_for
        newest = sa.select(occurrences.c.schedule_id, due).where(
            occurrences.c.schedule_id.in_(self.cached),
            occurrences.c.status.in_(RAN),
            occurrences.c.trigger != Trigger.MANUAL,
            due >= min(each.priced[-1].occurrence.scheduled_for for each in self.records),
        )
        rows = self._tx.connection.execute(newest.order_by(due.desc()).limit(_MOST_USES))
        return [(name, at) for name, at in rows][::-1]


def alone_usd(records: Sequence[Record], tokens: int) -> Decimal:
    """What a run of these schedules would pay for `tokens` of prefix at its start, if they had it alone."""
    since = max(each.starts[-1] for each in records)
    uses = sorted(start for each in records for start in each.starts if start >= since)
    uses, model = uses[-_MOST_USES:], records[0].model
    tier = model.tier(tokens)
    if tokens < model.min_cacheable_tokens or len(uses) < 2:
        return max(tier.input, tier.write_5m) * tokens / MILLION
    return Decimal(_replayed(records, uses, tokens) / (len(uses) - 1)) * tokens / MILLION


def _replayed(records: Sequence[Record], uses: Sequence[datetime], tokens: int) -> float:
    """The price of a million tokens of prefix at each of these uses but the first, with the pings between."""
    auto = all(each.schedule.cache.policy is CachePolicy.AUTO for each in records)
    kept = keeping(uses, records[0].model, tokens, auto=auto, longest=Ttl.ONE_HOUR)
    return (kept.use_rate + kept.ping_rate) * (len(uses) - 1)
