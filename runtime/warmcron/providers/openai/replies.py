"""Parses a stream of completion chunks into a reply with its usage, in the transcript's own blocks."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from warmcron.budget.usage import Tokens, Usage, is_count
from warmcron.providers.openai.reasoning import EXTRA, Reasoning, joined, mended, without_reasoning
from warmcron.providers.provider import Failure, Fault, Json, Progress, Reply, Stop
from warmcron.providers.tool_input import tool_input

_STOPS = {
    "stop": Stop.END_TURN,
    "eos": Stop.END_TURN,
    "tool_calls": Stop.END_TURN,  # servers use this and "stop" loosely, so the calls themselves decide
    "function_call": Stop.END_TURN,
    "length": Stop.MAX_TOKENS,
    "model_length": Stop.CONTEXT_WINDOW,
    "content_filter": Stop.REFUSAL,
}
_ABORTED = ("error", "abort")  # the server's own doing, so another try may work
_NO_NAME = "unnamed"  # a call without one could not be sent back


def usage_of(usage: Json) -> Usage | None:
    """The usage, or None for counts that cannot be real, such as the zeros of a server that keeps none."""
    details = usage.get("prompt_tokens_details") or {}
    required = [usage.get("prompt_tokens"), usage.get("completion_tokens")]
    optional = [usage.get("total_tokens"), details.get("cached_tokens"), details.get("cache_write_tokens")]
    counts: list[Any] = required + [count or 0 for count in optional]
    if not all(map(is_count, counts)):
        return None
    prompt, completion, total, read, written = counts
    if not prompt or read > prompt:
        return None
    written = min(written, prompt - read)
    output = max(completion, total - prompt)  # some servers count reasoning only in the total
    return Usage((Tokens(prompt - read - written, output, cache_read=read, cache_write_5m=written),))


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extra: Json = field(default_factory=dict)


class Assembler:
    """Builds the reply from chunks, and ignores the fields that it does not know."""

    def __init__(self, progress: Progress, turn: int) -> None:
        self._progress = progress
        self._turn = turn  # keeps the ids that are made up here apart from those of other turns
        self._id: str | None = None
        self._text: list[str] = []
        self._streams: bool | None = None  # whether the text can be shown as it comes; None until it begins
        self._reasoning = Reasoning()
        self._refusal: list[str] = []
        self._calls: list[_Call] = []
        self._open_calls: dict[int | None, _Call] = {}
        self._finish_reason: str | None = None
        self._usage: Usage | None = None

    def take(self, chunk: Json) -> None:
        if chunk.get("id"):
            self._id = joined([str(chunk["id"])])
        for choice in chunk.get("choices") or ():
            self._progress.on_start()
            self._extend(choice.get("delta") or {})
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
        if self._finish_reason and chunk.get("usage"):  # an earlier count is only a running total
            self._usage = usage_of(chunk["usage"]) or self._usage

    def _extend(self, delta: Json) -> None:
        content = delta.get("content") or []
        for part in content if isinstance(content, list) else [content]:
            match part:
                case str(text) | {"type": "text" | "output_text", "text": str(text)}:
                    self._extend_text(text)
                case {"type": "refusal", "refusal": str(text)}:
                    self._refusal.append(text)
                case {"type": "thinking" | "reasoning" | "reasoning_text" | "redacted_thinking"}:
                    pass
                case _:
                    raise ValueError(f"its content has a part that is not text: {str(part)[:100]}")
        self._reasoning.take(delta)
        self._refusal.append(delta.get("refusal") or "")
        for piece in delta.get("tool_calls") or ():
            call = self._call_for(piece.get("index"), str(piece.get("id") or ""), piece.get("function") or {})
            if piece.get(EXTRA):
                call.extra = mended({EXTRA: piece[EXTRA]})

    def _extend_text(self, text: str) -> None:
        self._text.append(text)
        if self._streams is None and text.strip():
            self._streams = not text.lstrip().startswith("<")  # which may open its reasoning
        if self._streams and self._progress.on_text:
            self._progress.on_text(joined([text]))

    def _call_for(self, index: int | None, call_id: str, function: Json) -> _Call:
        """Add a piece to the tool call that it belongs to, and return that call."""
        call, name = self._open_calls.get(index), function.get("name")
        # Some servers give every call the same index, or none, and some repeat the name in every piece.
        is_another = call and name and call.name and (call_id != call.id if call_id else index is None)
        if call is None or is_another:
            call = self._open_calls[index] = _Call()
            self._calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name or ""
        if arguments := function.get("arguments"):
            is_text = isinstance(arguments, str)
            call.arguments.append(arguments if is_text else msgspec.json.encode(arguments).decode())
        return call

    def outcome(self) -> Reply | Failure | None:
        """The reply or failure, or None until the model has finished. The usage follows in its own chunk."""
        if self._finish_reason is None:
            return None
        if self._finish_reason in _ABORTED:
            return Failure(Fault.TRANSIENT, f"The provider broke off its reply: {self._finish_reason}.")
        text, refusal = without_reasoning(joined(self._text)), joined(self._refusal)
        if not self._streams and text and self._progress.on_text:
            self._streams = True
            self._progress.on_text(text)
        uses, garbled = self._tool_uses()
        stop = (
            Stop.REFUSAL if refusal else _STOPS.get(self._finish_reason, joined([str(self._finish_reason)]))
        )
        return Reply(
            id=self._id,
            content=[*self._reasoning.blocks(), *[{"type": "text", "text": text}] * bool(text), *uses],
            stop_reason=Stop.TOOL_USE if uses and stop is Stop.END_TURN else stop,
            usage=self._usage,
            first_pass=self._usage.total if self._usage else Tokens(),
            refusal=refusal or None,
            garbled=garbled,
        )

    def _tool_uses(self) -> tuple[list[Json], frozenset[str]]:
        uses: dict[str, Json] = {}
        garbled = set()
        for position, call in enumerate(self._calls):
            use_id = joined([call.id])
            if not use_id or use_id in uses:
                use_id = f"warmcron_{self._turn}_{position}"
            arguments = tool_input(joined(call.arguments).strip() or "{}")
            if arguments is None:
                garbled.add(use_id)
            name = joined([call.name]) or _NO_NAME
            uses[use_id] = {
                "type": "tool_use",
                "id": use_id,
                "name": name,
                "input": arguments or {},
            } | call.extra
        return list(uses.values()), frozenset(garbled)
