"""The keys of a schedule, with their types, defaults and checks."""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from typing import Annotated, Any, Literal, get_args
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator
from pydantic_core import to_jsonable_python

from warmcron.config.cron import normal_cron
from warmcron.config.inputs import NAME, Inputs, Members
from warmcron.config.names import FILE_NAME, MEMBER_NAME, NAME_RULE, fleet_of
from warmcron.config.problems import quoted
from warmcron.config.sandbox import Sandbox, SwitchOrTable
from warmcron.config.sources import Sources
from warmcron.config.values import (
    Command,
    Conflict,
    Count,
    Dollars,
    Duration,
    Location,
    Locations,
    ModelName,
    OneOrMany,
    Phrase,
    Phrases,
    Section,
    Switch,
    Targets,
    Template,
    Text,
    Timeout,
    Trimmed,
    VariableNames,
    Zone,
    between,
    choice,
    exactly_one,
    matching,
    off_means,
    one_of,
)
from warmcron.config.webhook import WebhookTable
from warmcron.config.zones import instants_of

TIME_KEYS = ("cron", "every", "at")
SHORTEST_PERIOD = timedelta(seconds=1)
# The most that one session may do, unless config.toml lifts these ceilings.
MAX_MODEL_CALLS = 64
MAX_TOOL_CALLS = 256
MAX_RUN_TIME = timedelta(hours=24)
DEFAULT_DAILY_USD = Decimal(10)
DEFAULT_MAX_TOKENS = 16_000
# The API refuses a smaller one.
MIN_THINKING_BUDGET = 1024
# Far above any model's context window; catches a slip of the keyboard.
MAX_TOKENS = 100_000_000
# Leaves room to add any duration, or any zone's offset, to the time.
_YEARS = range(1970, 9000)

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
ThinkingMode = Literal["adaptive", "between_tools", "disabled"]


class Overlap(StrEnum):
    SKIP = "skip"
    QUEUE = "queue"
    REPLACE = "replace"


class CachePolicy(StrEnum):
    AUTO = "auto"
    FIXED = "fixed"
    OFF = "off"


def _parse_datetime(value: object) -> datetime:
    example = "such as 2027-03-01T09:00:00"
    if not isinstance(value, str | date):
        raise ValueError(f"must be a date and time, {example}.")
    text = " ".join(str(value).upper().split())
    try:
        moment = datetime.fromisoformat(text.replace(" UTC", "Z").replace("/", "-"))
    except ValueError as error:
        cause = "write the year first, then two digits for each part" if "isoformat" in str(error) else error
        raise ValueError(f"{quoted(text)} is not a date and time {example}: {cause}.") from None
    if moment.year not in _YEARS:
        raise ValueError(f"must be in the years {_YEARS[0]} to {_YEARS[-1]}.")
    return moment


def _in_utc(moment: datetime, zone: str) -> datetime:
    if moment.tzinfo:
        return moment.astimezone(UTC)
    instants = instants_of(moment, ZoneInfo(zone))
    if not instants:
        raise ValueError(f"{moment} does not exist in {zone}: the clocks jump over it. Choose another time.")
    if len(instants) > 1:
        first, second = (instant.astimezone(ZoneInfo(zone)).isoformat() for instant in instants)
        raise ValueError(f"{moment} happens twice in {zone}. Write {first} or {second}.")
    return instants[0]


def _thinking(value: object) -> object:
    if value is None:
        return None
    digits = str(value).strip()
    if not digits.isdecimal():
        return choice(value, get_args(ThinkingMode), otherwise=", or a number of tokens")
    if int(digits) < MIN_THINKING_BUDGET:
        raise ValueError(f'a budget must be at least {MIN_THINKING_BUDGET} tokens. For none, write "off".')
    return int(digits)


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"lists {', '.join(map(quoted, repeated))} more than once.")
    return names


ScheduleId = Annotated[str, matching(rf"{FILE_NAME}(\.{MEMBER_NAME})?", NAME_RULE)]
ToolReference = Annotated[
    str, Trimmed, matching(r"[^\s,]+", 'must be one name. Write several as ["read_file", "delegate"].')
]
ToolList = Annotated[tuple[ToolReference, ...], OneOrMany, AfterValidator(_distinct)]
Tokens = Annotated[Count, Field(ge=1, le=MAX_TOKENS)]


class Limits(Section):
    model_calls: Count = Field(
        MAX_MODEL_CALLS, ge=1, description="Model calls in a run, the wrap-up included."
    )
    tool_calls: Count = Field(MAX_TOOL_CALLS, ge=0, description="Tool calls in a run.")
    run_time: Annotated[Timeout, between(timedelta(0), MAX_RUN_TIME)] = Field(
        MAX_RUN_TIME, description="Wall-clock time for a run."
    )
    cost_usd: Dollars = Field(Decimal(5), description="Cap on one run, children included.")
    daily_usd: Dollars = Field(
        default_factory=lambda limits: max(DEFAULT_DAILY_USD, limits["cost_usd"]),
        description="Cap on the schedule's day.",
    )
    monthly_usd: Dollars | None = Field(None, description="Cap on the schedule's month.")
    approval_wait: Timeout | None = Field(None, description="How long an approval request stays open.")


class Cache(Section):
    policy: Annotated[CachePolicy, one_of(CachePolicy), off_means(CachePolicy.OFF)] = Field(
        CachePolicy.AUTO, description="How the prompt cache is used."
    )


class ToolOptions(Section):
    """Settings of the built-in tools, under `[options]`."""

    shell_allow: Phrases = Field((), description='Commands that need no approval, such as "git log *".')
    fetch_hosts: Phrases = Field((), description="Hosts that fetch may reach.")
    web_max_uses: Count = Field(5, ge=1, le=100, description="Uses of a server-side web tool in one request.")
    deferred: ToolList = Field((), description="Tools or MCP servers that the model finds by tool search.")


class Schedule(Section):
    """One schedule with its defaults applied, its text files read and its paths absolute."""

    id: ScheduleId = Field(description="The name of its file or table.")
    timezone: Zone = Field(description="The zone of cron, of at, and of the date that the model is told.")
    webhook: WebhookTable = Field(None, description="Lets POST /hooks/NAME start it, with this secret.")
    after: Annotated[Phrase | None, off_means(None)] = Field(
        None, description="The schedule whose success starts it."
    )
    cron: Annotated[str, AfterValidator(normal_cron)] | None = Field(None, description="A cron expression.")
    every: Annotated[Duration, between(SHORTEST_PERIOD)] | None = Field(
        None, description="A period, counted from the Unix epoch."
    )
    at: Annotated[datetime, BeforeValidator(_parse_datetime)] | None = Field(
        None, validate_default=True, description="A single time."
    )
    prompt: Annotated[Text, matching(r"(?s)\s*\S.*", "is blank. Say what the agent should do.")] = Field(
        description="The task."
    )
    system: Text = Field("", description="Standing instructions.")
    inputs: Inputs = Field({}, description="Values for the model, and for {NAME} in other keys.")
    for_each: Members | None = Field(None, description="The members of a fleet, each a name with its inputs.")
    model: ModelName = Field("claude-sonnet-5-5", description="The model that runs it.")
    child_model: ModelName | None = Field(None, description="The model of delegated children.")
    effort: Annotated[Effort | None, one_of(get_args(Effort))] = Field(
        None, description="How hard the model works."
    )
    max_tokens: Tokens | None = Field(
        None, description="Output tokens in one call. Unset, 16,000 and more after a cut-off."
    )
    thinking: Annotated[ThinkingMode | int | None, BeforeValidator(_thinking), off_means("disabled")] = Field(
        None, description="A thinking mode, or a manual budget in tokens."
    )
    tools: ToolList = Field((), description="The tools that it may use.")
    skills: Locations = Field((), description="Folders that each hold a SKILL.md.")
    options: ToolOptions = Field(ToolOptions(), description="Settings of the built-in tools.")
    workspace: Location = Field(description="The only folder that file tools may touch.")
    fresh_workspace: Switch = Field(False, description="Give each occurrence an empty folder in workspace.")
    sandbox: Annotated[Sandbox | None, SwitchOrTable] = Field(
        None, description="Run shell commands at once, inside a boundary that the kernel enforces."
    )
    enabled: Switch = Field(True, description="Whether the daemon runs it.")
    overlap: Annotated[Overlap, one_of(Overlap)] = Field(
        Overlap.SKIP, description="What a due time does while the last run is still going."
    )
    catch_up: Annotated[Duration | None, off_means(timedelta(0))] = Field(
        None, description="How late the newest missed time may still run."
    )
    ready_within: Annotated[Timeout | None, off_means(None)] = Field(
        None, description="How long the result may take from its due time. It allows batches."
    )
    gate: Annotated[Command, off_means(())] = Field((), description="A command that decides whether to run.")
    gate_secrets: VariableNames = Field((), description="Environment variables that the gate receives.")
    sources: Sources = Field((), description="What is read for the model, which is shown what is new.")
    only_on_change: Switch = Field(False, description="Run only when a source or the gate has anything new.")
    result_schema: Annotated[dict[str, Any], AfterValidator(to_jsonable_python)] | None = Field(
        None, description="A JSON Schema for the data that a report must carry."
    )
    deliver: Targets = Field((), description="Where reports go.")
    deadman: Annotated[Template | None, off_means(None)] = Field(
        None, description="The URL of a monitor that expects to hear of each run."
    )
    limits: Limits = Field(Limits(), description="Limits and spending caps.")
    cache: Cache = Field(Cache(), description="Prompt caching.")

    @property
    def fleet(self) -> str | None:
        """The name of the file whose `for_each` made this schedule, if one did."""
        return fleet_of(self.id)

    @property
    def member(self) -> str | None:
        """Its name within its fleet."""
        return self.id.partition(".")[2] or None

    def inputs_with(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """All the inputs of a run that is given these. A member keeps its own name."""
        return {**self.inputs, **given, **({NAME: self.inputs[NAME]} if self.member else {})}

    @property
    def may_skip(self) -> bool:
        """Whether an occurrence can end before the model because there is nothing to do."""
        return bool(self.gate) or self.only_on_change

    @property
    def takes_events(self) -> bool:
        """Whether a webhook or another schedule's success can start it."""
        return bool(self.webhook or self.after)

    @property
    def tools_used(self) -> tuple[str, ...]:
        """The model's tools, and those that sources call."""
        return tuple(dict.fromkeys([*self.tools, *(source.tool for source in self.sources if source.tool)]))

    @field_validator("at")
    @classmethod
    def _one_time_key(cls, at: datetime | None, info: ValidationInfo) -> datetime | None:
        example, given = 'cron = "0 7 * * *"', {**info.data, "at": at}  # an invalid key is absent
        if any(given.get(key, True) for key in TIME_KEYS):
            exactly_one(TIME_KEYS, at, info, example)
        elif not any(given.get(key, True) for key in ("webhook", "after")):
            raise Conflict("", f"needs one of cron, every, at, webhook or after, as in {example}.")
        return at and _in_utc(at, info.data.get("timezone", "UTC"))

    @field_validator("for_each")
    @classmethod
    def _has_members(cls, members: Members | None) -> Members | None:
        if members == ():
            raise ValueError("lists no member. To keep the schedule from running, set enabled = false.")
        return members

    @field_validator("thinking")
    @classmethod
    def _budget_leaves_room(cls, thinking: object, info: ValidationInfo) -> object:
        max_tokens = info.data.get("max_tokens", 0)
        max_tokens = DEFAULT_MAX_TOKENS if max_tokens is None else max_tokens
        if isinstance(thinking, int) and max_tokens and thinking >= max_tokens:
            raise Conflict("thinking", f"a budget must be below max_tokens, which is {max_tokens}.")
        return thinking

    @field_validator("only_on_change")
    @classmethod
    def _has_something_to_compare(cls, only_on_change: bool, info: ValidationInfo) -> bool:
        if only_on_change and info.data.get("gate") == info.data.get("sources") == ():
            raise Conflict("only_on_change", "needs a gate or sources, in which to look for a change.")
        return only_on_change
