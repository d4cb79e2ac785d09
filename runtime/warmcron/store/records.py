"""The rows of the journal. Each class is one table, keyed on `id`."""

import secrets
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from warmcron.store.states import (
    AttemptState,
    CallState,
    DeliveryState,
    Mail,
    Pause,
    Reason,
    Source,
    Status,
    Ttl,
    WaitState,
)

ZERO = Decimal(0)


def new_id() -> str:
    """A new id. It is random, so that a few leading characters are enough to name a record."""
    return secrets.token_hex(8)


def session_account(session_id: str) -> str:
    return f"session/{session_id}"


@dataclass(frozen=True, kw_only=True)
class ScheduleState:
    """What the journal remembers of a schedule between its occurrences."""

    id: str
    timetable: str = ""  # what the daemon last fired it by; empty while it is disabled or removed
    accounted_until: datetime  # every due time up to here has its occurrence or is counted as missed
    paused: str | None = None  # why
    failures: int = 0  # permanent ones in a row
    memory: str = ""
    gate_digest: str | None = None  # of the gate's output before the last success,
    gate_lines: str | None = None  # and the blob that holds a hash of each of its lines


@dataclass(frozen=True, kw_only=True)
class Occurrence:
    """One due time of one schedule, or one run by hand, whether or not it ran."""

    id: str
    schedule_id: str
    scheduled_for: datetime
    manual: bool = False
    session_id: str | None = None
    status: Status
    reason: Reason | None = None
    detail: str | None = None
    result: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    pruned: bool = False  # retention has taken all of it but this row
    # These three are written when it ends. Until then its session and its account have them.
    model_calls: int = 0
    tool_calls: int = 0
    cost_usd: Decimal = ZERO


@dataclass(frozen=True)
class Outcome:
    """How a session or an occurrence ended."""

    status: Status
    reason: Reason | None = None
    detail: str | None = None
    result: str | None = None


@dataclass(frozen=True)
class Limit:
    """A limit that was reached, in words for the operator and the model."""

    reason: Reason
    detail: str


@dataclass(frozen=True, kw_only=True)
class Session:
    """One conversation with a model: an occurrence's own, a child's or a follow-up question's."""

    id: str
    schedule_id: str
    occurrence_id: str
    source: Source
    lineage: tuple[str, ...] = ()  # its ancestors' ids, the root first
    parent_id: str | None = None
    call_id: str | None = None  # the parent's delegate call
    created_at: datetime

    # What it runs, as digests of blobs. The last two are frozen before the first request.
    definition: str
    registry: str
    tools: str | None = None
    plan: str | None = None
    allowed: tuple[str, ...] | None = None  # narrows the tools that it may call
    skill: str | None = None  # the newest one loaded, which narrows them further
    cap_usd: Decimal

    # Who works on it, and when.
    status: Status = Status.QUEUED
    wake_at: datetime | None = None
    owner: str | None = None
    fence: int = 0  # the fencing token, raised by each claim and each interruption
    crashes: int = 0
    started_at: datetime | None = None
    deadline: datetime | None = None  # for work,
    ends_at: datetime | None = None  # and for the wrap-up after it
    ended_at: datetime | None = None

    # How far it has come.
    epoch: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    counted_messages: int = 0  # the provider has counted this many messages, with the prefix,
    counted_tokens: int = 0  # as at most this many tokens
    one_hour_tokens: int | None = None  # at most so many of them are cached for an hour
    max_tokens: int | None = None  # more room than the default, once a reply has needed it
    empty_replies: int = 0  # since it last called a tool
    cut_off_replies: int = 0  # since it last called a tool
    last_turn: str | None = None  # a digest of its newest tool calls and their results,
    repeats: int = 0  # and how often in a row it has come
    retries: int = 0
    failing_since: datetime | None = None
    compacting: bool = False
    stuck: Limit | None = None  # a limit that makes the next call the wrap-up
    wrap_up: Limit | None = None  # the limit whose wrap-up notice is in the transcript
    outcome: Outcome | None = None  # set once decided; the status follows when nothing is in flight
    held_usd: Decimal = ZERO  # the wrap-up's reserve,
    held_on: tuple[str, ...] = ()  # on these accounts
    memory: str | None = None
    gate_digest: str | None = None
    gate_lines: str | None = None

    # Keeping its cache warm.
    last_attempt: int | None = None  # the newest model call that reached the provider
    leader: str | None = None  # the session whose first write of a prefix it last waited for
    cached_tokens: int = 0
    warm_until: datetime | None = None
    pause: Pause | None = None
    pause_ends_by: datetime | None = None
    ping_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Blob:
    """Bytes that are stored once under their digest, such as a definition or a plan."""

    id: str  # the digest of its body
    body: bytes


@dataclass(frozen=True, kw_only=True)
class StoredMessage:
    id: int | None = None
    session_id: str
    epoch: int
    position: int
    role: str
    body: bytes  # one canonical JSON block a line


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """One request to a provider, reserved before it is sent and charged after."""

    id: int | None = None
    schedule_id: str
    occurrence_id: str | None = None
    session_id: str | None = None
    owner: str
    source: Source
    model: str
    registry: str

    # With the transcript, these give the request as it was sent.
    plan: str
    epoch: int = 0
    messages: int = 0
    max_tokens: int
    follows: str | None = None  # the message id that the provider's diagnostics compare it with

    state: AttemptState = AttemptState.OPEN
    started_at: datetime
    ended_at: datetime | None = None
    accounts: tuple[str, ...] = ()
    reserved_usd: Decimal = ZERO
    cost_usd: Decimal = ZERO
    estimated: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_5m_tokens: int = 0
    cache_write_1h_tokens: int = 0
    message_id: str | None = None
    pause: Pause | None = None  # what came between it and the session's previous call,
    gap_seconds: float | None = None  # and how far apart the two started
    miss_usd: Decimal = ZERO

    @property
    def prompt_tokens(self) -> int:
        written = self.cache_write_5m_tokens + self.cache_write_1h_tokens
        return self.input_tokens + self.cache_read_tokens + written


@dataclass(frozen=True, kw_only=True)
class Prefix:
    """What is known of the cache entry at one frozen breakpoint."""

    id: str  # the hash of everything up to the breakpoint
    tokens: int
    ttl: Ttl  # what new sessions ask for
    reviewed_at: datetime | None = None
    uses: tuple[datetime, ...] = ()  # when sessions last started on it
    entry_ttl: Ttl | None = None  # what the provider holds, which a longer marker does not change
    warm_until: datetime | None = None
    ping_at: datetime | None = None
    pings: int = 0
    leader: str | None = None  # the session that is writing it,
    leader_until: datetime | None = None  # and how long others wait for that


@dataclass(frozen=True, kw_only=True)
class PrefixUser:
    """One breakpoint of the plan that a schedule's newest occurrence started on."""

    id: str
    schedule_id: str
    prefix_id: str
    chain: tuple[str, ...]  # the hashes of all its breakpoints that are long enough to be cached
    plan: str
    definition: str
    registry: str


@dataclass(frozen=True, kw_only=True)
class Call:
    """A tool call of a session's newest turn. The row goes when its result enters the transcript."""

    id: str
    session_id: str
    position: int
    tool_use_id: str
    name: str
    input: dict[str, Any]
    state: CallState = CallState.NEW
    wait_id: str | None = None
    result: str = ""
    is_error: bool = False


@dataclass(frozen=True, kw_only=True)
class KeptOutput:
    """The whole of a tool result that was cut for the model."""

    id: str
    session_id: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Links:
    """URLs that an occurrence was shown and may therefore fetch, or else that its model has published."""

    id: int | None = None
    occurrence_id: str
    urls: tuple[str, ...]
    published: bool


@dataclass(frozen=True, kw_only=True)
class Wait:
    """An approval request or a device call."""

    id: str
    schedule_id: str
    occurrence_id: str
    session_id: str
    call_id: str
    kind: Pause
    tool: str
    input: dict[str, Any]
    state: WaitState = WaitState.OPEN
    answer: str = ""
    opened_at: datetime
    expires_at: datetime


@dataclass(frozen=True, kw_only=True)
class Account:
    """The money under one cap."""

    id: str
    spent: Decimal = ZERO
    reserved: Decimal = ZERO  # by attempts in flight
    held: Decimal = ZERO  # for wrap-ups


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """One result or alert on its way to one target."""

    id: str  # also the idempotency key
    schedule_id: str | None = None
    occurrence_id: str | None = None
    kind: Mail
    target: str  # as configured, with ${NAME} unexpanded
    title: str
    body: str
    facts: dict[str, Any]  # for targets that take structured data
    state: DeliveryState = DeliveryState.PENDING
    created_at: datetime
    due_at: datetime | None
    tries: int = 0
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Alert:
    """The state of a topic that the operator was last told of."""

    id: str
    state: str


@dataclass(frozen=True, kw_only=True)
class Mark:
    """A moment that must outlast a restart."""

    id: str
    at: datetime


@dataclass(frozen=True, kw_only=True)
class Node:
    """A process that works on a shared database."""

    id: str  # as sessions and attempts name their owner
    worker_id: int  # Procrastinate's, which has its heartbeat
    name: str
    is_daemon: bool
    config: str  # a digest
    configured_at: datetime  # since when it has had that config
    started_at: datetime


@dataclass(frozen=True, kw_only=True)
class Event:
    """One entry of the log."""

    id: int | None = None
    timestamp: datetime
    level: str
    event: str
    schedule_id: str | None = None
    occurrence_id: str | None = None
    session_id: str | None = None
    fields: dict[str, Any]
    from_daemon: bool = False  # and so already in a daemon's log
