"""A scripted reply becomes the message that the API would return."""

from dataclasses import dataclass, replace

from warmcron.simulator.billing import Billed
from warmcron.simulator.prompt import Prompt
from warmcron.simulator.request import Request
from warmcron.simulator.rules import ModelFacts
from warmcron.simulator.script import Say
from warmcron.simulator.signatures import sign
from warmcron.simulator.tokens import BYTES_PER_TOKEN, Json, count_block

_REFUSALS_BILLED_WITHOUT_OUTPUT = ("bio", "frontier_llm", "reasoning_extraction")


@dataclass(frozen=True)
class Accepted:
    """A request that has passed every check."""

    request: Request
    facts: ModelFacts
    prompt: Prompt


@dataclass(frozen=True)
class Answer:
    message: Json
    # Whether the output ran out in the middle of the last block.
    is_cut: bool

    @property
    def is_free(self) -> bool:
        category = (self.message["stop_details"] or {}).get("category")
        refused_at_once = self.message["stop_reason"] == "refusal" and not self.message["content"]
        return refused_at_once and category not in _REFUSALS_BILLED_WITHOUT_OUTPUT


def compose(say: Say, accepted: Accepted, billed: Billed, serial: str) -> Answer:
    request = accepted.request
    content = [dict(block) for block in say.blocks]
    size = sum(map(count_block, content))
    output = size if say.output_tokens is None else say.output_tokens
    stop_reason = say.stop_reason

    room = accepted.facts.context_window - accepted.prompt.tokens
    limit = min(request.max_tokens or 0, room)
    is_cut = output > limit
    if is_cut:
        content = _cut(content, size * limit // output)
        output = limit
        stop_reason = "max_tokens" if limit == request.max_tokens else "model_context_window_exceeded"

    for index, block in enumerate(content):
        if block["type"] == "tool_use":
            block.setdefault("id", f"toolu_{serial}_{index}")
    sign(accepted.prompt.blocks, content)

    usage = replace(billed, output=output).as_usage() | {
        "service_tier": "standard",
        "inference_geo": request.inference_geo or "global",
        "speed": request.speed or "standard",
    }
    message = {
        "id": f"msg_{serial}",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "stop_details": say.stop_details,
        "usage": usage | say.usage,
    }
    return Answer(message, is_cut)


def _cut(content: list[Json], tokens: int) -> list[Json]:
    kept: list[Json] = []
    for block in content:
        size = count_block(block)
        if size >= tokens:
            return [*kept, _shorten(block, max(tokens, 1))]
        kept.append(block)
        tokens -= size
    return kept


def _shorten(block: Json, tokens: int) -> Json:
    kind = block["type"]
    if kind in ("text", "thinking"):
        return block | {kind: block[kind].encode()[: tokens * BYTES_PER_TOKEN].decode(errors="ignore")}
    return block | {"input": {}} if kind == "tool_use" else block
