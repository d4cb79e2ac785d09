"""Counts this process's events as they are announced, so that a scrape has nothing to add up."""

from collections import Counter, defaultdict
from collections.abc import Callable
from decimal import Decimal

from warmcron.store.records import Event

_ENDINGS = ("occurrence.finished", "occurrence.skipped", "occurrence.missed")
_REQUESTS = ("model.response.completed", "model.attempt.failed")


class Tally:
    def __init__(self, announce: Callable[[Event], None]) -> None:
        self._announce = announce
        self.events: Counter[tuple[str, ...]] = Counter()
        self.occurrences: Counter[tuple[str, ...]] = Counter()
        self.requests: Counter[tuple[str, ...]] = Counter()
        self.tokens: Counter[tuple[str, ...]] = Counter()
        self.cost_usd: defaultdict[tuple[str, ...], Decimal] = defaultdict(Decimal)

    def __call__(self, event: Event) -> None:
        self._announce(event)
        self.events[event.event, event.level] += 1
        schedule, facts = event.schedule_id or "", event.fields
        if event.event in _ENDINGS and not facts.get("trial"):
            self.occurrences[schedule, facts.get("status") or event.event.removeprefix("occurrence.")] += 1
        elif event.event in _REQUESTS:
            source = facts.get("cache_source", "")
            self.requests[schedule, source] += 1
            self.cost_usd[schedule, source] += Decimal(facts.get("cost_usd", 0))
            hour = facts.get("cache_write_1h_input_tokens", 0)
            self.tokens.update(
                {
                    (schedule, "cache_read"): facts.get("cache_read_input_tokens", 0),
                    (schedule, "cache_write_1h"): hour,
                    (schedule, "cache_write_5m"): facts.get("cache_write_input_tokens", 0) - hour,
                    (schedule, "input"): facts.get("input_tokens", 0),
                    (schedule, "output"): facts.get("output_tokens", 0),
                }
            )
