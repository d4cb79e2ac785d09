"""Carries the SDKs' requests over aiohttp, and reads a stream in batches.

Waking up for an event costs far more than parsing it, and a reply has hundreds. So between two reads, the
kernel is told to gather what arrives.
"""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.request import getproxies, proxy_bypass

import aiohttp
import anyio
import httpx2

_BATCH_BYTES = 32_768  # far below any socket's buffer, so that the sender is never held up
_DELAY_SHARE = 0.1  # of the time that the exchange has taken so far,
_LEAST_DELAY, _MOST_DELAY = 0.02, 0.25  # and in seconds
_PROBE_SECONDS = 60
_IDLE_SECONDS = 5  # a request on a connection that the server is just closing must be charged as unknown


@dataclass(frozen=True)
class Fleeting:
    """A request body that is made as it is sent. The SDKs would keep plain bytes until the reply ends."""

    make: Callable[[], bytes]

    async def __aiter__(self) -> AsyncIterator[bytes]:
        yield self.make()


class Transport(httpx2.AsyncBaseTransport):
    def __init__(self, base_url: str) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                ssl=httpx2.create_ssl_context(),
                limit=0,
                keepalive_timeout=_IDLE_SECONDS,
                socket_factory=_probed_socket,
            ),
            proxy=_proxy_for(httpx2.URL(base_url)),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
        )

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        began, patience = asyncio.get_running_loop().time(), request.extensions["timeout"]
        assert isinstance(request.stream, httpx2.AsyncByteStream)
        request.headers.pop("transfer-encoding", None)  # aiohttp states the length
        # aiohttp's own clock starts only once the body has gone out.
        with anyio.fail_after(patience["write"] + patience["read"]):
            response = await self._session.request(
                request.method,
                str(request.url),
                headers=request.headers.multi_items(),
                data=b"".join([piece async for piece in request.stream]),
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(sock_connect=patience["connect"], sock_read=patience["read"]),
            )
        return httpx2.Response(response.status, headers=response.raw_headers, stream=_Body(response, began))

    async def aclose(self) -> None:
        await self._session.close()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse, began: float) -> None:
        self._response = response
        self._began = began

    async def __aiter__(self) -> AsyncIterator[bytes]:
        batch = await self._response.content.readany()
        while batch:
            yield batch
            with self._gathering():
                batch = await self._response.content.readany()

    async def aclose(self) -> None:
        self._response.release()

    @contextmanager
    def _gathering(self) -> Iterator[None]:
        connection, loop = self._response.connection, asyncio.get_running_loop()
        if connection is None or connection.transport is None:  # all of it has arrived
            yield
            return
        sock = connection.transport.get_extra_info("socket")
        delay = min(max((loop.time() - self._began) * _DELAY_SHARE, _LEAST_DELAY), _MOST_DELAY)
        _wake_at(sock, _BATCH_BYTES)
        timer = loop.call_later(delay, _wake_at, sock, 1)
        try:
            yield
        finally:
            timer.cancel()
            _wake_at(sock, 1)


def _wake_at(sock: socket.socket | None, unread_bytes: int) -> None:
    """Unlike pausing the reader, this also holds under TLS, and a connection that ends is seen at once."""
    if sock:
        with suppress(OSError):  # it has closed meanwhile
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, unread_bytes)


def _probed_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A router drops a connection that stays quiet, and the reply on it is paid for all the same."""
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    if sys.platform == "linux":
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _PROBE_SECONDS)
    return sock


def _proxy_for(url: httpx2.URL) -> str | None:
    """aiohttp's `trust_env` would take a thread for each request, and add a login from ~/.netrc."""
    proxies = {} if proxy_bypass(url.netloc.decode()) else getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")
