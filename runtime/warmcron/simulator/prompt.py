"""A request laid out as the cache sees it: tools, system text and messages, one block after another."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise

import msgspec

from warmcron.simulator.media import Refused, check_media, is_media
from warmcron.simulator.rejection import invalid
from warmcron.simulator.request import Request, Thinking
from warmcron.simulator.rules import ModelFacts, Rules
from warmcron.simulator.tokens import FRAMING_TOKENS, TOOL_PREAMBLE_TOKENS, Json, blocks_of, count_block

FIVE_MINUTES = timedelta(minutes=5)
ONE_HOUR = timedelta(hours=1)
THINKING_TYPES = ("thinking", "redacted_thinking")

# Where a block is not part of a message, these stand in for its role.
TOOLS = "tools"
SYSTEM_PROMPT = "system prompt"

_MAX_MARKERS = 4
_MERGED_IN_LOOKBACK = ("tool_use", "tool_result")


@dataclass(slots=True)
class Block:
    place: str
    role: str
    content: Json
    # These three describe the whole prefix that ends with this block.
    digest: bytes
    tokens: int
    position: int
    ttl: timedelta | None


EMPTY_PREFIX = Block("", "", {}, b"", 0, 0, None)


@dataclass(frozen=True)
class Prompt:
    blocks: list[Block]
    # The parameters that an entry is tied to, by the part of the prompt in which it ends.
    tools_scope: bytes
    system_scope: bytes
    messages_scope: bytes

    @property
    def tokens(self) -> int:
        return self.blocks[-1].tokens + FRAMING_TOKENS

    def key(self, block: Block) -> bytes:
        if block.role == TOOLS:
            return self.tools_scope + block.digest
        return (self.system_scope if block.role == SYSTEM_PROMPT else self.messages_scope) + block.digest


def lay_out(request: Request, facts: ModelFacts, rules: Rules) -> Prompt:
    try:
        check_media(_media_in(request), facts)
    except Refused as error:
        raise invalid(str(error)) from None
    blocks = list(_measure(request, facts))
    if request.cache_control is not None:
        _mark_last(blocks, _read_ttl(request.cache_control, "cache_control"))
    _check_markers([block for block in blocks if block.ttl])

    config = request.output_config
    thinking = request.thinking or Thinking(facts.thinking_when_omitted)
    reasoning = (thinking.type, thinking.budget_tokens, config.effort or facts.default_effort)
    tools = _hash(request.model, request.inference_geo, rules.thinking_change_keeps_prefix or reasoning)
    system = _hash(tools, request.speed == "fast")
    has_images = any(block["type"] == "image" for _, block in _media_in(request))
    messages = _hash(system, reasoning, request.tool_choice, config.format, config.task_budget, has_images)
    return Prompt(blocks, tools, system, messages)


def bare(block: Json) -> Json:
    """The block without its marker. Key order counts inside its values, but not in the block itself."""
    return {key: block[key] for key in sorted(block) if key != "cache_control" and block[key] is not None}


def _in_order(request: Request) -> Iterator[tuple[str, str, Json]]:
    for index, tool in enumerate(request.tools):
        if not tool.get("defer_loading"):
            yield f"tools.{index}", TOOLS, tool
    for index, block in enumerate(blocks_of(request.system)):
        yield f"system.{index}", SYSTEM_PROMPT, block
    for number, message in enumerate(request.messages):
        for index, block in enumerate(blocks_of(message.content)):
            yield f"messages.{number}.content.{index}", message.role, block


def _media_in(request: Request) -> Iterator[tuple[str, Json]]:
    for place, _, block in _in_order(request):
        if is_media(block):
            yield place, block
        elif block.get("type") == "tool_result":
            parts = enumerate(blocks_of(block.get("content")))
            yield from ((f"{place}.content.{index}", part) for index, part in parts if is_media(part))


def _measure(request: Request, facts: ModelFacts) -> Iterator[Block]:
    last = EMPTY_PREFIX
    preamble = TOOL_PREAMBLE_TOKENS if request.tools else 0
    deferred = {tool["name"]: tool for tool in request.tools if tool.get("defer_loading")}
    for place, role, given in _in_order(request):
        content = bare(given)
        kind = content.get("type")
        # A deferred tool enters the prompt where something refers to it.
        loaded = [deferred[name] for name in _references(content) if name in deferred] if deferred else []
        tokens = sum(count_block(each, facts) for each in (content, *loaded))
        if role != last.role and role not in (TOOLS, SYSTEM_PROMPT):
            tokens += FRAMING_TOKENS + preamble
            preamble = 0
        merged = kind in _MERGED_IN_LOOKBACK and kind == last.content.get("type")
        marker = given.get("cache_control")
        if marker is not None and kind in THINKING_TYPES:
            raise invalid(f"{place}.{kind}.cache_control: Extra inputs are not permitted")
        last = Block(
            place,
            role,
            content,
            digest=_hash(last.digest, role, content, loaded),
            tokens=last.tokens + tokens,
            position=last.position + (not merged),
            ttl=None if marker is None else _read_ttl(marker, f"{place}.cache_control"),
        )
        yield last


def _references(value: object) -> Iterator[str]:
    if isinstance(value, dict) and value.get("type") == "tool_reference":
        yield str(value.get("tool_name") or value.get("name"))
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _references(part)


def _read_ttl(marker: object, place: str) -> timedelta:
    if marker in ({"type": "ephemeral"}, {"type": "ephemeral", "ttl": "5m"}):
        return FIVE_MINUTES
    if marker == {"type": "ephemeral", "ttl": "1h"}:
        return ONE_HOUR
    raise invalid(f"{place}: Input should have type 'ephemeral' and a ttl of '5m' or '1h'")


def _mark_last(blocks: list[Block], ttl: timedelta) -> None:
    _check_marker_count(sum(block.ttl is not None for block in blocks) + 1)
    last = next(block for block in reversed(blocks) if block.content.get("type") not in THINKING_TYPES)
    if last.ttl not in (None, ttl):
        raise invalid(f"{last.place}.cache_control.ttl: differs from that of the top-level cache_control")
    last.ttl = ttl


def _check_marker_count(count: int) -> None:
    if count > _MAX_MARKERS:
        raise invalid(
            f"A maximum of {_MAX_MARKERS} blocks with cache_control may be provided. Found {count}."
        )


def _check_markers(marked: list[Block]) -> None:
    _check_marker_count(len(marked))
    for earlier, later in pairwise(marked):
        if (earlier.ttl, later.ttl) == (FIVE_MINUTES, ONE_HOUR):
            raise invalid(
                f"{later.place}.cache_control.ttl: a ttl='1h' cache_control block "
                "must not come after a ttl='5m' cache_control block."
            )


def _hash(*parts: object) -> bytes:
    return hashlib.sha256(msgspec.json.encode(parts)).digest()[:16]
