"""Encodes a request for the Chat Completions API.

Each stored message is converted by itself, so that a request extends the one before it.
"""

from collections.abc import Iterator

import msgspec

from warmcron.context.request import Request
from warmcron.context.transcript import Message
from warmcron.providers.provider import Json

# Some servers ignore the newer name, and then no cap holds. One that wants it says so, at no charge.
LIMIT_KEY = "max_tokens"
NEWER_LIMIT_KEY = "max_completion_tokens"


def encode(request: Request, limit_key: str = LIMIT_KEY) -> bytes:
    plan = request.plan
    body: Json = {"model": plan.model}
    if effort := plan.settings.get("output_config", {}).get("effort"):
        body["reasoning_effort"] = effort
    body["tools"] = [_function(tool) for tool in plan.tools if "input_schema" in tool]
    # Many chat templates take only one system message, and only a string as its content.
    system = [{"role": "system", "content": "\n\n".join(plan.system)}] if plan.system else []
    body["messages"] = system + [each for message in request.messages for each in _converted(message)]
    body |= {limit_key: request.max_tokens, "stream": True, "stream_options": {"include_usage": True}}
    return msgspec.json.encode(body)


def _function(tool: Json) -> Json:
    function = {"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}
    return {"type": "function", "function": function}


def _converted(message: Message) -> Iterator[Json]:
    blocks = message.parsed()
    yield from (_result(block) for block in blocks if block["type"] == "tool_result")
    text = "\n\n".join(block["text"] for block in blocks if block["type"] == "text")
    if calls := [_call(block) for block in blocks if block["type"] == "tool_use"]:
        yield {"role": message.role, "content": text or None, "tool_calls": calls}
    elif text:
        yield {"role": message.role, "content": text}


def _call(block: Json) -> Json:
    function = {"name": block["name"], "arguments": msgspec.json.encode(block["input"]).decode()}
    return {"id": block["id"], "type": "function", "function": function}


def _result(block: Json) -> Json:
    flag = "Error: " if block.get("is_error") else ""  # the API has no field for it
    return {"role": "tool", "tool_call_id": block["tool_use_id"], "content": flag + block["content"]}
