"""Sends prebuilt bytes through the OpenAI SDK, once."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from warmcron import heap
from warmcron.budget.registry import Model
from warmcron.context.request import Request
from warmcron.providers.connections import transport_for
from warmcron.providers.failures import failure_of
from warmcron.providers.openai.replies import Assembler
from warmcron.providers.openai.wire import Dialect, encode
from warmcron.providers.provider import Failure, Fault, Progress, Reply
from warmcron.providers.sending import attempt, open_stream, shielded

with heap.permanent(), heap.lazily("openai"):
    import openai

_PATH = "/chat/completions"

logging.getLogger("openai").setLevel(logging.NOTSET)  # undoes OPENAI_LOG, whose lines nothing would mask


class _Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """The headers, without those from OPENAI_ORG_ID, OPENAI_PROJECT_ID and OPENAI_CUSTOM_HEADERS."""
        return {"Content-Type": "application/json", "User-Agent": self.user_agent}


class OpenAIProvider:
    def __init__(self, api_key: str, base_url: str, headers: Mapping[str, str]) -> None:
        """An empty key is for a server that wants none."""
        self._client = _Client(
            api_key=api_key,
            admin_api_key="",  # None would have the SDK look in the environment
            base_url=base_url,
            max_retries=0,  # every attempt is ours to reserve and count
            http_client=openai.DefaultAsyncHttpxClient(transport=transport_for(base_url)),
        )
        self._options: openai.RequestOptions = {
            "headers": {"Authorization": f"Bearer {api_key}" if api_key else openai.omit, **headers}
        }
        self._dialects: dict[str, Dialect] = {}

    async def aclose(self) -> None:
        await shielded(self._client.close)

    async def count(self, request: Request, model: Model) -> int | None:
        return None

    async def send(self, request: Request, model: Model, progress: Progress) -> Reply | Failure:
        dialect = self._dialects.get(request.plan.model, Dialect())
        body = encode(request, dialect)
        exchange = self._stream(body, Assembler(progress, len(request.messages)))
        try:
            return await attempt(exchange, progress, openai.APIConnectionError)
        except openai.APIStatusError as error:
            progress.may_be_billed = False
            failure = failure_of(error.status_code, error.body, error.response.headers, model)
        except openai.APIError as error:
            return failure_of(_status_in(error.body), error.body, {}, model)
        if (
            failure.fault is Fault.PERMANENT
            and encode(request, asked := dialect.after(failure.message)) != body
        ):
            self._dialects[request.plan.model] = asked
            return replace(failure, fault=Fault.TRANSIENT)
        return failure

    async def _stream(self, body: bytes, assembler: Assembler) -> Reply | Failure:
        stream: openai.AsyncStream[Any] = await self._client.post(
            _PATH,
            cast_to=object,
            content=body,
            options=self._options,
            stream=True,
            stream_cls=openai.AsyncStream[object],
        )
        async with open_stream(stream.close, openai.APIError) as state:
            async for chunk in stream:
                assembler.take(chunk)
                state.outcome = outcome = assembler.outcome()
                if isinstance(outcome, Reply) and outcome.usage:
                    state.expect_no_more()
        return state.result()


def _status_in(error: object) -> int:
    """The HTTP status in an error's code, the only place for it once a stream has begun."""
    code = error.get("code") if isinstance(error, dict) else None
    return code if isinstance(code, int) and 400 <= code < 600 else 200
