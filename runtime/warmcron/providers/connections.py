"""Options for the SDKs' default HTTP transport: the pool's size, the proxy and TCP keep-alive."""

import socket
import sys
from urllib.request import getproxies, proxy_bypass

import httpx2

# runtime.max_concurrent_runs bounds the requests, so the pool must not. Idle connections expire early,
# since a request on a connection that the server is just closing must be charged as an estimate.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=5)
# A router drops a connection that stays quiet, and its reply is billed anyway. OpenAI's SDK sends no probes.
_KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
if sys.platform == "linux":
    _KEEP_ALIVE.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60))


def transport_for(base_url: str) -> httpx2.AsyncBaseTransport:
    try:
        proxy = _proxy_for(httpx2.URL(base_url))
        return httpx2.AsyncHTTPTransport(limits=_LIMITS, socket_options=_KEEP_ALIVE, proxy=proxy)
    except httpx2.InvalidURL, ValueError, ImportError:  # the last is for a SOCKS proxy
        return _UnusableProxy()


def _proxy_for(url: httpx2.URL) -> str | None:
    """The environment's proxy for this URL. The SDKs set up every proxy, and fail on an unused SOCKS one."""
    proxies = {} if proxy_bypass(url.netloc.decode()) else getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


class _UnusableProxy(httpx2.AsyncBaseTransport):
    """Fails each request as unsent, so that the attempt is free and the proxy is never bypassed."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        variables = f"{request.url.scheme.upper()}_PROXY or ALL_PROXY"
        raise httpx2.UnsupportedProtocol(f"{variables} must name an HTTP proxy, as in http://host:3128.")
