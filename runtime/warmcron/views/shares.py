"""Breaks an occurrence's cost down into its parts."""

from collections.abc import Iterable, Sequence
from decimal import Decimal

from warmcron.store.records import ZERO
from warmcron.store.states import Source
from warmcron.views.attempts import AttemptView


def cost_shares(attempts: Sequence[AttemptView]) -> dict[str, Decimal]:
    """The notable parts of an occurrence's cost, by name. Parts can overlap, as a child's cache miss does."""
    own = [each for each in attempts if each.cache_source is not Source.FOLLOW_UP]
    shares = {
        "children": _cost_of(Source.CHILD, own),
        "pings": _cost_of(Source.RUN_KEEPALIVE, own),
        "summaries": _cost_of(Source.COMPACTION, own),
        "cache misses": sum((each.miss_usd for each in own), ZERO),
        "estimates for broken calls": sum((each.cost_usd for each in own if each.estimated), ZERO),
    }
    return {name: usd for name, usd in shares.items() if usd}


def questions_usd(attempts: Sequence[AttemptView]) -> Decimal:
    """What later questions cost, which is no part of the occurrence's own cost."""
    return _cost_of(Source.FOLLOW_UP, attempts)


def _cost_of(source: Source, attempts: Iterable[AttemptView]) -> Decimal:
    return sum((each.cost_usd for each in attempts if each.cache_source is source), ZERO)
