"""The provider interface, with its replies and failures."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from enum import Enum, StrEnum, auto
from typing import Any, Protocol, runtime_checkable

from warmcron.budget.registry import Model
from warmcron.budget.usage import Tokens, Usage
from warmcron.context.request import Request

Json = dict[str, Any]


class Stop(StrEnum):
    END_TURN = "end_turn"
    TOOL_USE = "tool_use"
    MAX_TOKENS = "max_tokens"
    STOP_SEQUENCE = "stop_sequence"
    PAUSE_TURN = "pause_turn"
    REFUSAL = "refusal"
    CONTEXT_WINDOW = "model_context_window_exceeded"
    SCHEMA_FAILED = "schema_enforcement_failed"
    SERVER_TIMEOUT = "server_timeout"


@dataclass(frozen=True)
class Reply:
    id: str | None
    content: list[Json]
    stop_reason: str  # a `Stop`, unless the provider has added a new one
    usage: Usage | None  # None where the provider reported none
    first_pass: Tokens = field(default_factory=Tokens)  # the request alone, before any server-side tool
    billed: bool = True
    refusal: str | None = None
    miss_reason: str | None = None  # from the provider's cache diagnostics
    garbled: frozenset[str] = frozenset()  # tool calls whose input is not a JSON object


class Fault(Enum):
    TRANSIENT = auto()
    UNREADABLE = auto()  # a reply came, and may be billed, but it cannot be parsed
    PERMANENT = auto()
    SPEND_LIMIT = auto()
    TOO_LONG = auto()


@dataclass(frozen=True)
class Failure:
    fault: Fault
    message: str
    retry_after: timedelta | None = None
    status: int | None = None  # of the HTTP response, where it was an error
    of_the_key: bool = False  # the credentials were refused, and so any request would have been


@dataclass
class Progress:
    """The progress of one attempt, which bounds its price if it breaks or is cancelled."""

    on_start: Callable[[], None] = lambda: None  # what it wrote to the cache is now readable
    on_text: Callable[[str], None] | None = None
    may_be_billed: bool = False
    prompt: Usage | None = None
    output_at_most: int | None = None  # known only where the server itself broke off


@dataclass(frozen=True)
class Submitted:
    batch_id: str


@dataclass(frozen=True)
class BatchResult:
    """How a batch of one request ended. With neither a reply nor a failure, it was cancelled or expired."""

    seconds: float  # from its creation, by the provider's clock
    reply: Reply | None = None
    failure: Failure | None = None


@runtime_checkable
class Batches(Protocol):
    """Message Batches, each of one request. `name` is the model's."""

    async def submit(self, request: Request, model: Model, progress: Progress) -> Submitted | Failure:
        """Create a batch, with no retry."""

    async def poll(self, batch_id: str, name: str, model: Model) -> BatchResult | Failure | None:
        """The batch's result, or None if it has not ended. A failure is the poll's, not the batch's."""

    async def cancel(self, batch_id: str, name: str, model: Model) -> Failure | None:
        """Ask for a batch to be cancelled. Only a later poll shows whether that was in time."""


class Messages(Protocol):
    async def send(self, request: Request, model: Model, progress: Progress) -> Reply | Failure:
        """Make one attempt, with no retry."""

    async def count(self, request: Request, model: Model) -> int | Failure | None:
        """The prompt's tokens, less server-side and deferred tools. None without a free way to count."""


class Provider(Messages, Batches, Protocol):
    """All that a run asks of its models."""
