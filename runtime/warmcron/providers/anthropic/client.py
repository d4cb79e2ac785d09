"""Sends prebuilt bytes through the Anthropic SDK, once."""

from dataclasses import replace
from typing import Any

import aiohttp
import anthropic
import anyio
import httpx2
import msgspec

from warmcron.budget.registry import Model
from warmcron.context.request import Request
from warmcron.providers.anthropic.failures import failure_of
from warmcron.providers.anthropic.replies import Assembler, reply_of
from warmcron.providers.anthropic.wire import encode
from warmcron.providers.provider import Failure, Fault, Progress, Reply

DEFAULT_BASE_URL = "https://api.anthropic.com"
_PATH = "/v1/messages"
_MESSAGE_EVENTS = ("content_block_delta", "content_block_start", "message_start", "message_delta")
_DRAIN_SECONDS = 1  # a stream that is read to its end leaves its connection open for the next call
_BROKEN = (anthropic.APIConnectionError, httpx2.RequestError, aiohttp.ClientError, OSError)
# The SDK calls a connection that drops after the request a ConnectError too, so only aiohttp's word counts.
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL)
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


class AnthropicProvider:
    def __init__(self, api_key: str, base_url: str | None) -> None:
        self._client = anthropic.AsyncAnthropic(
            api_key=api_key,
            base_url=base_url or DEFAULT_BASE_URL,
            max_retries=0,  # every attempt is ours to reserve and count
            open_telemetry=False,
            http_client=anthropic.DefaultAioHttpClient(),
        )
        self._diagnostics = True

    async def aclose(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._client.close()

    async def send(self, request: Request, model: Model, progress: Progress) -> Reply | Failure:
        body = encode(request, model if self._diagnostics else replace(model, diagnostics=False))
        progress.may_be_billed = True
        try:
            if request.is_ping:
                return reply_of(await self._post(body))
            return await self._stream(body, progress)
        except anthropic.APIStatusError as error:
            progress.may_be_billed = False
            failure = failure_of(error.status_code, error.body, error.response.headers)
            if error.status_code == 400 and "diagnostics" in failure.message and b'"diagnostics":' in body:
                # Only Anthropic's own platform has them, and a gateway does not say what is behind it.
                self._diagnostics = False
                return replace(failure, fault=Fault.TRANSIENT)
            return failure
        except _BROKEN as error:
            progress.may_be_billed = not _never_sent(error)
            cause = str(error) or type(error).__name__
            return Failure(Fault.TRANSIENT, f"The connection to the provider failed: {cause}")
        except _MALFORMED as error:
            return Failure(Fault.TRANSIENT, f"The provider's reply is not a message: {error!r}")

    async def _post(self, body: bytes) -> Any:
        return await self._client.post(_PATH, cast_to=object, content=body)

    async def _stream(self, body: bytes, progress: Progress) -> Reply | Failure:
        stream = await self._client.post(
            _PATH, cast_to=object, content=body, stream=True, stream_cls=anthropic.AsyncStream[object]
        )
        assembler = Assembler(progress)
        outcome: Reply | Failure | None = None
        try:
            with anyio.CancelScope() as reading:
                async for sse in anthropic.AsyncStream.raw_events(stream.response):
                    if sse.event and sse.event.startswith(_MESSAGE_EVENTS):
                        assembler.take(msgspec.json.decode(sse.data))
                    elif sse.event in ("message_stop", "error"):
                        event = msgspec.json.decode(sse.data)
                        outcome = failure_of(200, event, {}) if sse.event == "error" else assembler.reply()
                        reading.deadline = anyio.current_time() + _DRAIN_SECONDS
        except (*_BROKEN, anyio.get_cancelled_exc_class()):
            if outcome is None:  # otherwise it is complete and paid for, whatever happens next
                raise
        finally:
            with anyio.CancelScope(shield=True):
                await stream.close()
        return outcome or Failure(Fault.TRANSIENT, "The provider's stream ended before its message did.")


def _never_sent(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, _NEVER_SENT) or _never_sent(error.__cause__))
