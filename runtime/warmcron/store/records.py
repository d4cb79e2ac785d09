"""What the journal stores. A class with an `id` is a table, and any other is a value inside a row.

`store/schema.py` derives the columns from these fields.
"""

import secrets
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Protocol

import msgspec

from warmcron.store.states import (
    Assumption,
    AttemptState,
    CallState,
    DeliveryKind,
    DeliveryState,
    Reason,
    Source,
    Status,
    Trigger,
    Ttl,
    Via,
    WaitKind,
    WaitState,
)

ZERO = Decimal(0)
LIVE_CHECK = "(check)"  # in place of a schedule's id, on the attempts of `check --live`


class Record(Protocol):
    @property
    def id(self) -> object: ...


def new_id() -> str:
    """A new id. It is random, so that a few leading characters are enough to name a record."""
    return secrets.token_hex(8)


def session_account(session_id: str) -> str:
    return f"session/{session_id}"


@dataclass(kw_only=True)
class ScheduleState:
    """What the journal remembers of a schedule between its occurrences."""

    id: str
    timetable: str = ""  # what the daemon last fired it by; empty while it is disabled or removed
    accounted_until: datetime  # every due time up to here has its occurrence or is counted as missed
    paused: str | None = None  # why
    failures: int = 0  # permanent ones in a row
    memory: str = ""


@dataclass(kw_only=True)
class SourceState:
    """What a schedule has seen of one source, or of its gate's output. `sources/seen.py` reads the bytes."""

    id: str  # SCHEDULE/KEY
    schedule_id: str
    seen: bytes = b""
    shown: bytes | None = None  # takes the place of `seen`
    shown_to: str | None = None  # if this session reports


@dataclass(frozen=True)
class ResultFile:
    """A file of a result. `store/result_files.py` reads its content."""

    name: str  # unique in its result, and safe as a file's name
    media_type: str
    size: int
    sha256: str


@dataclass(kw_only=True)
class Occurrence:
    """One firing of a schedule's trigger, such as a due time, whether or not it ran."""

    id: str
    schedule_id: str
    trigger: Trigger = Trigger.TIME
    key: str | None = None  # the database refuses a second occurrence with the same time and key
    scheduled_for: datetime
    # What it was given.
    inputs: dict[str, Any] = field(default_factory=dict)
    payload: str | None = None  # the digest of a blob with a webhook's event
    follows: str | None = None  # the occurrence whose result it takes on, under `after`
    trial: bool = False  # it spends money, and changes nothing else
    repeats: str | None = None  # the occurrence that it is a rerun of
    session_id: str | None = None  # none if it never ran, or while it is an event in the backlog
    status: Status
    reason: Reason | None = None
    detail: str | None = None
    # Its result: text, data and files.
    result: str | None = None
    data: Any | None = None
    files: tuple[ResultFile, ...] = ()
    started_at: datetime | None = None
    ended_at: datetime | None = None
    lapsed: int = 0  # its approval requests and device calls that expired with no answer
    pruned: bool = False  # retention has taken all of it but this row
    # These three are written when it ends. Until then its session and its account have them.
    model_calls: int = 0
    tool_calls: int = 0
    cost_usd: Decimal = ZERO

    @property
    def has_result(self) -> bool:
        return bool(self.result or self.files) or self.data is not None


@dataclass(frozen=True, kw_only=True)
class FileChunk:
    """A part of the content of a result's file."""

    id: str  # OCCURRENCE/NAME/OFFSET
    occurrence_id: str
    body: bytes


@dataclass(frozen=True)
class Outcome:
    """How a session or an occurrence ended."""

    status: Status
    reason: Reason | None = None
    detail: str | None = None
    result: str | None = None
    data: Any = None
    files: tuple[ResultFile, ...] = ()


@dataclass(frozen=True)
class Handover:
    """An outcome that waits for these workspace files to be stored."""

    outcome: Outcome
    paths: tuple[str, ...]


@dataclass(frozen=True)
class Limit:
    """A limit that was reached, in words for the operator and the model."""

    reason: Reason
    detail: str


class SessionProgress(msgspec.Struct, omit_defaults=True):
    """How far a session has come."""

    epoch: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    last_attempt: int | None = None  # the newest model call that reached the provider
    max_tokens: int | None = None  # more room than the default, once a reply has needed it
    compacting: bool = False  # the next reply is to be a summary
    stuck: Limit | None = None  # a limit that makes the next call the wrap-up
    wrap_up: Limit | None = None  # the limit whose wrap-up notice is in the transcript
    last_calls: tuple[int, ...] = ()  # the numbers of the calls that nearly always end its schedule's runs
    batch: int | None = None  # the attempt whose batch it waits for
    route: str | None = None  # why its calls go in batches or live, as last logged
    skill: str | None = None  # the newest one loaded, which narrows the tools that it may call
    memory: str | None = None  # for its schedule, if it ends well
    key_refused: bool = False  # which ended it, through no fault of its schedule or its event
    corrections: int = 0  # how often its result was sent back for its data or its files
    handover: Handover | None = None
    receives: bool = False  # its occurrence has a payload or a predecessor
    terms: str | None = None  # for an event, a digest of the caps and definition that it was admitted under
    inherited: tuple[str, ...] = ()  # the keys of those inputs of an event that are its predecessor's
    followers: dict[str, bool] = {}  # that its success starts, and whether each takes on its inputs
    replays: str | None = None  # in a rerun, the session whose first message it draws on
    news_of: str | None = None  # and the session that ran the gate and read the sources in its place


class TokenCounts(msgspec.Struct, omit_defaults=True):
    """What the provider has said of the size of a session's context."""

    messages: int = 0  # it has counted this many messages, with the prefix,
    total: int = 0  # as at most this many tokens
    cached: int = 0  # of the last answered request
    one_hour: int | None = None  # at most so many are cached for an hour


class Streaks(msgspec.Struct, omit_defaults=True):
    """What has happened to a session several times in a row, and ends it if it goes on."""

    crashes: int = 0  # since its last reply
    retries: int = 0  # since its last reply,
    failing_since: datetime | None = None  # from this time on;
    retry_at: datetime | None = None  # the next is not before this
    unreadable: bool = False  # a reply since then could not be parsed
    failed_batches: int = 0  # since its last batched reply
    empty_replies: int = 0  # since it last called a tool
    cut_off_replies: int = 0  # since it last called a tool
    last_turn: str | None = None  # a digest of its newest tool calls and their results,
    repeats: int = 0  # and how often in a row it has come


@dataclass(kw_only=True)
class Session:
    """One conversation with a model: an occurrence's own, a child's or a follow-up question's."""

    id: str
    schedule_id: str
    occurrence_id: str
    source: Source
    trial: bool = False  # as its occurrence
    lineage: tuple[str, ...] = ()  # its ancestors' ids, the root first
    parent_id: str | None = None
    call_id: str | None = None  # the parent's delegate call
    created_at: datetime

    # What it runs, as digests of blobs. All but the first two are frozen before the first request.
    definition: str
    registry: str
    tools: str | None = None
    plan: str | None = None
    allowed: tuple[str, ...] | None = None  # narrows the tools that it may call

    # Its lease: who works on it, and when.
    status: Status = Status.QUEUED
    owner: str | None = None
    fence: int = 0  # the fencing token, raised by each claim and each interruption
    version: int = 0  # raised by each write, which tells the lease's holder that its copy is stale
    wake_at: datetime | None = None
    waits_for: WaitKind | None = None  # since its last model call
    wait_ends_by: datetime | None = None
    leader: str | None = None  # the session whose first write of a prefix it last waited for

    started_at: datetime | None = None
    deadline: datetime | None = None  # for work,
    ends_at: datetime | None = None  # and for the wrap-up after it
    outcome: Outcome | None = None  # set once decided; the status follows when nothing is in flight
    ended_at: datetime | None = None

    cap_usd: Decimal
    held_usd: Decimal = ZERO  # the wrap-up's reserve,
    held_on: tuple[str, ...] = ()  # on these accounts

    # Each is one column of JSON, so a new field with a default needs no migration.
    progress: SessionProgress = field(default_factory=SessionProgress)
    tokens: TokenCounts = field(default_factory=TokenCounts)
    streaks: Streaks = field(default_factory=Streaks)


@dataclass(kw_only=True)
class KeepAlive:
    """The cache entry of a session's history: how long it lasts, and when to consider a ping."""

    id: str  # the session's
    schedule_id: str
    warm_until: datetime | None = None
    ping_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Blob:
    """Bytes that are stored once under their digest, such as a definition or a plan."""

    id: str  # the digest of its body
    body: bytes


@dataclass(frozen=True, kw_only=True)
class Media:
    """An image or a PDF within the API's limits. Calls and messages hold this in place of its bytes."""

    blob: str
    media_type: str
    size: int  # in bytes
    tokens: int  # at most
    pages: int = 0  # of a PDF
    label: str  # where it is from, for people


@dataclass(frozen=True, kw_only=True)
class MediaUse:
    """An occurrence's use of an image or a PDF, which keeps its blob from being pruned."""

    id: str  # OCCURRENCE/BLOB
    occurrence_id: str
    blob: str
    media: Media
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class StoredMessage:
    id: int | None = None
    session_id: str
    epoch: int
    position: int
    role: str
    body: bytes  # one canonical JSON block a line


@dataclass(frozen=True)
class BatchTtls:
    """The TTLs that a batched request asks for, in place of its plan's."""

    prefix: Ttl
    history: Ttl


@dataclass(kw_only=True)
class Attempt:
    """One request to a provider, reserved before it is sent and charged after."""

    id: int | None = None
    schedule_id: str
    occurrence_id: str | None = None
    session_id: str | None = None
    owner: str | None  # the process that awaits its reply. Without one, it outlives any process.
    source: Source
    model: str
    registry: str

    # With the transcript, these give the request as it was sent.
    plan: str
    epoch: int = 0
    messages: int = 0
    max_tokens: int
    follows: str | None = None  # the message id that the provider's diagnostics compare it with
    cached_messages: int | None = None  # how many of the messages it marks for the cache, if not all
    batch_ttls: BatchTtls | None = None  # set if it goes in a batch, and so is not live
    batch_id: str | None = None  # the provider's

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
    web_searches: int = 0
    web_search_usd: Decimal = ZERO  # a part of its cost
    message_id: str | None = None
    waited_for: WaitKind | None = None  # what came between it and the session's previous call,
    gap_seconds: float | None = None  # and how far apart the two started
    miss_usd: Decimal = ZERO

    @property
    def prompt_tokens(self) -> int:
        written = self.cache_write_5m_tokens + self.cache_write_1h_tokens
        return self.input_tokens + self.cache_read_tokens + written


@dataclass(kw_only=True)
class Batch:
    """A batch of one attempt. The row goes once the attempt is charged and no session needs its result."""

    id: int  # the attempt's
    schedule_id: str
    poll_at: datetime | None  # None once it has ended
    cancel_at: datetime  # when its session must go live to be on time
    cancelled_at: datetime | None = None
    awaited: bool = True  # otherwise its session has gone on, or closed, without it
    result: bytes | None = None  # as JSON, from its end until its session takes it


@dataclass(kw_only=True)
class BatchStats:
    """What has been measured of one model's batches, by all schedules together."""

    id: str  # the model's name
    latencies: tuple[float, ...] = ()  # of the newest batches, in seconds,
    timed_at: datetime | None = None  # and when the last of them ended
    reads: float = 0  # batched requests that should have read the cache, the older ones counting for less,
    misses: float = 0  # and those of them that did not,
    counted_at: datetime | None = None  # as of this time
    credit_usd: Decimal = ZERO  # what batches have saved, plus the allowance for learning
    explorer: str | None = None  # the one session that may batch in order to learn,
    explorer_until: datetime | None = None  # and for how long


@dataclass(kw_only=True)
class Finding:
    """What is known of one assumption, for one model on one endpoint."""

    id: str
    model: str
    assumption: Assumption
    failed: bool = False
    failed_at: datetime | None = None
    detail: str = ""
    lapses_at: datetime | None = None  # if traffic has shown the failure, and not a test
    doubt: int = 0  # the misses of ordinary traffic, less the credit for its hits
    missed_at: datetime | None = None  # the last miss that counted


@dataclass(kw_only=True)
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
    called_at: datetime | None = None  # when a model call, as against a ping, last read or wrote it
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


@dataclass(kw_only=True)
class Call:
    """A tool call of a session's newest turn. The row goes when its result enters the transcript.

    A started call has no row, since the transcript has all that is known of it.
    """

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
    media: tuple[Media, ...] = ()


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
class Proposal:
    """What a call will do and who wants it, as a person is shown before answering."""

    description: str = ""  # the tool's
    reason: str = ""  # the model's words before the call
    task: str | None = None  # of the child that asks, if it is one
    defaults: dict[str, Any] = field(default_factory=dict)  # for what the input leaves out
    command: tuple[str, ...] = ()  # the arguments of a command tool's process
    folder: str | None = None  # where that process or the shell starts


@dataclass(kw_only=True)
class Wait:
    """An approval request or a device call."""

    id: str
    schedule_id: str
    occurrence_id: str
    session_id: str
    call_id: str
    kind: WaitKind
    tool: str
    input: dict[str, Any]
    proposal: Proposal = field(default_factory=Proposal)
    secret: str | None = field(default=None, repr=False)  # of the link in its alert
    state: WaitState = WaitState.OPEN
    answer: str = ""
    opened_at: datetime
    expires_at: datetime
    answered_at: datetime | None = None
    answered_via: Via | None = None


@dataclass(kw_only=True)
class Account:
    """The money under one cap."""

    id: str
    spent: Decimal = ZERO
    reserved: Decimal = ZERO  # by attempts in flight
    held: Decimal = ZERO  # for wrap-ups
    ceiling: Decimal | None = None  # the cap, if the last write reserved; the database refuses to pass it
    ends_at: datetime | None = None  # of a day or a month, in the zone in which it was opened


@dataclass(kw_only=True)
class Delivery:
    """One result or alert on its way to one target."""

    id: str  # also the idempotency key
    schedule_id: str | None = None
    occurrence_id: str | None = None
    kind: DeliveryKind
    target: str  # as configured, with ${NAME} unexpanded
    title: str
    body: str
    facts: dict[str, Any]  # for targets that take structured data
    file_bytes: int = 0  # the size of the files that go with it
    state: DeliveryState = DeliveryState.PENDING
    created_at: datetime
    due_at: datetime | None
    tries: int = 0
    error: str | None = None

    @property
    def files(self) -> tuple[ResultFile, ...]:
        return tuple(ResultFile(**each) for each in self.facts.get("files", ()))


@dataclass(kw_only=True)
class Alert:
    """The state of a topic that the operator was last told of."""

    id: str
    state: str


@dataclass(kw_only=True)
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
