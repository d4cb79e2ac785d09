"""Short ways to build requests and send them through the real SDK."""

from contextlib import asynccontextmanager
from datetime import UTC, datetime

from anthropic import AsyncAnthropic, DefaultAioHttpClient

START = datetime(2027, 3, 1, tzinfo=UTC)
KEY = "dummy-key"


@asynccontextmanager
async def connected(sim):
    async with (
        sim.serve() as base_url,
        AsyncAnthropic(
            api_key=KEY, base_url=base_url, max_retries=0, http_client=DefaultAioHttpClient(trust_env=False)
        ) as client,
    ):
        yield client


def text(words):
    return {"type": "text", "text": words} if isinstance(words, str) else words


def marked(block, ttl="5m"):
    return text(block) | {"cache_control": {"type": "ephemeral", "ttl": ttl}}


def user(*blocks):
    return {"role": "user", "content": [text(block) for block in blocks]}


def assistant(*blocks):
    return {"role": "assistant", "content": [text(block) for block in blocks]}


def tool(name, **more):
    return {"name": name, "input_schema": {"type": "object"}, **more}


def call(call_id, **arguments):
    return {"type": "tool_use", "id": call_id, "name": "look", "input": arguments}


def result(call_id, content="done", **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


def body(*messages, **more):
    return {"model": "claude-test", "max_tokens": 4096, "messages": list(messages)} | more


async def ask(client, *messages, **more):
    """Send a request as it is given, and return the message as a dict."""
    request = body(*messages, **more)
    if not request.get("stream"):
        return await client.post("/v1/messages", cast_to=object, body=request)
    del request["stream"]
    async with client.messages.stream(**request) as stream:
        return (await stream.get_final_message()).to_dict()
