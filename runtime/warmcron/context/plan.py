"""A session's frozen prefix, its breakpoints and their TTLs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import msgspec

from warmcron.store.states import Ttl
from warmcron.store.transaction import digest

BUILDER_VERSION = 1  # changes when the same schedule would give other bytes
_LONG_PROMPT_BYTES = 2000  # a shorter prompt saves too little to be worth a breakpoint


class Place(StrEnum):
    """Where a frozen breakpoint can stand, in wire order."""

    TOOLS = "tools"
    SHARED_TEXT = "shared_text"
    SYSTEM = "system"
    PROMPT = "prompt"


@dataclass(frozen=True)
class Breakpoint:
    """A cache marker in the frozen prefix."""

    place: Place
    hash: str  # of everything that the cache entry here depends on; TTLs are no part of it
    size: int  # bytes up to here
    ttl: Ttl


@dataclass(frozen=True)
class Plan:
    """The part of a request that is fixed for a session: model, tools, system text and breakpoints."""

    model: str = ""
    settings: dict[str, Any] = field(default_factory=dict)  # thinking and effort, as the API names them
    tools: tuple[dict[str, Any], ...] = ()
    shared_text: tuple[str, ...] = ()
    own_text: str = ""
    prompt: str = ""  # opens the first message, where it is the same for every occurrence
    breakpoints: tuple[Breakpoint, ...] = ()  # none turns caching off
    builder_version: int = BUILDER_VERSION

    @property
    def system(self) -> tuple[str, ...]:
        return (*self.shared_text, self.own_text) if self.own_text else self.shared_text

    @cached_property
    def stops(self) -> dict[Place, Breakpoint]:
        """A candidate breakpoint for every place, whether or not the plan marks that place."""
        parts: dict[Place, Any] = {
            Place.TOOLS: (self.model, self.settings, self.tools),
            Place.SHARED_TEXT: self.shared_text,
            Place.SYSTEM: self.own_text,
            Place.PROMPT: self.prompt,
        }
        stops, chain, size = {}, "", 0
        for place, part in parts.items():
            if part:
                encoded = msgspec.json.encode(part)
                chain, size = digest(chain.encode() + encoded), size + len(encoded)
            stops[place] = Breakpoint(place, chain, size, Ttl.FIVE_MINUTES)
        return stops

    @cached_property
    def encoded(self) -> bytes:
        return msgspec.json.encode(self)

    @property
    def prefix_hash(self) -> str:
        return self.stops[Place.SYSTEM].hash

    @property
    def prefix_size(self) -> int:
        return self.stops[Place.SYSTEM].size

    @cached_property
    def deferred_sizes(self) -> list[int]:
        """The bytes of each tool that is outside the prompt until it is found, the largest last."""
        return sorted(len(msgspec.json.encode(tool)) for tool in self.tools if tool.get("defer_loading"))

    @property
    def thinking_budget(self) -> int:
        """The tokens of manual thinking, or 0. `max_tokens` must exceed them, which rules out pings."""
        return int(self.settings.get("thinking", {}).get("budget_tokens", 0))

    def with_ttls(self, ttls: Mapping[str, Ttl]) -> Plan:
        return self._with([replace(each, ttl=ttls.get(each.hash, each.ttl)) for each in self.breakpoints])

    def up_to(self, prefix_hash: str) -> Plan:
        """A copy without the breakpoints after `prefix_hash`, so that a request refreshes just that entry."""
        hashes = [each.hash for each in self.breakpoints]
        return self._with(self.breakpoints[: hashes.index(prefix_hash) + 1])

    def on_default_ttl(self) -> Plan:
        return self._with([replace(each, ttl=Ttl.FIVE_MINUTES) for each in self.breakpoints])

    def with_uses(self, uses: int) -> Plan:
        """A copy in which no server-side tool may be used more than `uses` times in a request."""
        tools = tuple(
            {**tool, "max_uses": uses} if tool.get("max_uses", 0) > uses else tool for tool in self.tools
        )
        if tools == self.tools:
            return self
        plan = replace(self, tools=tools)
        return plan._with([replace(plan.stops[each.place], ttl=each.ttl) for each in self.breakpoints])

    def for_child(self, model: str | None) -> Plan:
        """A child's plan, with the parent's tools and system text so that it can read the parent's cache.

        A child on another model gets none of the parent's thinking or effort settings.
        """
        child = replace(self, prompt="")
        if model and model != self.model:
            child = replace(child, model=model, settings={})
        places = [each.place for each in self.breakpoints if each.place is not Place.PROMPT]
        return child._with([child.stops[place] for place in places])

    def _with(self, breakpoints: Sequence[Breakpoint]) -> Plan:
        return replace(self, breakpoints=tuple(breakpoints))


def place_breakpoints(plan: Plan, ttl: Ttl, *, text_is_shared: bool) -> Plan:
    """Mark the last tool and the last system block, and put one more marker where it covers most."""
    stops = plan.stops
    gains = {}
    if plan.own_text and text_is_shared:
        gains[Place.SHARED_TEXT] = stops[Place.SHARED_TEXT].size - stops[Place.TOOLS].size
    if (prompt_size := stops[Place.PROMPT].size - stops[Place.SYSTEM].size) >= _LONG_PROMPT_BYTES:
        gains[Place.PROMPT] = prompt_size
    if not gains and plan.own_text:
        gains[Place.SHARED_TEXT] = 0  # markers are free, and this one outlives an edit to the own text
    chosen = {Place.TOOLS, Place.SYSTEM, max(gains, key=gains.__getitem__, default=Place.SYSTEM)}
    return replace(plan, breakpoints=tuple(replace(stops[at], ttl=ttl) for at in Place if at in chosen))
