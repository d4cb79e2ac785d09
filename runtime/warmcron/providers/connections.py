"""The HTTP transport to one server: its pool's size, its proxy and TCP keep-alive."""

import socket
import sys
from typing import Any

import httpx2

from warmcron import proxies

# runtime.max_concurrent_runs bounds the requests, so the pool must not. Idle connections expire early,
# since a request on a connection that the server is just closing must be charged as an estimate.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=5)
# A router drops a connection that stays quiet, and its reply is billed anyway. OpenAI's SDK sends no probes.
_KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
if sys.platform == "linux":
    _KEEP_ALIVE.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60))


class Unsent(httpx2.UnsupportedProtocol):
    """A request was held back, so its attempt is free. The message says why, and has no secret."""


def transport_for(base_url: str) -> httpx2.AsyncBaseTransport:
    try:
        url = httpx2.URL(base_url)
        # The SDKs would set up every proxy, and fail on an unused SOCKS one.
        proxy = proxies.proxy_for(url.scheme, url.netloc.decode(), proxies.configured())
        return _OneHost(url.host, limits=_LIMITS, socket_options=_KEEP_ALIVE, proxy=proxy)
    except httpx2.InvalidURL, ValueError, ImportError:  # the last is for a SOCKS proxy
        return _UnusableProxy()


class _OneHost(httpx2.AsyncHTTPTransport):
    """Refuses a redirect to another host, which would get the prompt and every header but Authorization."""

    def __init__(self, host: str, **options: Any) -> None:
        super().__init__(**options)
        self._host = host

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.url.host != self._host:
            raise Unsent(f"{self._host} redirects to {request.url.host}. Give the final address instead.")
        return await super().handle_async_request(request)


class _UnusableProxy(httpx2.AsyncBaseTransport):
    """Fails each request as unsent, so that the proxy is never bypassed."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        raise Unsent(proxies.unusable(request.url.scheme))
