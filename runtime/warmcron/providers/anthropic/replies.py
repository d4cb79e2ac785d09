"""Parses a message, whole or as a stream of events, into a reply with its usage."""

from dataclasses import astuple

import msgspec

from warmcron.budget.usage import Tokens, Usage, is_count
from warmcron.providers.provider import Json, Progress, Reply, Stop
from warmcron.providers.tool_input import tool_input

# A refusal before any output is free in these categories. One that is not listed is charged, to be safe.
_FREE_REFUSALS = frozenset({None, "cyber", "general_harms"})
_APPENDED = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("signature", "signature"),
    "compaction_delta": ("content", "content"),
    "input_json_delta": ("partial_json", "input"),
}
# What the run reads of a block.
_REQUIRED: dict[str, dict[str, type]] = {
    "text": {"text": str},
    "tool_use": {"id": str, "name": str, "input": dict},
}


def usage_of(usage: Json | None) -> Usage | None:
    """The usage, or None if it is missing or has counts that cannot be real."""
    if not usage or usage.get("input_tokens") is None or usage.get("output_tokens") is None:
        return None
    # The top-level counts leave out compaction and advisor passes, so iterations replace them.
    passes = tuple(filter(None, map(_tokens, reported := usage.get("iterations") or [usage])))
    searches = (usage.get("server_tool_use") or {}).get("web_search_requests") or 0
    if len(passes) < len(reported) or not is_count(searches):
        return None
    return Usage(
        passes=passes,
        web_searches=searches,
        us_geo=usage.get("inference_geo") == "us",
        fast=usage.get("speed") == "fast",
    )


def _tokens(usage: Json) -> Tokens | None:
    split = usage.get("cache_creation") or {}
    one_hour = split.get("ephemeral_1h_input_tokens") or 0
    written = usage.get("cache_creation_input_tokens")
    # Only the first pass reports its TTLs. What the server writes after that lasts five minutes.
    five_minutes = split.get("ephemeral_5m_input_tokens") or 0 if written is None else written - one_hour
    tokens = Tokens(
        input=usage.get("input_tokens") or 0,
        output=usage.get("output_tokens") or 0,
        cache_read=usage.get("cache_read_input_tokens") or 0,
        cache_write_5m=max(five_minutes, 0),
        cache_write_1h=one_hour,
        model=usage.get("model"),
    )
    return tokens if all(map(is_count, astuple(tokens)[:-1])) else None


def _checked(content: list[Json]) -> list[Json]:
    """A message's blocks. Raises ValueError for one that the run could neither read nor send back."""
    for block in content:
        required = {"type": str, **_REQUIRED.get(block["type"], {})}
        if wrong := [key for key, kind in required.items() if not isinstance(block.get(key), kind)]:
            raise ValueError(f"a block of its content has no valid {wrong[0]}")
    return content


def reply_of(message: Json, first_usage: Json | None = None, garbled: frozenset[str] = frozenset()) -> Reply:
    usage = usage_of(message.get("usage"))
    details = message.get("stop_details") or {}
    refused = message["stop_reason"] == Stop.REFUSAL
    silent = not message["content"] and usage is not None and usage.total.output == 0
    return Reply(
        id=str(message["id"]) if message.get("id") else None,
        content=_checked(message["content"]),
        stop_reason=str(message["stop_reason"]),
        usage=usage,
        first_pass=_tokens(first_usage or message.get("usage") or {}) or Tokens(),
        billed=not (refused and silent and details.get("category") in _FREE_REFUSALS),
        refusal=details.get("explanation") or details.get("category"),
        miss_reason=((message.get("diagnostics") or {}).get("cache_miss_reason") or {}).get("type"),
        garbled=garbled,
    )


class Assembler:
    """Builds the message from stream events, and ignores those it does not know."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._message: Json = {}
        self._first_usage: Json = {}
        self._final_usage: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    def take(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._extend(event["index"], event["delta"])
            case "content_block_start":
                if not self._blocks:
                    self._progress.on_start()
                self._blocks[event["index"]] = event["content_block"]
            case "message_start":
                self._message = event["message"]
                self._first_usage = self._message.get("usage") or {}
                self._progress.prompt = usage_of(self._first_usage)
            case "message_delta":
                self._message |= event["delta"]
                counts = event.get("usage") or {}
                self._final_usage |= {name: count for name, count in counts.items() if count is not None}

    def _extend(self, index: int, delta: Json) -> None:
        if known := _APPENDED.get(delta["type"]):
            source, field = known
            self._pieces.setdefault((index, field), []).append(delta[source] or "")
            if field == "text" and self._progress.on_text:
                self._progress.on_text(delta[source])
        elif delta["type"] == "citations_delta":
            block = self._blocks[index]
            block["citations"] = [*(block.get("citations") or []), delta["citation"]]

    def output_at_most(self) -> int | None:
        """A bound on the output tokens so far. None after thinking or server-side work, which is hidden."""
        if any(block["type"] not in ("text", "tool_use") for block in self._blocks.values()):
            return None
        return len(msgspec.json.encode([list(self._blocks.values()), list(self._pieces.values())]))

    def reply(self) -> Reply:
        garbled = set()
        for (index, field), pieces in self._pieces.items():
            block, whole = self._blocks[index], "".join(pieces)
            if field != "input":
                block[field] = (block.get(field) or "") + whole
            elif (parsed := tool_input(whole)) is not None:
                block["input"] = parsed
            elif whole:
                garbled.add(block["id"])
        # The opening event's output count is a placeholder, so without a closing one the usage is unknown.
        usage = self._first_usage | self._final_usage if "output_tokens" in self._final_usage else None
        message = self._message | {"content": list(self._blocks.values()), "usage": usage}
        return reply_of(message, self._first_usage, frozenset(garbled))
