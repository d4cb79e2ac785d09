"""The fixed vocabularies of the journal."""

from datetime import timedelta
from enum import StrEnum


class Status(StrEnum):
    """Where an occurrence or a session stands."""

    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    SUCCEEDED = "succeeded"
    QUIET = "quiet"
    PARTIAL = "partial"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"
    MISSED = "missed"


LIVE = (Status.QUEUED, Status.RUNNING, Status.WAITING)
DONE = (Status.SUCCEEDED, Status.QUIET)  # the work was done, whether or not there was anything to tell
REPORTED = (Status.SUCCEEDED, Status.PARTIAL)  # a result, if there is one, is delivered
RAN = (*DONE, Status.PARTIAL, Status.FAILED)


class Reason(StrEnum):
    """Why something did not simply succeed. A limit goes by the name of its config key."""

    MODEL_CALLS = "model_calls"
    TOOL_CALLS = "tool_calls"
    RUN_TIME = "run_time"
    COST_USD = "cost_usd"
    DAILY_USD = "daily_usd"
    MONTHLY_USD = "monthly_usd"
    BUDGET_DAILY_USD = "budget.daily_usd"
    BUDGET_MONTHLY_USD = "budget.monthly_usd"
    MAX_TOKENS = "max_tokens"
    CONTEXT_WINDOW = "context_window"
    REPEATED_CALL = "repeated_call"

    OVERLAP = "overlap"
    PAUSED = "paused"
    TOO_LATE = "too_late"
    SUPERSEDED = "superseded"
    RENAMED = "renamed"
    BACKLOG = "backlog"
    GATE = "gate"
    UNCHANGED = "unchanged"
    BAD_INPUT = "bad_input"

    REQUESTED = "requested"
    REPLACED = "replaced"
    PARENT_ENDED = "parent_ended"
    REMOVED = "removed"
    CLOCK_CORRECTED = "clock_corrected"

    AGENT_FAILED = "agent_failed"
    EMPTY_ANSWER = "empty_answer"
    INVALID_RESULT = "invalid_result"
    REFUSAL = "refusal"
    UNEXPECTED_STOP = "unexpected_stop"
    GATE_FAILED = "gate_failed"
    SOURCE_FAILED = "source_failed"
    NOT_RECEIVED = "not_received"
    TOOL_SETUP = "tool_setup"
    PROVIDER_ERROR = "provider_error"
    PROVIDER_OUTAGE = "provider_outage"
    SPEND_LIMIT = "spend_limit"
    UNPRICED = "unpriced"
    CRASH_LOOP = "crash_loop"
    UNREADABLE = "unreadable"
    INTERNAL_ERROR = "internal_error"


SHARED_CAPS = (Reason.DAILY_USD, Reason.MONTHLY_USD, Reason.BUDGET_DAILY_USD, Reason.BUDGET_MONTHLY_USD)
GATE_SKIPS = (Reason.GATE, Reason.UNCHANGED)
NO_NEWS = (*GATE_SKIPS, Reason.SOURCE_FAILED)  # the model had nothing to hear, and was not called


class Trigger(StrEnum):
    """What gave rise to an occurrence."""

    TIME = "time"
    MANUAL = "manual"
    WEBHOOK = "webhook"
    AFTER = "after"


EVENTS = (Trigger.WEBHOOK, Trigger.AFTER)  # these do not come again, so they wait where a due time is skipped


class Source(StrEnum):
    """What a session or an attempt is for, which decides its rules. The log calls it `cache_source`."""

    SCHEDULED = "scheduled"
    CHILD = "child"
    FOLLOW_UP = "follow_up"
    TRIAL = "trial"  # of attempts alone, in place of the first two
    COMPACTION = "compaction"
    RUN_KEEPALIVE = "keepalive_run"
    PREFIX_KEEPALIVE = "keepalive_prefix"
    CHECK = "check"


class Assumption(StrEnum):
    """What the planner and the ledger take for granted of a model's endpoint."""

    KEY = "key"
    MODEL = "model"
    USAGE = "usage"
    TOOLS = "tool_round_trip"
    COUNTING = "token_counting"
    CACHE_WRITE = "cache_write"
    CACHE_READ = "cache_read"
    HOUR_WRITE = "one_hour_write"
    HOUR_LASTS = "one_hour_lasts"
    PING = "ping"
    PING_RENEWS = "ping_renews"
    BATCHES = "batches"


class Ttl(StrEnum):
    """How long a cache entry lasts after the start of the last request that used it."""

    FIVE_MINUTES = "5m"
    ONE_HOUR = "1h"

    @property
    def lifetime(self) -> timedelta:
        return timedelta(hours=1) if self is Ttl.ONE_HOUR else timedelta(minutes=5)


class WaitKind(StrEnum):
    """What a session does or waits for between two model calls."""

    TOOLS = "tools"
    APPROVAL = "approval"
    DEVICE = "device"
    CHILDREN = "children"
    RETRY = "retry"
    BUDGET = "budget"
    PREFIX = "prefix"
    BATCH = "batch"


class AttemptState(StrEnum):
    OPEN = "open"
    ANSWERED = "answered"
    FAILED = "failed"


class CallState(StrEnum):
    NEW = "new"  # permission is not yet decided
    WAITING = "waiting"
    QUEUED = "queued"  # permitted, and behind an earlier call of its turn
    READY = "ready"
    STARTED = "started"  # found like this after a crash, the outcome is unknown
    DONE = "done"


class WaitState(StrEnum):
    OPEN = "open"
    APPROVED = "approved"
    DENIED = "denied"
    REPLIED = "replied"
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"


class Via(StrEnum):
    """What a request was answered through."""

    TERMINAL = "terminal"
    PAGE = "page"
    API = "api"
    LINK = "link"  # in an alert


class DeliveryKind(StrEnum):
    """The kind of a delivery."""

    RESULT = "result"
    ALERT = "alert"
    DEADMAN = "deadman"


class DeliveryState(StrEnum):
    PENDING = "pending"
    SENDING = "sending"
    DELIVERED = "delivered"
    UNKNOWN = "unknown"
    FAILED = "failed"
    DISMISSED = "dismissed"


GIVEN_UP = (DeliveryState.FAILED, DeliveryState.UNKNOWN)  # until the operator resends or dismisses it
