"""The prompt cache: what a request reads, what it writes, and how long either lasts."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from warmcron.simulator.billing import Billed
from warmcron.simulator.prompt import FIVE_MINUTES, ONE_HOUR, Block, Prompt
from warmcron.simulator.rules import Rules

_LOOKBACK_POSITIONS = 20
# Below this many entries, a sweep would cost more than the memory it frees is worth.
_SMALLEST_SWEEP = 256


@dataclass(frozen=True, slots=True)
class _Entry:
    ttl: timedelta
    expires_at: datetime


@dataclass(frozen=True)
class Visit:
    """What one request does to the cache, if it goes through. Every lifetime counts from its start."""

    billed: Billed
    renewed: dict[bytes, _Entry]
    written: dict[bytes, _Entry]

    def for_five_minutes(self, now: datetime) -> Visit:
        """The same bill, for entries that last no longer than that."""
        short = {key: _Entry(entry.ttl, now + FIVE_MINUTES) for key, entry in self.renewed.items()}
        written = {key: _Entry(entry.ttl, now + FIVE_MINUTES) for key, entry in self.written.items()}
        return Visit(self.billed, short, written)


class PromptCache:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._entries: dict[bytes, _Entry] = {}
        self._sweep_at = _SMALLEST_SWEEP

    def __len__(self) -> int:
        return len(self._entries)

    def look_up(self, prompt: Prompt, minimum_tokens: int, now: datetime) -> Visit:
        self._sweep(now)
        markers = [block for block in prompt.blocks if block.ttl and block.tokens >= minimum_tokens]
        live = [
            (block, entry)
            for block in prompt.blocks
            if (entry := self._entries.get(prompt.key(block))) and self._is_live(entry, now)
        ]
        hit = next((pair for pair in reversed(live) if _is_usable(*pair, markers)), None)
        read, read_ttl = (hit[0].tokens, hit[1].ttl) if hit else (0, ONE_HOUR)
        hour_end = max((marker.tokens for marker in markers if marker.ttl == ONE_HOUR), default=0)

        renewed = {
            prompt.key(block): self._renew(entry, block.tokens <= hour_end, now)
            for block, entry in live
            if block.tokens == read or (block.tokens < read and self._rules.hit_refreshes_earlier_entries)
        }
        cached = {block.tokens for block, _ in live}
        written = {}
        for marker in markers:
            ttl = marker.ttl or FIVE_MINUTES
            if marker.tokens > read:
                written[prompt.key(marker)] = _Entry(ttl, now + ttl)
            elif self._rules.marker_before_hit_creates_entry and marker.tokens not in cached:
                # Nothing is paid for this entry, so it cannot outlast the one it is cut from.
                ttl = min(ttl, read_ttl)
                written[prompt.key(marker)] = _Entry(ttl, now + ttl)

        long_end = max(read, hour_end)
        end = markers[-1].tokens if markers else 0
        billed = Billed(
            input=prompt.tokens - end,
            cache_read=read,
            cache_write_1h=long_end - read,
            cache_write_5m=end - long_end,
        )
        return Visit(billed, renewed, written)

    def keep(self, entries: dict[bytes, _Entry]) -> None:
        """Make entries readable. Of two requests that raced to write one, the longer lifetime stands."""
        for key, entry in entries.items():
            if entry.expires_at >= self._entries.get(key, entry).expires_at:
                self._entries[key] = entry

    def _renew(self, entry: _Entry, through_hour_marker: bool, now: datetime) -> _Entry:
        in_full = through_hour_marker or self._rules.short_marker_renews_hour
        return _Entry(entry.ttl, now + (entry.ttl if in_full else FIVE_MINUTES))

    def _is_live(self, entry: _Entry, now: datetime) -> bool:
        return self._rules.never_expire or now < entry.expires_at

    def _sweep(self, now: datetime) -> None:
        if len(self._entries) >= self._sweep_at:
            self._entries = {key: entry for key, entry in self._entries.items() if self._is_live(entry, now)}
            self._sweep_at = max(_SMALLEST_SWEEP, 2 * len(self._entries))


def _is_usable(block: Block, entry: _Entry, markers: list[Block]) -> bool:
    """Whether a marker finds this entry, given that none found a longer one."""
    ahead = [marker for marker in markers if marker.tokens >= block.tokens]
    if entry.ttl == FIVE_MINUTES and any(marker.ttl == ONE_HOUR and marker is not block for marker in ahead):
        return False
    return any(marker.position - block.position < _LOOKBACK_POSITIONS for marker in ahead)
