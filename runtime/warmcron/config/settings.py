"""The keys of config.toml, with their types, defaults and checks."""

import re
from datetime import timedelta
from decimal import Decimal
from enum import StrEnum
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator

from warmcron.config.location import DEFAULT_SCHEDULES_DIR, DEFAULT_STATE_DIR
from warmcron.config.parameters import check_placeholders, property_table, valid_schema
from warmcron.config.platforms import CLOUDS, Platform, checked_region
from warmcron.config.problems import quoted
from warmcron.config.sandbox import Grants, SwitchOrTable
from warmcron.config.schedule import MAX_MODEL_CALLS, MAX_RUN_TIME, MAX_TOOL_CALLS, Tokens
from warmcron.config.secrets import ANTHROPIC_KEYS
from warmcron.config.values import (
    Command,
    Conflict,
    Count,
    Dollars,
    Duration,
    Location,
    ModelName,
    OneOrMany,
    Section,
    Switch,
    Targets,
    Template,
    Text,
    Timeout,
    Trimmed,
    VariableName,
    VariableNames,
    Zone,
    between,
    exactly_one,
    matching,
    one_of,
)
from warmcron.config.variables import REFERENCE

DEFAULT_TOOL_TIMEOUT = timedelta(minutes=5)
# A device that has not answered by then is taken to be away.
MAX_DEVICE_TIMEOUT = timedelta(seconds=300)
# Commands take a node for dead after 30 s of silence, and must not do so before the other nodes would.
NodeTimeout = Annotated[Duration, between(timedelta(seconds=1), timedelta(seconds=20))]
# Each level can multiply the sessions of a run by eight.
MAX_DEPTH = 3


class Api(StrEnum):
    ANTHROPIC = "anthropic"
    OPENAI = "openai"


def _cloud(info: ValidationInfo) -> Platform | None:
    """The table's cloud platform, for a key that needs one. None if `provider` has a mistake of its own."""
    if "provider" in info.data and info.data["provider"] not in CLOUDS:
        raise ValueError(f"needs provider to be one of {', '.join(map(quoted, CLOUDS))} in the same table.")
    return info.data.get("provider")


def _region(text: str, info: ValidationInfo) -> str:
    return checked_region(platform, text) if (platform := _cloud(info)) else text


def _cloud_id(text: str, info: ValidationInfo) -> str:
    _cloud(info)
    return text


def _check_recipient(variable: str | None, info: ValidationInfo) -> None:
    if variable in ANTHROPIC_KEYS and (info.data.get("base_url") or info.data.get("provider") in CLOUDS):
        raise ValueError(f"{variable} is never sent to another server. Give this one a key of its own.")


def _address(text: str) -> str:
    match = re.fullmatch(r"(?:[\w.-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})", text)
    if not match or int(match[1]) > 65535:
        raise ValueError('must be a host and a port, such as "127.0.0.1:8477" or "[::1]:8477".')
    return text


def _base_url(text: str) -> str:
    # It is stored with each run, so it has no room for a secret.
    if not re.fullmatch(r"(?i)https?://([\w.-]+|\[[0-9a-f:.]+\])(:[0-9]+)?(/[^\s?#$]*)?", text):
        raise ValueError(
            'must be a URL such as "http://127.0.0.1:8080/v1", with no login, query or variable. '
            "For a key, set api_key_env."
        )
    if urlsplit(text).port == 0:
        raise ValueError("must have a port from 1 to 65535.")
    return text


def _host(text: str) -> str:
    """A host's name as a browser sends it."""
    if not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?", text):
        raise ValueError('must be the name of one host, such as "warmcron", with no scheme or port.')
    return text.encode("idna").decode().lower().removesuffix(".")


def _public_url(text: str) -> str:
    """The URL as a browser gives its origin: in lower case, with no default port or closing slash."""
    found = re.fullmatch(r"(https?)://([\w.-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?(/[^\s?#]*)?", text.lower())
    if not found or not 0 < int(found[3] or 1) <= 65535:
        raise ValueError('must be a URL such as "https://agents.example.com", with no query or variable.')
    scheme, host, port, path = found.groups("")
    if path.strip("/"):
        raise ValueError("cannot have a path, since the pages are served from /. Give them a host or a port.")
    origin = f"{scheme}://{host if host.startswith('[') else _host(host)}"
    return origin if port in ("", "443" if scheme == "https" else "80") else f"{origin}:{port}"


def _plain_value(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int) or "\0" in str(value):
        raise ValueError("must be text, in quotes.")
    if REFERENCE.search(str(value)):
        raise ValueError("is passed on as it is typed. To pass on a variable, list its name under secrets.")
    return str(value)


ToolName = Annotated[
    str, matching(r"[A-Za-z0-9_-]{1,64}", "the API allows a name of up to 64 letters, digits, _ and -.")
]
ParameterName = Annotated[
    str,
    matching(r"[A-Za-z0-9_.-]{1,64}", "the API allows a name of up to 64 letters, digits, _, - and dots."),
]
Property = Annotated[dict[str, Any], BeforeValidator(property_table), AfterValidator(valid_schema)]
Function = Annotated[
    str, Trimmed, matching(r"\w+(\.\w+)*:\w+(\.\w+)*", 'must be "module:function", as in "my_tools:lookup".')
]
HEADER_NAME = r"[A-Za-z0-9!#$%&'*+.^_`|~-]+"
HeaderName = Annotated[str, matching(HEADER_NAME, "is not the name of an HTTP header.")]
HostNames = Annotated[tuple[Annotated[str, Trimmed, AfterValidator(_host)], ...], OneOrMany]
PlainVariables = dict[VariableName, Annotated[str, BeforeValidator(_plain_value)]]
ToolSandbox = Annotated[Grants | None, SwitchOrTable]
Region = Annotated[str, AfterValidator(_region)]
Cloud = Literal[Platform.BEDROCK, Platform.VERTEX, Platform.FOUNDRY]
ServerUrl = Annotated[Template, matching(r"(?i)(https?://|\$\{)\S+", "must be an http or https URL.")]


class Runtime(Section):
    state_dir: Location = Field(
        DEFAULT_STATE_DIR, validate_default=True, description="The folder of the database."
    )
    schedules_dir: Location = Field(
        DEFAULT_SCHEDULES_DIR, validate_default=True, description="The folder of schedule files."
    )
    database_url: Template | None = Field(
        None, description="A PostgreSQL URL, for several machines. Unset means SQLite in state_dir."
    )
    provider: Annotated[Literal[Api.ANTHROPIC] | Cloud, one_of((Api.ANTHROPIC, *CLOUDS))] = Field(
        Api.ANTHROPIC, description="Who serves each model whose table names no provider, address or key."
    )
    region: Region | None = Field(None, description="Where that cloud platform may run the models.")
    node_timeout: NodeTimeout = Field(
        timedelta(seconds=10), description="How long a node may be silent before others take its runs."
    )
    max_concurrent_runs: Count = Field(16, ge=1, le=10_000, description="Runs that work at one time.")
    max_model_calls: Count = Field(
        MAX_MODEL_CALLS, ge=1, le=10_000, description="The most that limits.model_calls may be."
    )
    max_tool_calls: Count = Field(
        MAX_TOOL_CALLS, ge=0, le=100_000, description="The most that limits.tool_calls may be."
    )
    notify: Targets = Field((), description="Where failures, misses, warnings and approval requests go.")
    shutdown_grace: Duration = Field(
        timedelta(seconds=20), description="How long work in flight may take to finish after a signal."
    )
    retention: Timeout = Field(timedelta(days=30), description="How long transcripts and events are kept.")
    max_journal_mb: Count = Field(
        1000, ge=1, le=10_000_000, description="Past this size, the oldest ended runs are pruned early."
    )


class Context(Section):
    system: Text = Field("", description="System text that every schedule shares.")


class Budget(Section):
    daily_usd: Dollars = Field(Decimal(25), description="Cap on a day, for all schedules together.")
    monthly_usd: Dollars = Field(Decimal(250), description="Cap on a month, for all schedules together.")
    timezone: Zone = Field("UTC", description="Whose days and months. The loader supplies the host's zone.")


class Delegation(Section):
    max_depth: Count = Field(1, ge=0, le=MAX_DEPTH, description="Levels of children below an occurrence.")
    child_wall_seconds: Count = Field(
        900, ge=1, le=int(MAX_RUN_TIME.total_seconds()), description="Wall-clock seconds for a child."
    )
    child_model_calls: Count = Field(12, ge=1, description="Model calls for a child.")


class ModelOverlay(Section):
    """Adds a model to the registry, or overrides the given facts of a built-in one."""

    provider: Annotated[Api | Cloud | None, one_of((*Api, *CLOUDS))] = Field(
        None, description="The API that its server speaks, or the cloud platform that serves it."
    )
    region: Region | None = Field(None, description="Where its cloud platform may run it.")
    model_id: Annotated[ModelName, AfterValidator(_cloud_id)] | None = Field(
        None, description="What its cloud platform calls it."
    )
    base_url: Annotated[str, Trimmed, AfterValidator(_base_url)] | None = Field(
        None, validate_default=True, description="The address of its server."
    )
    api_key_env: VariableName | None = Field(None, description="The environment variable that holds its key.")
    headers: dict[HeaderName, Template] = Field({}, description="Headers to send with its requests.")
    server_tools: bool | None = Field(None, description="Whether it runs web tools and tool search itself.")
    input_per_mtok: Dollars | None = Field(None, description="Price of a million uncached input tokens.")
    output_per_mtok: Dollars | None = Field(None, description="Price of a million output tokens.")
    cache_read_per_mtok: Dollars | None = Field(
        None, description="Price of a million tokens read from cache."
    )
    cache_write_per_mtok: Dollars | None = Field(
        None, description="Price of a million cached for five minutes."
    )
    cache_write_1h_per_mtok: Dollars | None = Field(
        None, description="Price of a million cached for an hour."
    )
    context_window: Tokens | None = Field(None, description="Tokens that one request may hold.")
    max_output_tokens: Tokens | None = Field(None, description="Tokens that one reply may hold.")
    min_cacheable_tokens: Annotated[Count, Field(ge=0)] | None = Field(
        None, description="The shortest prefix that the provider caches."
    )
    images: bool | None = Field(None, description="Whether it takes images.")
    pdfs: bool | None = Field(None, description="Whether it takes PDFs.")
    image_tokens: Tokens | None = Field(None, description="The most tokens that one image can cost.")
    max_media_mb: Count | None = Field(
        None, description="Megabytes of encoded images and PDFs that one request may hold."
    )

    @field_validator("base_url")
    @classmethod
    def _openai_needs_a_url(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url is None and info.data.get("provider") is Api.OPENAI:
            raise Conflict("base_url", 'is needed with this provider, as in "https://api.openai.com/v1".')
        return url

    @field_validator("api_key_env")
    @classmethod
    def _no_anthropic_key_for_a_base_url(cls, name: str | None, info: ValidationInfo) -> str | None:
        _check_recipient(name, info)
        return name

    @field_validator("headers")
    @classmethod
    def _no_anthropic_key_in_headers(cls, headers: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        for name in REFERENCE.findall(" ".join(headers.values())):
            _check_recipient(name, info)
        return headers

    @field_validator("server_tools")
    @classmethod
    def _server_tools_are_anthropics(cls, has_them: bool | None, info: ValidationInfo) -> bool | None:
        if has_them and info.data.get("provider") is Api.OPENAI:
            raise ValueError("cannot be true on an OpenAI-compatible server. Remove it.")
        return has_them

    @field_validator("cache_write_1h_per_mtok", "min_cacheable_tokens")
    @classmethod
    def _needs_markers(cls, value: object, info: ValidationInfo) -> object:
        if info.data.get("provider") is Api.OPENAI:
            raise ValueError(
                "has no effect on an OpenAI-compatible server, which caches by itself. Remove it."
            )
        return value


class DeclaredTool(Section):
    """A `[tools.NAME]` table. Exactly one of command, python and device is set."""

    description: Text = Field("", description="What the model is told about the tool.")
    parameters: dict[ParameterName, Property] = Field({}, description="A JSON Schema for each parameter.")
    command: Command = Field((), description="A program and its arguments, with {parameter} placeholders.")
    python: Function | None = Field(None, description="A function, as module:function.")
    device: Switch = Field(False, validate_default=True, description="Calls are answered with `reply`.")
    approval: Switch = Field(False, description="Each call waits for a person's approval.")
    idempotent: Switch = Field(False, description="A call whose outcome is unknown may be made again.")
    read_only: Switch = Field(False, description="A call changes nothing.")
    timeout: Timeout = Field(DEFAULT_TOOL_TIMEOUT, description="Wall-clock time for a call.")
    secrets: VariableNames = Field((), description="Environment variables that it receives.")
    env: PlainVariables = Field({}, description="Variables with plain values, which are not masked.")
    sandbox: ToolSandbox = Field(None, description="Run the command in the schedule's sandbox.")

    @field_validator("sandbox")
    @classmethod
    def _sandbox_needs_a_command(cls, sandbox: Grants | None, info: ValidationInfo) -> Grants | None:
        if sandbox and (info.data.get("python") or info.data.get("device")):
            raise ValueError('holds only a command. Run Python code as command = ["python3", "script.py"].')
        return sandbox

    @field_validator("command")
    @classmethod
    def _placeholders_are_declared(cls, command: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        if "parameters" in info.data:
            check_placeholders(command, info.data["parameters"])
        return command

    @field_validator("device")
    @classmethod
    def _one_kind(cls, device: bool, info: ValidationInfo) -> bool:
        exactly_one(("command", "python", "device"), device, info, example='command = ["df", "-h"]')
        return device

    @field_validator("timeout")
    @classmethod
    def _device_answers_soon(cls, timeout: timedelta, info: ValidationInfo) -> timedelta:
        if info.data.get("device") and timeout > MAX_DEVICE_TIMEOUT:
            raise ValueError(f"must be at most {MAX_DEVICE_TIMEOUT.seconds}s for a device tool.")
        return timeout


class McpServer(Section):
    """An `[mcp.NAME]` table. Exactly one of command and url is set."""

    command: Command = Field((), description="A server to start, which speaks on standard input and output.")
    url: ServerUrl | None = Field(None, validate_default=True, description="A server to reach over HTTP.")
    headers: dict[HeaderName, Template] = Field({}, description="Headers to send to the URL.")
    secrets: VariableNames = Field((), description="Environment variables that the command receives.")
    env: PlainVariables = Field({}, description="Variables with plain values, which are not masked.")
    approval: Switch = Field(False, description="Each call waits for a person's approval.")
    timeout: Timeout = Field(DEFAULT_TOOL_TIMEOUT, description="Wall-clock time for a call.")
    sandbox: ToolSandbox = Field(None, description="Run the command in the schedule's sandbox.")

    @field_validator("sandbox")
    @classmethod
    def _sandbox_needs_a_command(cls, sandbox: Grants | None, info: ValidationInfo) -> Grants | None:
        if sandbox and info.data.get("url"):
            raise ValueError("holds only a command. A server at a url runs elsewhere.")
        return sandbox

    @field_validator("url")
    @classmethod
    def _one_transport(cls, url: str | None, info: ValidationInfo) -> str | None:
        exactly_one(("command", "url"), url, info, example='command = ["my-server", "stdio"]')
        return url

    @field_validator("headers")
    @classmethod
    def _headers_need_a_url(cls, headers: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        if headers and info.data.get("command"):
            raise ValueError("are sent only to a url. Give a command its credentials through secrets.")
        return headers

    @field_validator("env")
    @classmethod
    def _env_needs_a_command(cls, env: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        if env and info.data.get("url"):
            raise ValueError("is given only to a command. For a url, set headers.")
        return env


class Web(Section):
    enabled: Switch = Field(True, description="Whether the daemon serves its web pages.")
    listen: Annotated[str, Trimmed, AfterValidator(_address)] = Field(
        "127.0.0.1:8477", description="The host and port to serve on."
    )
    public_url: Annotated[str, Trimmed, AfterValidator(_public_url)] | None = Field(
        None, description="Where people reach the pages, for links in alerts. Its host is allowed."
    )
    allowed_hosts: HostNames = Field((), description="Further host names that the server answers to.")


class Settings(Section):
    runtime: Runtime = Field(Runtime(), description="The daemon itself.")
    context: Context = Field(Context(), description="Text that every schedule shares.")
    budget: Budget = Field(Budget(), description="Caps on all schedules together.")
    delegation: Delegation = Field(Delegation(), description="Limits of delegated children.")
    models: dict[ModelName, ModelOverlay] = Field({}, description="Additions to the model registry.")
    tools: dict[ToolName, DeclaredTool] = Field({}, description="The operator's own tools.")
    mcp: dict[ToolName, McpServer] = Field({}, description="MCP servers.")
    web: Web = Field(Web(), description="The web pages.")

    @field_validator("tools", "mcp")
    @classmethod
    def _names_are_distinct(cls, tables: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        """Refuse a name that is taken. Tools and servers share one set, since a schedule lists both."""
        taken = {name.lower(): f"tools.{name}" for name in info.data.get("tools", ())}
        for name in tables:
            key = f"{info.field_name}.{name}"
            if (first := taken.setdefault(name.lower(), key)) != key:
                raise Conflict(key, f"the name {quoted(name)} is taken by [{first}]. Rename one of them.")
        return tables
