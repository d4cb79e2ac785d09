"""Sends prebuilt bytes through the Anthropic SDK, once."""

from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from warmcron import heap
from warmcron.budget.registry import Model
from warmcron.context.request import Request
from warmcron.providers.addresses import DEFAULT_BASE_URL
from warmcron.providers.anthropic import batches
from warmcron.providers.anthropic.replies import Assembler, reply_of
from warmcron.providers.anthropic.wire import encode
from warmcron.providers.connections import transport_for
from warmcron.providers.failures import failure_of
from warmcron.providers.provider import BatchResult, Failure, Fault, Progress, Reply, Submitted
from warmcron.providers.sending import attempt, open_stream, shielded

with heap.permanent(), heap.lazily("anthropic"):
    import anthropic
    from anthropic import AsyncAnthropic

    with suppress(ImportError):  # the SDK loads this at its first request, and would do so eagerly
        import anthropic.lib._tracing


_PATH = "/v1/messages"
_COUNTED = ("model", "thinking", "tools", "system", "messages")
_MESSAGE_EVENTS = ("content_block_delta", "content_block_start", "message_start", "message_delta")


class AnthropicProvider:
    def __init__(self, api_key: str, base_url: str | None, *, isolated: bool = False) -> None:
        """An empty key is for a server that wants none. `isolated` is for a model's own base URL."""
        base_url = base_url or DEFAULT_BASE_URL
        self._client = AsyncAnthropic(
            api_key=api_key,
            base_url=base_url,
            max_retries=0,  # every attempt is ours to reserve and count
            open_telemetry=False,
            http_client=anthropic.DefaultAsyncHttpxClient(transport=transport_for(base_url)),
        )
        if isolated:
            # ANTHROPIC_CUSTOM_HEADERS can hold another server's credentials, and no option turns it off.
            self._client._custom_headers = {}
        self._options: anthropic.RequestOptions = (
            {} if api_key else {"headers": {"Authorization": anthropic.omit}}
        )
        self._diagnostics = True

    async def aclose(self) -> None:
        await shielded(self._client.close)

    async def send(self, request: Request, model: Model, progress: Progress) -> Reply | Failure:
        body = encode(request, model if self._diagnostics else replace(model, diagnostics=False))
        exchange = self._post(body) if request.is_ping else self._stream(body, model, progress)
        outcome = await _attempt(exchange, model, progress)
        if isinstance(outcome, Failure) and _refuses_diagnostics(outcome, body):
            # Only Anthropic's own platform has them, and a gateway does not say what is behind it.
            self._diagnostics = False
            return replace(outcome, fault=Fault.TRANSIENT)
        return outcome

    async def submit(self, request: Request, model: Model, progress: Progress) -> Submitted | Failure:
        exchange = batches.create(self._client, self._options, encode(request, model))
        return await _attempt(exchange, model, progress)

    async def poll(self, batch_id: str, name: str, model: Model) -> BatchResult | Failure | None:
        return await _attempt(batches.result(self._client, self._options, batch_id, model), model, Progress())

    async def cancel(self, batch_id: str, name: str, model: Model) -> Failure | None:
        return await _attempt(batches.cancel(self._client, self._options, batch_id), model, Progress())

    async def count(self, request: Request, model: Model) -> int | Failure:
        body = msgspec.json.decode(encode(request, model))
        # The endpoint refuses server-side and deferred tools. The caller adds a bound for them.
        if tools := [
            each for each in body.pop("tools") if "type" not in each and "defer_loading" not in each
        ]:
            body["tools"] = tools
        prompt = msgspec.json.encode({key: body[key] for key in _COUNTED if key in body})
        return await _attempt(self._count(prompt), model, Progress())

    async def _count(self, prompt: bytes) -> int:
        answer: Any = await self._client.post(
            f"{_PATH}/count_tokens", cast_to=object, content=prompt, options=self._options
        )
        return int(answer["input_tokens"])

    async def _post(self, body: bytes) -> Reply:
        message: Any = await self._client.post(_PATH, cast_to=object, content=body, options=self._options)
        return reply_of(message)

    async def _stream(self, body: bytes, model: Model, progress: Progress) -> Reply | Failure:
        stream = await self._client.post(
            _PATH,
            cast_to=object,
            content=body,
            options=self._options,
            stream=True,
            stream_cls=anthropic.AsyncStream[object],
        )
        assembler = Assembler(progress)
        async with open_stream(stream.close, anthropic.APIConnectionError) as state:
            async for sse in anthropic.AsyncStream.raw_events(stream.response):
                if sse.event and sse.event.startswith(_MESSAGE_EVENTS):
                    assembler.take(msgspec.json.decode(sse.data))
                elif sse.event == "message_stop":
                    state.outcome = assembler.reply()
                    state.expect_no_more()
                elif sse.event == "error":
                    progress.output_at_most = assembler.output_at_most()
                    state.outcome = failure_of(200, msgspec.json.decode(sse.data), {}, model)
                    state.expect_no_more()
        return state.result()


async def _attempt[T](exchange: Awaitable[T], model: Model, progress: Progress) -> T | Failure:
    try:
        return await attempt(exchange, progress, anthropic.APIConnectionError)
    except anthropic.APIStatusError as error:
        progress.may_be_billed = False
        failure = failure_of(error.status_code, error.body, error.response.headers, model)
        return replace(failure, status=error.status_code)


def _refuses_diagnostics(failure: Failure, body: bytes) -> bool:
    return failure.status == 400 and "diagnostics" in failure.message and b'"diagnostics":' in body
