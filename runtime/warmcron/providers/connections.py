"""Options for the SDKs' default HTTP transport: the pool's size, the proxy and TCP keep-alive."""

import socket
import sys

import httpx2

from warmcron import proxies

# runtime.max_concurrent_runs bounds the requests, so the pool must not. Idle connections expire early,
# since a request on a connection that the server is just closing must be charged as an estimate.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=5)
# A router drops a connection that stays quiet, and its reply is billed anyway. OpenAI's SDK sends no probes.
_KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
if sys.platform == "linux":
    _KEEP_ALIVE.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60))


def transport_for(base_url: str) -> httpx2.AsyncBaseTransport:
    try:
        url = httpx2.URL(base_url)
        # The SDKs would set up every proxy, and fail on an unused SOCKS one.
        proxy = proxies.proxy_for(url.scheme, url.netloc.decode(), proxies.configured())
        return httpx2.AsyncHTTPTransport(limits=_LIMITS, socket_options=_KEEP_ALIVE, proxy=proxy)
    except httpx2.InvalidURL, ValueError, ImportError:  # the last is for a SOCKS proxy
        return _UnusableProxy()


class _UnusableProxy(httpx2.AsyncBaseTransport):
    """Fails each request as unsent, so that the attempt is free and the proxy is never bypassed."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        raise httpx2.UnsupportedProtocol(proxies.unusable(request.url.scheme))
