"""The `diagnostics` field: where a request parts from an earlier one. It knows nothing of the cache."""

from collections import OrderedDict
from dataclasses import dataclass

from warmcron.simulator.prompt import EMPTY_PREFIX, SYSTEM_PROMPT, TOOLS, Block, Prompt
from warmcron.simulator.request import Request
from warmcron.simulator.tokens import Json

# The API's fingerprints are short-lived too. This keeps memory flat over a long benchmark.
_MAX_FINGERPRINTS = 4096


@dataclass(frozen=True, slots=True)
class _Fingerprint:
    model: tuple[str, bool]
    tools: bytes
    system: bytes
    parameters: bytes
    whole: bytes


class Fingerprints:
    def __init__(self) -> None:
        self._by_message: OrderedDict[str, _Fingerprint] = OrderedDict()

    def diagnose(self, request: Request, prompt: Prompt, message_id: str) -> Json | None:
        if request.diagnostics is None:
            return None
        tools, system = _end_of(prompt, TOOLS), _end_of(prompt, TOOLS, SYSTEM_PROMPT)
        this = self._by_message[message_id] = _Fingerprint(
            (request.model, request.speed == "fast"),
            tools.digest,
            system.digest,
            prompt.messages_scope,
            prompt.blocks[-1].digest,
        )
        if len(self._by_message) > _MAX_FINGERPRINTS:
            self._by_message.popitem(last=False)

        if request.diagnostics.previous_message_id is None:
            return None
        previous = self._by_message.get(request.diagnostics.previous_message_id)
        if previous is None:
            return _reason("previous_message_not_found")
        if this.model != previous.model:
            return _reason("model_changed", cache_missed_input_tokens=prompt.tokens)
        if this.tools != previous.tools:
            return _reason("tools_changed", cache_missed_input_tokens=prompt.tokens)
        if this.system != previous.system:
            return _reason("system_changed", cache_missed_input_tokens=prompt.tokens - tools.tokens)
        if this.parameters != previous.parameters:
            return _reason("unavailable")
        if all(block.digest != previous.whole for block in prompt.blocks):
            return _reason("messages_changed", cache_missed_input_tokens=prompt.tokens - system.tokens)
        return None


def _end_of(prompt: Prompt, *roles: str) -> Block:
    return next((block for block in reversed(prompt.blocks) if block.role in roles), EMPTY_PREFIX)


def _reason(kind: str, **details: int) -> Json:
    return {"cache_miss_reason": {"type": kind, **details}}
