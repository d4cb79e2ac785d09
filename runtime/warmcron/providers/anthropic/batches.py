"""Message Batches of one request each, since a batch's slowest request holds up the rest."""

from dataclasses import replace
from datetime import datetime
from urllib.parse import quote

import httpx2
import msgspec
lazy from anthropic import RequestOptions

from warmcron.budget.registry import Model
from warmcron.context.numbers import decode_exactly
from warmcron.providers.anthropic.replies import reply_of
from warmcron.providers.failures import failure_of
from warmcron.providers.platforms.sdk import Client
from warmcron.providers.provider import BatchResult, Json, Submitted

_PATH = "/v1/messages/batches"


class _Batch(msgspec.Struct):
    id: str
    processing_status: str
    created_at: datetime
    ended_at: datetime | None = None


class _Line(msgspec.Struct):
    result: Json


async def create(client: Client, options: RequestOptions, params: bytes) -> Submitted:
    body = b'{"requests":[{"custom_id":"call","params":%b}]}' % params
    response = await client.post(_PATH, cast_to=httpx2.Response, content=body, options=options)
    return Submitted(msgspec.json.decode(response.content, type=_Batch).id)


async def result(client: Client, options: RequestOptions, batch_id: str, model: Model) -> BatchResult | None:
    response = await client.get(_path(batch_id), cast_to=httpx2.Response, options=options)
    batch = msgspec.json.decode(response.content, type=_Batch)
    if batch.processing_status != "ended":
        return None
    seconds = max(((batch.ended_at or batch.created_at) - batch.created_at).total_seconds(), 0)
    # The SDK's own method sends the key to `results_url`, which behind a gateway can be another host.
    response = await client.get(f"{_path(batch_id)}/results", cast_to=httpx2.Response, options=options)
    match decode_exactly(response.content, _Line).result:
        case {"type": "succeeded", "message": message}:
            reply = reply_of(message)
            usage = reply.usage and replace(reply.usage, batched=True)
            return BatchResult(seconds, reply=replace(reply, usage=usage))
        case {"type": "errored", "error": error}:
            return BatchResult(seconds, failure=failure_of(200, error, {}, model, inside="in a batch"))
        case {"type": "canceled" | "expired"}:
            return BatchResult(seconds)
        case other:  # it may have been billed, so it must not pass for one that is free
            raise ValueError(f"a batch's result of the type {other.get('type')}")


async def cancel(client: Client, options: RequestOptions, batch_id: str) -> None:
    await client.post(f"{_path(batch_id)}/cancel", cast_to=httpx2.Response, options=options)


def _path(batch_id: str) -> str:
    return f"{_PATH}/{quote(batch_id, safe='')}"
