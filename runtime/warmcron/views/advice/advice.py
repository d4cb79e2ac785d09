"""One piece of advice, and the least that it must save to be given."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import StrEnum

from warmcron.money import dollars
from warmcron.views.advice.edits import Edit
from warmcron.views.advice.record import Record

CENT = Decimal("0.01")
# A saving is worth someone's time if it is this share of what the schedules cost, or this much a month.
_WORTHY_SHARE, _WORTHY_USD = Decimal("0.02"), Decimal(1)
_MOST_NAMED = 6


class Kind(StrEnum):
    UNUSED_TOOLS = "unused_tools"
    REFUSED_CALLS = "refused_calls"
    OPENING_READS = "opening_reads"
    COULD_WAIT = "could_wait"


@dataclass(frozen=True)
class Advice:
    kind: Kind
    schedules: list[str]  # more than one where they must change together to go on sharing a prefix
    title: str
    detail: str
    usd_per_month: Decimal
    is_upper_bound: bool
    runs: int  # that it rests on,
    since: datetime  # from this time on
    edits: list[Edit]

    @property
    def subject(self) -> str:
        return listed(self.schedules)

    @property
    def saving(self) -> str:
        return f"{'at most' if self.is_upper_bound else 'about'} {dollars(self.usd_per_month)}"


def advice_on(
    records: Sequence[Record],
    kind: Kind,
    usd: Decimal,
    title: str,
    detail: str,
    edits: list[Edit],
    *,
    is_upper_bound: bool = False,
) -> Advice:
    return Advice(
        kind=kind,
        schedules=sorted(each.schedule.id for each in records),
        title=title,
        detail=detail,
        usd_per_month=usd.quantize(CENT),
        is_upper_bound=is_upper_bound,
        runs=sum(len(each.runs) for each in records),
        since=min(each.runs[-1].started_at for each in records),
        edits=edits,
    )


def is_worthwhile(records: Sequence[Record], usd: Decimal) -> bool:
    share = _WORTHY_SHARE * sum(each.usd_a_month for each in records)
    return usd >= max(min(share, _WORTHY_USD), CENT)


def listed(names: Sequence[str], most: int = _MOST_NAMED) -> str:
    """Join names as a sentence does, with only a count for the end of a long list."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
