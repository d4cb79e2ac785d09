"""The shape of a request, and the checks on everything in it but the conversation."""

import re
from functools import lru_cache
from typing import Annotated, Literal

import msgspec
from jsonschema import Draft202012Validator
from msgspec import Meta, Struct

from warmcron.simulator.rejection import invalid
from warmcron.simulator.rules import ModelFacts
from warmcron.simulator.tokens import Json

_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
_PROPERTY_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_VERSIONED_TYPE = re.compile(r"\w+_\d{8}|tool_search_tool_\w+")
_SAMPLING = ("temperature", "top_p", "top_k")
_MIN_THINKING_BUDGET = 1024


class Message(Struct, forbid_unknown_fields=True):
    role: Literal["user", "assistant", "system"]
    content: str | list[Json]
    clear_at: str | None = None
    output_config: Json | None = None


class Thinking(Struct, forbid_unknown_fields=True):
    type: str
    budget_tokens: int | None = None
    display: str | None = None
    block_binding: Json | None = None


class ToolChoice(Struct, frozen=True, forbid_unknown_fields=True):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str | None = None
    disable_parallel_tool_use: bool = False

    @property
    def is_forced(self) -> bool:
        return self.type in ("any", "tool")


class OutputConfig(Struct, frozen=True, forbid_unknown_fields=True):
    effort: str | None = None
    format: Json | None = None
    task_budget: Json | None = None


class Diagnostics(Struct, forbid_unknown_fields=True):
    previous_message_id: str | None = None


class Request(Struct):
    model: str
    messages: Annotated[list[Message], Meta(min_length=1, max_length=100_000)]
    max_tokens: Annotated[int, Meta(ge=0)] | None = None
    system: str | list[Json] = ""
    tools: list[Json] = msgspec.field(default_factory=list)
    tool_choice: ToolChoice = ToolChoice()
    thinking: Thinking | None = None
    output_config: OutputConfig = OutputConfig()
    cache_control: Json | None = None
    diagnostics: Diagnostics | None = None
    stream: bool = False
    speed: Literal["standard", "fast"] | None = None
    inference_geo: str | None = None
    compaction: Json | None = None


# The API takes these too. They change nothing here.
_IGNORED = {
    "billing_policy",
    "container",
    "context_management",
    "fallback_credit_token",
    "fallbacks",
    "mcp_servers",
    "metadata",
    "resumption",
    "server_timeout_minutes",
    "service_tier",
    "stop_sequences",
}
_KNOWN = {*Request.__struct_fields__, *_IGNORED}
_ONLY_FOR_GENERATING = {"max_tokens", "stream", "diagnostics", "metadata", "service_tier", "stop_sequences"}


def decode_body(raw: bytes) -> Json:
    try:
        return msgspec.json.decode(raw, type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise invalid(f"The request body is not valid JSON: {error}") from None


def read_request(body: Json, *, counting: bool) -> Request:
    for key in body:
        if key in _SAMPLING:
            raise invalid(f"{key}: sampling parameters are not supported in this API version")
        if key not in _KNOWN or (counting and key in _ONLY_FOR_GENERATING):
            raise invalid(f"{key}: Extra inputs are not permitted")
    try:
        request = msgspec.convert(body, Request)
    except msgspec.ValidationError as error:
        raise invalid(str(error)) from None
    if request.max_tokens is None and not counting:
        raise invalid("max_tokens: Field required")
    return request


def check_parameters(request: Request, facts: ModelFacts) -> None:
    if (request.max_tokens or 0) > facts.max_output_tokens:
        raise invalid(
            f"max_tokens: {request.max_tokens} > {facts.max_output_tokens}, "
            f"which is the maximum allowed number of output tokens for {request.model}"
        )
    if request.max_tokens == 0:
        _check_ping(request)
    if request.thinking:
        _check_thinking(request.thinking, request.max_tokens, facts)
    effort = request.output_config.effort
    if effort is not None and effort not in facts.effort_levels:
        levels = ", ".join(sorted(facts.effort_levels))
        raise invalid(f"This model does not support effort level '{effort}'. Supported levels: {levels}.")
    if request.tool_choice.is_forced and not facts.accepts_forced_tool_choice:
        raise invalid(f"tool_choice: type '{request.tool_choice.type}' is not supported for this model")
    _check_tools(request.tools)


def _check_ping(request: Request) -> None:
    conflicts = {
        "stream: true": request.stream,
        "thinking.type: enabled": request.thinking and request.thinking.type == "enabled",
        "output_config.format": request.output_config.format,
        "a forced tool_choice": request.tool_choice.is_forced,
        "compaction": request.compaction,
    }
    for name, present in conflicts.items():
        if present:
            raise invalid(f"max_tokens: 0 cannot be used with {name}")


def _check_thinking(thinking: Thinking, max_tokens: int | None, facts: ModelFacts) -> None:
    if thinking.type not in facts.thinking_modes:
        raise invalid(f'"thinking.type.{thinking.type}" is not supported for this model.')
    if thinking.type != "enabled":
        if thinking.budget_tokens is not None:
            raise invalid(f"thinking.{thinking.type}.budget_tokens: Extra inputs are not permitted")
    elif thinking.budget_tokens is None or thinking.budget_tokens < _MIN_THINKING_BUDGET:
        raise invalid(
            f"thinking.enabled.budget_tokens: Input should be greater than or equal to {_MIN_THINKING_BUDGET}"
        )
    elif max_tokens is not None and thinking.budget_tokens >= max_tokens:
        raise invalid("`max_tokens` must be greater than `thinking.budget_tokens`.")


def _check_tools(tools: list[Json]) -> None:
    for index, tool in enumerate(tools):
        name, schema = tool.get("name"), tool.get("input_schema")
        if not isinstance(name, str) or not _TOOL_NAME.fullmatch(name):
            raise invalid(f"tools.{index}.name: String should match pattern '^{_TOOL_NAME.pattern}$'")
        if tool.get("type") in (None, "custom"):
            if problem := _schema_problem(msgspec.json.encode(schema)):
                raise invalid(f"tools.{index}.custom.input_schema{problem}")
        elif not _VERSIONED_TYPE.fullmatch(str(tool["type"])):
            raise invalid(f"tools.{index}.type: Input does not match any of the expected tags")
        if tool.get("defer_loading") and tool.get("cache_control"):
            raise invalid(f"tools.{index}: a tool with defer_loading cannot have cache_control")
    if len({tool["name"] for tool in tools}) < len(tools):
        raise invalid("tools: Tool names must be unique.")
    if tools and all(tool.get("defer_loading") for tool in tools):
        raise invalid("tools: At least one tool must have defer_loading=false.")


@lru_cache(maxsize=4096)
def _schema_problem(encoded: bytes) -> str | None:
    """The rest of the API's message, after the path of the schema. Cached, as every request repeats them."""
    schema = msgspec.json.decode(encoded)
    if not isinstance(schema, dict):
        return ": Field required" if schema is None else ": Input should be a valid dictionary"
    if schema.get("type") != "object":
        return ".type: Input should be 'object'" if "type" in schema else ".type: Field required"
    if schema.keys() & {"allOf", "anyOf", "oneOf"}:
        return ": input_schema does not support oneOf, allOf, or anyOf at the top level"
    if not Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema):
        return ": JSON schema is invalid. It must match JSON Schema draft 2020-12"
    if not all(map(_PROPERTY_KEY.fullmatch, schema.get("properties", ()))):
        return f".properties: Property keys should match pattern '^{_PROPERTY_KEY.pattern}$'"
    return None
