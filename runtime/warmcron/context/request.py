"""One request: a plan, a transcript, and the markers that follow from the two."""

from dataclasses import dataclass, field, replace
from itertools import groupby

from warmcron.context.content import Payloads, with_payloads
from warmcron.context.plan import Breakpoint, Place, Plan
from warmcron.context.transcript import THINKING, Message, text_block
from warmcron.store.records import Attempt, BatchTtls
from warmcron.store.states import Ttl

_MAX_MARKERS = 4
_LOOKBACK = 20  # positions that a marker searches for an earlier entry, itself included
_MERGED_IN_RUNS = frozenset({"tool_use", "tool_result"})

Spot = tuple[int, int]  # a message's index and one of its blocks'


@dataclass(frozen=True)
class Request:
    plan: Plan
    messages: tuple[Message, ...]
    max_tokens: int
    follows: str | None = None  # the previous reply's id, for the provider's cache diagnostics
    cached_messages: int | None = None  # how many of the messages to mark for the cache, if not all
    batch_ttls: BatchTtls | None = None  # set if it goes in a batch
    payloads: Payloads = field(default_factory=dict, repr=False)  # of the messages' images and PDFs

    @classmethod
    def of(cls, attempt: Attempt, plan: Plan, messages: tuple[Message, ...], payloads: Payloads) -> Request:
        """The request that an attempt sends, given its session's plan and transcript."""
        said = messages[: attempt.messages]
        return cls(
            plan,
            said,
            attempt.max_tokens,
            attempt.follows,
            attempt.cached_messages,
            attempt.batch_ttls,
            payloads,
        )

    def blocks_of(self, message: Message) -> tuple[bytes, ...]:
        """A message's blocks as they are sent, with the bytes of its images and PDFs."""
        if not message.media:
            return message.blocks
        return tuple(with_payloads(block, self.payloads) for block in message.blocks)

    @property
    def history_ttl(self) -> Ttl:
        return self.batch_ttls.history if self.batch_ttls else Ttl.FIVE_MINUTES

    @property
    def is_ping(self) -> bool:
        return self.max_tokens == 0

    def as_ping(self) -> Request:
        """A copy that reads the cache and generates nothing. It changes no part of the cache key."""
        return replace(self, max_tokens=0)

    def markers(self) -> tuple[tuple[Breakpoint, ...], tuple[Spot, ...]]:
        """The frozen breakpoints, and the rolling ones, which take `history_ttl`."""
        frozen = self.plan.breakpoints
        if self.batch_ttls:
            frozen = tuple(replace(each, ttl=self.batch_ttls.prefix) for each in frozen)
        rolling = _rolling(self.messages[: self.cached_messages]) if frozen else ()
        if len(frozen) + len(rolling) > _MAX_MARKERS:
            frozen = tuple(each for each in frozen if each.place in (Place.TOOLS, Place.SYSTEM))
        return frozen, rolling


def prefix_ping(plan: Plan, prefix_hash: str) -> Request:
    """Build the request that refreshes one frozen entry between occurrences.

    The API needs some message after the prefix.
    """
    plan = plan.up_to(prefix_hash)
    texts = [plan.prompt] if plan.breakpoints[-1].place is Place.PROMPT else []
    if plan.breakpoints[-1].place is Place.SHARED_TEXT:
        plan = replace(plan, own_text="")
    elif plan.breakpoints[-1].place is Place.TOOLS:
        plan = replace(plan, shared_text=(), own_text="")
    return Request(plan, (Message.of("user", map(text_block, [*texts, "."])),), 0, cached_messages=0)


def _rolling(messages: tuple[Message, ...]) -> tuple[Spot, ...]:
    """The blocks of the history to mark: the last, and the previous request's last if it is out of reach."""
    tail = _last_markable(messages, len(messages))
    newest_reply = next((at for at in reversed(range(len(messages))) if messages[at].role == "assistant"), 0)
    previous_tail = _last_markable(messages, newest_reply)
    if previous_tail and tail and sum(map(_positions, messages[previous_tail[0] + 1 :])) >= _LOOKBACK:
        return previous_tail, tail
    return (tail,) if tail else ()


def _last_markable(messages: tuple[Message, ...], before: int) -> Spot | None:
    for index in reversed(range(before)):
        types = messages[index].types
        for block in reversed(range(len(types))):
            if types[block] not in THINKING:
                return index, block
    return None


def _positions(message: Message) -> int:
    """The number of positions that a message takes up in a marker's lookback."""
    return sum(1 if kind in _MERGED_IN_RUNS else len(list(run)) for kind, run in groupby(message.types))
