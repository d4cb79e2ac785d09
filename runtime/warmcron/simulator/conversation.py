"""The checks on the system text and the messages."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby, pairwise

from warmcron.simulator.rejection import invalid
from warmcron.simulator.request import Request
from warmcron.simulator.tokens import Json, blocks_of

_REQUIRED: dict[str, dict[str, type]] = {
    "text": {"text": str},
    "thinking": {"thinking": str, "signature": str},
    "redacted_thinking": {"data": str},
    "tool_use": {"id": str, "name": str, "input": dict},
    "tool_result": {"tool_use_id": str},
}
_ONLY_FROM = {
    "thinking": "assistant",
    "redacted_thinking": "assistant",
    "tool_use": "assistant",
    "tool_result": "user",
}


@dataclass(frozen=True)
class _Turn:
    """Adjacent messages of one role, which the API reads as one."""

    place: str
    role: str
    blocks: list[Json]

    def ids(self, kind: str, key: str) -> list[str]:
        return [block[key] for block in self.blocks if block["type"] == kind]

    @property
    def is_paused(self) -> bool:
        last = self.blocks[-1]["type"] if self.role == "assistant" else ""
        return last == "server_tool_use" or last.endswith("_tool_result")


_EDGE = _Turn("messages", "", [])


def check_conversation(request: Request) -> None:
    for index, block in enumerate(blocks_of(request.system)):
        _check_block(block, f"system.{index}", "system")
        if block["type"] != "text":
            raise invalid(f"system.{index}.type: Input should be 'text'")
    turns = _read_turns(request)
    for before, turn in pairwise([_EDGE, *turns, _EDGE]):
        _check_order(before, turn)
        _check_results(before, turn)
    calls = Counter(call for turn in turns for call in turn.ids("tool_use", "id"))
    if repeated := [call for call, count in calls.items() if count > 1]:
        raise invalid(f"messages: `tool_use` ids must be unique: {', '.join(repeated)}")
    if turns[-1].role == "assistant" and not turns[-1].is_paused:
        raise invalid(
            "This model does not support assistant message prefill. "
            "The conversation must end with a user message."
        )


def _read_turns(request: Request) -> list[_Turn]:
    turns = []
    for role, group in groupby(enumerate(request.messages), key=lambda pair: pair[1].role):
        messages = list(group)
        turn = _Turn(f"messages.{messages[0][0]}", role, [])
        for number, message in messages:
            if not message.content and not (role == "system" and message.output_config):
                raise invalid(f"messages.{number}: all messages must have non-empty content")
            blocks = blocks_of(message.content)
            bound = max((at for at, each in enumerate(blocks) if each.get("type") == "thinking"), default=0)
            for index, block in enumerate(blocks):
                place = f"messages.{number}.content.{index}"
                _check_block(block, place, role, may_be_blank=index < bound)
                if message.clear_at and block.get("cache_control"):
                    raise invalid(f"{place}: cache_control cannot be set in a message with clear_at")
                turn.blocks.append(block)
        turns.append(turn)
    return turns


def _check_block(block: Json, place: str, role: str, may_be_blank: bool = False) -> None:
    kind = block.get("type")
    if not isinstance(kind, str):
        raise invalid(f"{place}.type: Field required")
    for key, expected in _REQUIRED.get(kind, {}).items():
        if not isinstance(block.get(key), expected):
            raise invalid(f"{place}.{kind}.{key}: Input should be a valid {expected.__name__}")
    if _ONLY_FROM.get(kind, role) != role:
        raise invalid(f"{place}: `{kind}` blocks can only be in `{_ONLY_FROM[kind]}` messages")
    if kind == "text" and not block["text"]:
        raise invalid(f"{place}: text content blocks must be non-empty")
    if kind == "text" and block["text"].isspace() and not may_be_blank:
        raise invalid(f"{place}: text content blocks must contain non-whitespace text")
    if kind == "tool_result":
        _check_result_content(block, place)


def _check_result_content(result: Json, place: str) -> None:
    content = result.get("content")
    if result.get("is_error") and not content:
        raise invalid(f"{place}.tool_result: content cannot be empty if `is_error` is true")
    if content is None or isinstance(content, str):
        return
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        raise invalid(f"{place}.tool_result.content: Input should be a string or a list of blocks")
    if result.get("is_error") and any(part.get("type") != "text" for part in content):
        raise invalid(f"{place}.tool_result: all content must be type `text` if `is_error` is true")
    for index, part in enumerate(content):
        _check_block(part, f"{place}.content.{index}", "tool_result")
        if part.get("cache_control"):
            raise invalid(f"{place}.content.{index}: cache_control belongs on the `tool_result` itself")


def _check_order(before: _Turn, turn: _Turn) -> None:
    pending = set(before.ids("server_tool_use", "id")) - {block.get("tool_use_id") for block in before.blocks}
    if pending and turn.role == "user" and any(block["type"] != "tool_result" for block in turn.blocks):
        raise invalid(f"{turn.place}: only `tool_result` blocks may follow an unfinished `server_tool_use`")
    if turn.role == "system" and before.role != "user" and not before.is_paused:
        raise invalid(f"{turn.place}: a system message must follow a user turn")
    if before.role == "system" and turn.role == "user":
        raise invalid(f"{before.place}: a system message must be last or precede an assistant turn")


def _check_results(before: _Turn, turn: _Turn) -> None:
    calls, results = before.ids("tool_use", "id"), turn.ids("tool_result", "tool_use_id")
    if unexpected := sorted(set(results) - set(calls)):
        raise invalid(
            f"{turn.place}: unexpected `tool_use_id` found in `tool_result` blocks: {', '.join(unexpected)}. "
            "Each `tool_result` block must have a corresponding `tool_use` block in the previous message."
        )
    if len(set(results)) < len(results):
        raise invalid(f"{turn.place}: each `tool_use` must have a single `tool_result`")
    leading = {
        block.get("tool_use_id") for block in turn.blocks[: len(results)] if block["type"] == "tool_result"
    }
    if unanswered := [call for call in calls if call not in leading]:
        raise invalid(
            f"{before.place}: `tool_use` ids were found without `tool_result` blocks immediately after: "
            f"{', '.join(unanswered)}. Each `tool_use` block must have a corresponding `tool_result` block "
            "at the start of the next message."
        )
