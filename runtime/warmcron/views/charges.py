"""Breaks an occurrence's cost down: by what was bought, and by what it was for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import ROUND_FLOOR, Decimal
from enum import StrEnum, auto

from warmcron.store.records import ZERO
from warmcron.store.states import Source
from warmcron.store.transaction import Tx
from warmcron.views.attempts import AttemptView
from warmcron.views.price_list import PriceList, price_list
from warmcron.views.wording import counted, price

_LAST_PLACE = Decimal("0.0001")  # of a printed price


class Item(StrEnum):
    CACHE_READ = auto()
    CACHE_WRITE_1H = auto()
    CACHE_WRITE_5M = auto()
    INPUT = auto()
    OUTPUT = auto()
    WEB_SEARCH = auto()
    OTHER = auto()
    BATCH_DISCOUNT = auto()
    ESTIMATE = auto()
    FREE_REFUSAL = auto()


# Each item's name, and what it counts.
_WORDS = {
    Item.CACHE_READ: ("cache reads", "token"),
    Item.CACHE_WRITE_1H: ("one-hour writes", "token"),
    Item.CACHE_WRITE_5M: ("five-minute writes", "token"),
    Item.INPUT: ("fresh input", "token"),
    Item.OUTPUT: ("output", "token"),
    Item.WEB_SEARCH: ("web searches", "use"),
    Item.OTHER: ("other, such as a region's premium", "call"),
    Item.BATCH_DISCOUNT: ("batch discount", "call"),
    Item.ESTIMATE: ("estimates for broken calls", "call"),
    Item.FREE_REFUSAL: ("refusals that were free", "call"),
}


@dataclass(frozen=True)
class Charge:
    """One line of an occurrence's bill."""

    item: Item
    quantity: int
    cost_usd: Decimal


def own(attempts: Iterable[AttemptView]) -> list[AttemptView]:
    """The attempts that make up an occurrence's cost, which later questions do not."""
    return [each for each in attempts if each.cache_source is not Source.FOLLOW_UP]


def charges(tx: Tx, attempts: Sequence[AttemptView]) -> list[Charge]:
    """An occurrence's bill, at the prices of its time. The lines add up to its cost exactly."""
    quantities: Counter[Item] = Counter()
    costs: defaultdict[Item, Decimal] = defaultdict(Decimal)
    lists = {key: price_list(tx, key) for key in {each.registry_version for each in attempts}}
    for attempt in own(attempts):
        prices = lists[attempt.registry_version]
        lines = list(_itemised(attempt, prices)) if prices else []
        if rest := attempt.cost_usd - sum(usd for *_, usd in lines):
            lines.append((Item.OTHER, 1, rest))
        for item, quantity, usd in lines:
            quantities[item] += quantity
            costs[item] += usd
    return [Charge(item, quantities[item], costs[item]) for item in Item if quantities[item]]


def _itemised(attempt: AttemptView, prices: PriceList) -> Iterator[tuple[Item, int, Decimal]]:
    if attempt.estimated:
        yield Item.ESTIMATE, 1, attempt.cost_usd
        return
    hour, written = attempt.cache_write_1h_input_tokens, attempt.cache_write_input_tokens
    read, fresh = attempt.cache_read_input_tokens, attempt.input_tokens
    tier = prices.rates(attempt.model, read + written + fresh)
    rates = [
        (Item.CACHE_READ, read, tier.read),
        (Item.CACHE_WRITE_1H, hour, tier.write_1h or tier.write_5m),
        (Item.CACHE_WRITE_5M, written - hour, tier.write_5m),
        (Item.INPUT, fresh, tier.input),
        (Item.OUTPUT, attempt.output_tokens, tier.output),
    ]
    tokens = [(item, count, count * rate / 1_000_000) for item, count, rate in rates]
    listed = sum((usd for *_, usd in tokens), ZERO)
    if listed and not attempt.cost_usd:
        yield Item.FREE_REFUSAL, 1, ZERO
        return
    yield from tokens
    yield Item.WEB_SEARCH, attempt.web_searches, attempt.web_search_usd
    if attempt.batched and listed:
        yield Item.BATCH_DISCOUNT, 1, listed * (prices.batch_multiplier - 1)


def rounded(amounts: Sequence[Decimal]) -> list[Decimal]:
    """Round amounts for print so that they add up to their rounded total, by largest remainders."""
    floors = [each.quantize(_LAST_PLACE, ROUND_FLOOR) for each in amounts]
    spare = int((sum(amounts, ZERO).quantize(_LAST_PLACE) - sum(floors)) / _LAST_PLACE)
    for at in sorted(range(len(amounts)), key=lambda at: floors[at] - amounts[at])[:spare]:
        floors[at] += _LAST_PLACE
    return floors


def printed(bill: Sequence[Charge]) -> list[tuple[str, str, str]]:
    """Each line's name, quantity and price, in words."""
    prices = rounded([each.cost_usd for each in bill])
    return [
        (
            _WORDS[each.item][0],
            counted(each.quantity, _WORDS[each.item][1]),
            price(usd, each.item is Item.ESTIMATE),
        )
        for each, usd in zip(bill, prices, strict=True)
    ]


def cost_shares(attempts: Sequence[AttemptView]) -> dict[str, Decimal]:
    """The notable parts of an occurrence's cost, by name. Parts can overlap, as a child's cache miss does."""
    shares = {
        "children": _cost_of(Source.CHILD, attempts),
        "pings": _cost_of(Source.RUN_KEEPALIVE, attempts),
        "summaries": _cost_of(Source.COMPACTION, attempts),
        "cache misses": sum((each.miss_usd for each in own(attempts)), ZERO),
    }
    return {name: usd for name, usd in shares.items() if usd}


def questions_usd(attempts: Sequence[AttemptView]) -> Decimal:
    """What later questions cost, which is no part of the occurrence's own cost."""
    return _cost_of(Source.FOLLOW_UP, attempts)


def _cost_of(source: Source, attempts: Iterable[AttemptView]) -> Decimal:
    return sum((each.cost_usd for each in attempts if each.cache_source is source), ZERO)
