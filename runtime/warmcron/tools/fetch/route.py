"""How `fetch` reaches a host, directly or through the operator's proxy, and never at a private address."""

import errno
import socket
from contextlib import suppress
from ipaddress import ip_address

import aiohttp
import anyio
from yarl import URL

from warmcron import proxies
from warmcron.errors import WarmcronError
from warmcron.tools.hosts import FetchPolicy, Reach, is_public

_PRIVATE = "it is a private address, and the host is not listed in fetch_hosts"
# Where only the proxy can reach the internet, a lookup of a public name can go unanswered.
_LOOKUP_SECONDS = 2


async def route_to(url: URL, policy: FetchPolicy) -> tuple[aiohttp.TCPConnector, str | None]:
    """The connector and the proxy for one request. Raises WarmcronError if the policy forbids it."""
    if url.scheme not in ("http", "https") or not url.raw_host or not url.host:
        raise WarmcronError(f"{url} is not an http or https URL.")
    only_public = policy.reach(url.host, url.port) is not Reach.ANY
    proxy = proxies.proxy_for(url.scheme, f"{url.raw_host}:{url.port}", proxies.configured())
    if proxy is None:
        return aiohttp.TCPConnector(socket_factory=_public_socket if only_public else None), None
    if not proxies.speaks_http(proxy):
        raise WarmcronError(f"Cannot fetch {url}: {proxies.unusable(url.scheme)}")
    if only_public and (objection := await _objection_to_proxy(url.scheme, url.raw_host)):
        raise WarmcronError(f"Cannot fetch {url}: {objection}.")
    return aiohttp.TCPConnector(), proxy


def _public_socket(info: aiohttp.AddrInfoType) -> socket.socket:
    """Check the very address that is about to be dialled, so that a second DNS answer changes nothing."""
    family, kind, protocol, _, address = info
    if not is_public(address[0]):
        raise OSError(errno.EACCES, _PRIVATE)
    return socket.socket(family, kind, protocol)


async def _objection_to_proxy(scheme: str, host: str) -> str | None:
    """Why a proxy might reach this host at a private address, or None.

    The proxy looks the name up again, and can get another answer. Over TLS that leads nowhere, since a
    private server has no certificate for a stranger's name. Over plain HTTP nothing would notice.
    """
    with suppress(ValueError):
        return None if is_public(str(ip_address(host))) else _PRIVATE
    if "." not in host.rstrip(".") or not all(map(is_public, await _addresses_of(host))):
        return _PRIVATE
    if scheme == "http":
        return (
            "a proxy is in use, and over plain HTTP nothing shows that the address is public. "
            "Try https://, or have the host listed in fetch_hosts"
        )
    return None


async def _addresses_of(host: str) -> list[str]:
    with anyio.move_on_after(_LOOKUP_SECONDS), suppress(socket.gaierror):
        return [info[4][0] for info in await anyio.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    return []
