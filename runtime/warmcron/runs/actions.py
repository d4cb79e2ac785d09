"""What a run can do next. The loop commits one of these before it acts on it."""

from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal

from warmcron.budget.pricing import Exposure
from warmcron.budget.tracker import Cap
from warmcron.cache.batching import Choice
from warmcron.context.transcript import Message
from warmcron.store.records import ZERO, BatchTtls, Call, Limit, Outcome
from warmcron.store.states import Reason, WaitKind


@dataclass(frozen=True)
class Draft:
    """A request that has been sized and priced, but not yet reserved."""

    new: tuple[Message, ...]  # what it adds to the transcript
    max_tokens: int
    exposure: Exposure
    worst: Decimal
    needs: Decimal  # the money that must be free before it is sent
    hold: Decimal = ZERO  # for the wrap-up after it
    cut: tuple[str, ...] = ()  # the results that `new` shows only in part


@dataclass(frozen=True)
class Routing:
    """The planner's choice between a batch and a live call, with its reasons in words."""

    choice: Choice
    detail: str
    go_live_at: datetime | None = None  # when a batch is cancelled, so that the run is still on time


@dataclass(frozen=True)
class SetUp:
    """Run the gate and list the tools."""


@dataclass(frozen=True)
class CountTokens:
    """Have the provider count these messages, since the next call may then fit better or sooner."""

    messages: tuple[Message, ...]


@dataclass(frozen=True)
class CallModel:
    """Reserve a request's worst case under these caps, and send it live or in a batch."""

    draft: Draft
    caps: tuple[Cap, ...]
    asks_for_summary: bool = False
    wraps_up: Limit | None = None  # the limit that makes it the last call
    routing: Routing | None = None  # where a batch was considered

    @property
    def batch_ttls(self) -> BatchTtls | None:
        return self.routing.choice.ttls if self.routing else None


@dataclass(frozen=True)
class WithdrawServerCalls:
    """Take back the server-side calls that have not run, so that a limit's notice can follow the reply."""

    limit: Limit


@dataclass(frozen=True)
class RunTools:
    """Run these tool calls side by side."""

    calls: tuple[Call, ...]


@dataclass(frozen=True)
class StoreFiles:
    """Check these workspace files, and store them with the result."""

    paths: tuple[str, ...]


@dataclass(frozen=True)
class Park:
    """Give up the worker until `wake_at`, or until something wakes the session."""

    on: WaitKind
    wake_at: datetime | None  # when to decide again; None leaves that to `wake`
    ends_by: datetime | None = None  # the latest end of the wait, where that is known
    cap: Reason | None = None  # that is in the way of a wait for money
    leader: str | None = None  # the session that is writing the prefix


@dataclass(frozen=True)
class HandBack:
    """Leave the run to another worker, since this process is stopping."""


@dataclass(frozen=True)
class End:
    """Close the session with this outcome."""

    outcome: Outcome


Action = SetUp | CountTokens | CallModel | WithdrawServerCalls | RunTools | StoreFiles | Park | HandBack | End
