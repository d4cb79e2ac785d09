"""Reaches an MCP server at a URL, by streamable HTTP or SSE, and explains a failure."""

import json
import math
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage

from warmcron.config.settings import McpServer
from warmcron.config.variables import expand
from warmcron.errors import WarmcronError
from warmcron.providers.connections import Unsent, transport_for
from warmcron.tools.mcp.transport import MAX_MESSAGE_BYTES, Transport
from warmcron.tools.output import capped

_SHOWN_BODY_BYTES = 1000
_READ_BODY_BYTES = 100_000
# For a connection to open, and for an SSE server to name its endpoint. A call's own deadline covers the rest.
_OPENING_SECONDS = 20
# What a server answers to a transport that it does not speak.
_WRONG_TRANSPORT = frozenset({400, 404, 405, 406, 415, 501})
_ADVICE = {
    401: "Check the credentials in the server's headers. A login in a browser (OAuth) is not supported.",
    403: "Check that the credentials in the server's headers are allowed to do this.",
    404: "Check the server's url, which often ends in /mcp or /sse.",
    405: "Check the server's url, which often ends in /mcp or /sse.",
    429: "It is asked too often. Try again later.",
}
_SERVER_FAULT = "The fault is at the server. Try again later, or look at its log."


def http_transports(server: McpServer, environment: Mapping[str, str]) -> list[Transport]:
    """Make both transports, in the order in which to try them."""
    assert server.url
    url = expand(server.url, environment)
    headers = {name: expand(value, environment) for name, value in server.headers.items()}
    both: list[Transport] = [_Streamable(url, headers, environment), _Sse(url, headers, environment)]
    # Some SSE servers answer a POST with their stream too, and the newer transport would wait for ever.
    return both[::-1] if url.partition("?")[0].rstrip("/").endswith("/sse") else both


def network_problem(error: httpx2.HTTPError) -> str:
    if isinstance(error, Unsent):
        return str(error)
    if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.ProxyError):
        why = str(error) or "no answer"
        return f"It cannot be reached ({why}). Check the server's url, and that the server is running."
    # The words of other errors can quote a header or the URL.
    if isinstance(error, httpx2.LocalProtocolError | httpx2.UnsupportedProtocol):
        return "The request could not be sent. Check the server's url and headers for stray characters."
    return f"The connection was lost ({type(error).__name__}), so a call may or may not have taken effect."


class _Http(httpx2.AsyncClient, Transport):
    """Makes a transport's HTTP requests, since the package reports every status in the same words."""

    def __init__(self, url: str, headers: Mapping[str, str], environment: Mapping[str, str]) -> None:
        timeout = httpx2.Timeout(None, connect=_OPENING_SECONDS)
        super().__init__(headers=headers, timeout=timeout, transport=transport_for(url))
        self._url = url
        self._environment = environment

    async def _refusal(self, response: httpx2.Response) -> types.ErrorData:
        """The status, what to do, and the server's own words."""
        body = bytearray()
        async with aclosing(response):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _READ_BODY_BYTES:
                    break
        try:
            error = types.ErrorData.model_validate(json.loads(body)["error"])
        except ValueError, LookupError, TypeError, RecursionError:
            words = "" if _is_page(response) else body.decode(errors="replace").strip()
            error = types.ErrorData(code=types.INTERNAL_ERROR, message=words)
        status = response.status_code
        self.mismatched = status in _WRONG_TRANSPORT
        sentences = [
            f"It answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip() + ".",
            _ADVICE.get(status, _SERVER_FAULT if status >= 500 else ""),
        ]
        if error.message:
            sentences.append(
                f"It said: {capped(error.message, self._environment.values(), _SHOWN_BODY_BYTES)}"
            )
        return error.model_copy(update={"message": " ".join(filter(None, sentences))})


def _is_page(response: httpx2.Response) -> bool:
    return "html" in response.headers.get("content-type", "")


class _Streamable(_Http):
    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        transport = streamable_http_client(
            self._url,
            http_client=self,
            max_sse_event_size=MAX_MESSAGE_BYTES,
            keep_open_on_network_error=True,
        )
        async with self, transport as streams:
            yield streams

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        if request.method != "POST":
            return response
        if response.status_code == 200 and _is_page(response):
            await response.aclose()
            self.mismatched, status = True, 400
            words = f"It answered HTTP 200 with a web page. {_ADVICE[404]}"
            error = types.ErrorData(code=types.INTERNAL_ERROR, message=words)
        elif response.is_error:
            error, status = await self._refusal(response), response.status_code
        else:
            self.mismatched = False
            return response
        # Servers that follow the TypeScript SDK's example answer 400 to a session that they have forgotten.
        if status == 400 and "mcp-session-id" in request.headers and "session" in error.message.lower():
            status = 404
        reply = {"jsonrpc": "2.0", "id": None, "error": error.model_dump(exclude_none=True)}
        return httpx2.Response(status, json=reply, request=request)


class _Sse(_Http):
    """The transport of before 2025: replies come on one long GET."""

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        self.mismatched = True  # until it has named its endpoint
        self._inbox, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)
        transport = sse_client(
            self._url, httpx_client_factory=lambda *_, **__: self, max_sse_event_size=MAX_MESSAGE_BYTES
        )
        with self._inbox, incoming, anyio.fail_after(_OPENING_SECONDS) as opening:
            async with transport as (events, outgoing), anyio.create_task_group() as pumps:
                opening.deadline, self.mismatched = math.inf, False
                pumps.start_soon(self._relay, events)
                yield incoming, outgoing
                pumps.cancel_scope.cancel()

    async def _relay(self, events: Any) -> None:
        with self._inbox, suppress(anyio.BrokenResourceError):
            async for event in events:
                await self._inbox.send(event)
        self.ended = True

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            response = await super().send(request, **options)
            if not response.is_error:
                return response
            error = await self._refusal(response)
        except httpx2.HTTPError as failure:
            self.mismatched = False
            error = types.ErrorData(code=types.INTERNAL_ERROR, message=network_problem(failure))
        if request.method != "POST":
            raise WarmcronError(error.message)
        # The package would stop sending, and leave the caller waiting for a reply that cannot come.
        sent = json.loads(request.content)
        if "id" in sent and "method" in sent:
            reply = types.JSONRPCError(jsonrpc="2.0", id=sent["id"], error=error)
            await self._inbox.send(SessionMessage(reply))
        return httpx2.Response(202, request=request)
