"""Sends prebuilt bytes to the Messages API through the Anthropic SDK, once."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import httpx2
import msgspec

from warmcron.budget.registry import Model
from warmcron.config.masking import Masker
from warmcron.context.request import Request
from warmcron.providers.anthropic import batches
from warmcron.providers.anthropic.replies import Assembler, reply_of
from warmcron.providers.anthropic.wire import encode
from warmcron.providers.failures import failure_of
from warmcron.providers.platforms.host import Call, Host
from warmcron.providers.platforms.sdk import anthropic
from warmcron.providers.platforms.sign_in import SignIn
from warmcron.providers.provider import BatchResult, Failure, Fault, Progress, Reply, Submitted
from warmcron.providers.sending import attempt, open_stream, shielded

_COUNTED = ("model", "thinking", "tools", "system", "messages")
_MESSAGE_EVENTS = ("content_block_delta", "content_block_start", "message_start", "message_delta")


class AnthropicProvider:
    def __init__(self, host: Host) -> None:
        self._host, self._client, self._options = host, host.open(), host.options
        self._sign_in = None
        if host.how_to_sign_in and not host.endpoint.key:
            find = partial(host.find_credentials, self._client)
            self._sign_in = SignIn(find, host.endpoint.platform.title(), host.how_to_sign_in)
        self._diagnostics = True

    async def aclose(self) -> None:
        await shielded(self._client.close)

    async def send(self, request: Request, model: Model, progress: Progress) -> Reply | Failure:
        body = encode(request, model if self._diagnostics else replace(model, diagnostics=False))

        async def exchange() -> Reply | Failure:
            if request.is_ping:
                return reply_of(await self._post(Call.WHOLE, body, request, model))
            return await self._stream(body, request, model, progress)

        outcome = await self._attempt(exchange, model, progress)
        if isinstance(outcome, Failure) and _refuses_diagnostics(outcome, body):
            # Only Anthropic's own platform has them, and a gateway does not say what is behind it.
            self._diagnostics = False
            return replace(outcome, fault=Fault.TRANSIENT)
        return outcome

    async def submit(self, request: Request, model: Model, progress: Progress) -> Submitted | Failure:
        exchange = partial(batches.create, self._client, self._options, encode(request, model))
        return await self._attempt(exchange, model, progress)

    async def poll(self, batch_id: str, name: str, model: Model) -> BatchResult | Failure | None:
        exchange = partial(batches.result, self._client, self._options, batch_id, model)
        return await self._attempt(exchange, model, Progress())

    async def cancel(self, batch_id: str, name: str, model: Model) -> Failure | None:
        exchange = partial(batches.cancel, self._client, self._options, batch_id)
        return await self._attempt(exchange, model, Progress())

    async def count(self, request: Request, model: Model) -> int | Failure:
        body = msgspec.json.decode(encode(request, model))
        # The endpoint refuses server-side and deferred tools. The caller adds a bound for them.
        if tools := [
            each for each in body.pop("tools") if "type" not in each and "defer_loading" not in each
        ]:
            body["tools"] = tools
        prompt = msgspec.json.encode({key: body[key] for key in _COUNTED if key in body})

        async def exchange() -> int:
            return int((await self._post(Call.COUNT, prompt, request, model))[self._host.count_key])

        return await self._attempt(exchange, model, Progress())

    async def _attempt[T](
        self, exchange: Callable[[], Awaitable[T]], model: Model, progress: Progress
    ) -> T | Failure:
        """Make one exchange. Nothing can be billed until its credentials are at hand."""
        credentials = await self._sign_in.fresh() if self._sign_in else None
        if isinstance(credentials, Failure):
            return credentials
        try:
            outcome = await attempt(exchange(), progress, anthropic.APIConnectionError)
        except anthropic.APIStatusError as error:
            progress.may_be_billed = False
            failure = failure_of(error.status_code, error.body, error.response.headers, model)
            failure = replace(failure, message=_masked(failure, error.request), status=error.status_code)
            return self._sign_in.refused(credentials, failure) if self._sign_in and credentials else failure
        if credentials and not isinstance(outcome, Failure):
            credentials.have_worked = True
        return outcome

    async def _post(self, call: Call, body: bytes, request: Request, model: Model) -> Any:
        path, content = self._host.route(call, body, request.plan.model, model)
        return await self._client.post(path, cast_to=object, content=content, options=self._options)

    async def _stream(
        self, body: bytes, request: Request, model: Model, progress: Progress
    ) -> Reply | Failure:
        path, content = self._host.route(Call.STREAM, body, request.plan.model, model)
        stream = await self._client.post(
            path,
            cast_to=object,
            content=content,
            options=self._options,
            stream=True,
            stream_cls=anthropic.AsyncStream[object],
        )
        assembler = Assembler(progress)
        async with open_stream(stream.close, anthropic.APIConnectionError) as state:
            async for sse in self._host.events(stream):
                if sse.event and sse.event.startswith(_MESSAGE_EVENTS):
                    assembler.take(msgspec.json.decode(sse.data))
                elif sse.event == "message_stop":
                    state.outcome = assembler.reply()
                    state.expect_no_more()
                elif sse.event == "error":
                    progress.output_at_most = assembler.output_at_most()
                    state.outcome = failure_of(
                        200, msgspec.json.decode(sse.data), stream.response.headers, model
                    )
                    state.expect_no_more()
        return state.result()


def _masked(failure: Failure, sent: httpx2.Request) -> str:
    """A failure's message without the request's tokens. A cloud issues them, so the config knows none."""
    return Masker(sent.headers.get(name, "") for name in ("authorization", "x-amz-security-token"))(
        failure.message
    )


def _refuses_diagnostics(failure: Failure, body: bytes) -> bool:
    return failure.status == 400 and "diagnostics" in failure.message and b'"diagnostics":' in body
