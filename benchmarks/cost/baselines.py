"""Bills the requests of one run on the `fixed` policy again, as other cache policies would have sent them."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum

from benchmarks.cost.setting import Setting
from warmcron.simulator.cache import PromptCache, Visit
from warmcron.simulator.prompt import FIVE_MINUTES, ONE_HOUR, Prompt, lay_out
from warmcron.simulator.request import read_request
from warmcron.simulator.script import Asked, Say
from warmcron.simulator.server import Billed, ModelFacts, Rules

_PING_EVERY = timedelta(seconds=270)  # as late as the planner dares


class Baseline(StrEnum):
    ALL_5M = "all 5m"
    ALL_1H = "all 1h"
    FIXED = "fixed"
    PINGED = "5m pinged"
    STAGGERED = "5m staggered"


@dataclass
class _Sent:
    at: datetime
    prompt: Prompt
    first_token: timedelta = timedelta(0)
    output_tokens: int = 0
    next_call_at: datetime | None = None  # of the same conversation


class Tape:
    """Each request as the cache sees it, without its text."""

    def __init__(self) -> None:
        self._sent: list[_Sent] = []
        self._marked: set[bytes] = set()
        self._open_ends: dict[bytes, _Sent] = {}

    def record(self, at: datetime, asked: Asked, say: Say) -> None:
        prompt = lay_out(read_request(asked.body, counting=False), ModelFacts(), Rules())
        self._marked.update(block.digest for block in prompt.blocks if block.ttl)
        # No entry can stand at a block that was never marked.
        blocks = [replace(block, content={}) for block in prompt.blocks if block.digest in self._marked]
        for block in blocks:
            if extended := self._open_ends.pop(block.digest, None):
                extended.next_call_at = at
        first_token = timedelta(seconds=say.first_token_seconds)
        sent = _Sent(at, replace(prompt, blocks=blocks), first_token, say.output_tokens or 0)
        self._sent.append(sent)
        self._open_ends[blocks[-1].digest] = sent

    def bill(self, baseline: Baseline, setting: Setting) -> Billed:
        ttl = {Baseline.ALL_1H: ONE_HOUR, Baseline.FIXED: None}.get(baseline, FIVE_MINUTES)
        requests = self._sent
        if baseline is Baseline.PINGED:
            requests = sorted([*requests, *self._pings(setting)], key=lambda each: each.at)
        return _replay(requests, setting.refresh.rules, ttl, staggered=baseline is Baseline.STAGGERED)

    def floor(self) -> Billed:
        return _replay(self._sent, Rules(never_expire=True), FIVE_MINUTES, staggered=True)

    def _pings(self, setting: Setting) -> Iterator[_Sent]:
        """In each wait, until the pings have cost as much as the miss that they put off."""
        prices = setting.prices
        most = int((prices.cache_write_5m - prices.cache_read) / prices.cache_read)
        for sent in self._sent:
            due = ((sent.next_call_at or sent.at) - sent.at) // _PING_EVERY
            yield from (_Sent(sent.at + _PING_EVERY * (n + 1), sent.prompt) for n in range(min(due, most)))


def _replay(requests: Sequence[_Sent], rules: Rules, ttl: timedelta | None, *, staggered: bool) -> Billed:
    """A perfect stagger lets each request read what all the ones before it wrote."""
    cache, total = PromptCache(rules), Billed()
    unreadable: deque[tuple[datetime, Visit]] = deque()
    for sent in requests:
        for _ in range(len(unreadable)):
            readable_at, earlier = unreadable.popleft()
            if staggered or readable_at <= sent.at:
                cache.keep(earlier.written)
            else:
                unreadable.append((readable_at, earlier))
        blocks = [replace(each, ttl=ttl) if each.ttl and ttl else each for each in sent.prompt.blocks]
        visit = cache.look_up(replace(sent.prompt, blocks=blocks), ModelFacts().min_cacheable_tokens, sent.at)
        cache.keep(visit.renewed)
        unreadable.append((sent.at + sent.first_token, visit))
        total += replace(visit.billed, output=sent.output_tokens)
    return total
