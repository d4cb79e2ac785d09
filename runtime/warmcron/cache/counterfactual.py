"""What recorded model calls would have cost under a fixed cache policy, live and with no keep-alives."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from enum import StrEnum

from warmcron.budget.pricing import token_price
from warmcron.budget.registry import Model
from warmcron.budget.usage import Tokens
from warmcron.store.states import Ttl


class Baseline(StrEnum):
    """A fixed cache policy to compare the planner with."""

    ALL_5M = "all_5m"
    ALL_1H = "all_1h"
    FIXED = "fixed"  # an hour on an occurrence's own prefix, and five minutes on all else
    OFF = "off"


@dataclass(frozen=True)
class Sent:
    """A recorded model call, with what a replay needs to know of its prompt."""

    at: datetime
    model: Model
    tokens: Tokens
    cost: Decimal
    prefix: Sequence[tuple[str, int]]  # each frozen breakpoint's hash, and the tokens up to it
    history: Hashable  # the same for calls that extend one another
    scheduled: bool  # not a child's, and not a question
    forked_from: Hashable = None  # the history that its own started as a copy of
    marked_whole: bool = True  # it marked all its history, as every fixed policy does


@dataclass(frozen=True)
class _Entry:
    tokens: int
    ttl: Ttl
    expires_at: datetime


def reprice(calls: Sequence[Sent], baseline: Baseline) -> Iterator[Decimal]:
    """Yield each call's price under a baseline, replayed in order of time from a cold cache.

    Only the prompt's share of the price changes.
    """
    cache: dict[Hashable, _Entry] = {}
    for call in calls:
        billed = call.tokens  # where the provider decides by itself, no policy changes anything
        if call.model.markers:
            billed = (
                Tokens(input=call.tokens.prompt)
                if baseline is Baseline.OFF
                else _visit(cache, call, baseline)
            )
        yield call.cost - token_price(call.model, call.tokens) + token_price(call.model, billed)


def _visit(cache: dict[Hashable, _Entry], call: Sent, baseline: Baseline) -> Tokens:
    """Apply one call to the simulated cache, and return the tokens that it would be billed for.

    A read renews only the entry that it hits, which is also what the planner assumes.
    """
    markers = _markers(call, baseline)
    if not markers:
        return Tokens(input=call.tokens.prompt)
    end, read = markers[-1][1], 0
    longest_first = [call.history, call.forked_from, *(key for key, _ in reversed(call.prefix))]
    for key in longest_first:
        if (entry := cache.get(key)) and call.at < entry.expires_at:
            read = min(entry.tokens, end)
            ttl = (
                entry.ttl if any(t is Ttl.ONE_HOUR and n >= read for _, n, t in markers) else Ttl.FIVE_MINUTES
            )
            cache[key] = _Entry(entry.tokens, entry.ttl, max(entry.expires_at, call.at + ttl.lifetime))
            break
    written, covered = dict.fromkeys(Ttl, 0), read
    for key, tokens, ttl in markers:
        if tokens > covered:
            written[ttl] += tokens - covered
            cache[key], covered = _Entry(tokens, ttl, call.at + ttl.lifetime), tokens
    return Tokens(
        input=call.tokens.prompt - end,
        cache_read=read,
        cache_write_5m=written[Ttl.FIVE_MINUTES],
        cache_write_1h=written[Ttl.ONE_HOUR],
    )


def _markers(call: Sent, baseline: Baseline) -> list[tuple[Hashable, int, Ttl]]:
    longest = Ttl.ONE_HOUR if call.model.prices_one_hour else Ttl.FIVE_MINUTES
    on_history = longest if baseline is Baseline.ALL_1H else Ttl.FIVE_MINUTES
    on_prefix = longest if baseline is Baseline.FIXED and call.scheduled else on_history
    cached = call.tokens.cache_read + call.tokens.cache_write
    end = cached if cached and call.marked_whole else call.tokens.prompt
    markers: list[tuple[Hashable, int, Ttl]] = [(key, n, on_prefix) for key, n in call.prefix if n < end]
    markers.append((call.history, end, on_history))
    return [each for each in markers if each[1] >= call.model.min_cacheable_tokens]
