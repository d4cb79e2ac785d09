"""What a run can do next. The loop commits one of these before it acts on it."""

from dataclasses import dataclass
from datetime import datetime

from warmcron.cache.misses import Expectation
from warmcron.context.request import Request
from warmcron.context.transcript import Message
from warmcron.store.records import Attempt, Call, Session
from warmcron.store.states import Pause
from warmcron.tools.toolset import Toolset


@dataclass(frozen=True)
class SetUp:
    """Run the gate and list the tools."""


@dataclass(frozen=True)
class CountTokens:
    """Have the provider count these messages, since the next call may then fit better or sooner."""

    messages: tuple[Message, ...]


@dataclass(frozen=True)
class CallModel:
    """Send a request whose worst case is reserved."""

    attempt: Attempt
    request: Request
    before: Session  # the session before this call, to restore its cache fields if the call fails
    expected: Expectation
    stop_at: datetime
    uses_server_tools: bool


@dataclass(frozen=True)
class RunTools:
    """Run these tool calls side by side."""

    calls: list[Call]
    toolsets: dict[str, Toolset]  # by call id


@dataclass(frozen=True)
class Park:
    """Give up the worker until `wake_at`, or until something wakes the session."""

    on: Pause
    wake_at: datetime | None  # when to decide again; None leaves that to `wake`
    ends_by: datetime | None = None  # the latest end of the wait, for the cache planner


@dataclass(frozen=True)
class HandBack:
    """Leave the run to another worker, since this process is stopping."""


@dataclass(frozen=True)
class End:
    """Close the session, whose outcome is decided."""


Action = SetUp | CountTokens | CallModel | RunTools | Park | HandBack | End
