"""Downloading one URL, within limits and only from where the schedule allows."""

import codecs
import errno
import socket
from dataclasses import dataclass

import aiohttp
from yarl import URL

from warmcron.errors import WarmcronError
from warmcron.tools.hosts import FetchPolicy, Reach, is_public

# Protects memory. It counts bytes after decompression.
_MAX_BYTES = 10_000_000
# aiohttp's own 8 KB is less than the security policies and cookies of some large sites.
_MAX_HEADER_BYTES = 65_536
_MAX_REDIRECTS = 10
_REDIRECTS = frozenset({301, 302, 303, 307, 308})
_TEXT_TYPES = ("json", "xml", "yaml", "javascript")
_HEADERS = {"User-Agent": "warmcron"}


@dataclass(frozen=True)
class Page:
    url: str
    media_type: str
    charset: str | None
    body: bytes


async def download(address: str, policy: FetchPolicy) -> Page:
    try:
        url = URL(address.strip())
        for _ in range(_MAX_REDIRECTS + 1):
            answer = await _get(url, policy)
            if isinstance(answer, Page):
                return answer
            url = answer
    except (aiohttp.ClientError, ValueError) as error:
        raise WarmcronError(f"Cannot fetch {address}: {error}") from error
    raise WarmcronError(f"{address} redirects more than {_MAX_REDIRECTS} times.")


async def _get(url: URL, policy: FetchPolicy) -> Page | URL:
    """The page, or where it redirects to."""
    if url.scheme not in ("http", "https") or not url.host:
        raise WarmcronError(f"{url} is not an http or https URL.")
    reach = policy.reach(url.host, url.port)
    connector = aiohttp.TCPConnector(socket_factory=None if reach is Reach.ANY else _public_socket)
    async with (
        # A proxy would make the connection in our place, and to any address.
        aiohttp.ClientSession(connector=connector, headers=_HEADERS, trust_env=False) as session,
        session.get(url, allow_redirects=False, max_field_size=_MAX_HEADER_BYTES) as response,
    ):
        if response.status in _REDIRECTS and "Location" in response.headers:
            return url.join(URL(response.headers["Location"]))
        if response.status >= 300:
            raise WarmcronError(f"{url} answered {response.status} {response.reason}.")
        media_type = response.content_type if "Content-Type" in response.headers else "text/plain"
        if not media_type.startswith("text/") and not media_type.endswith(_TEXT_TYPES):
            raise WarmcronError(f"{url} is {media_type}. Only pages, feeds, JSON and text can be read.")
        body = bytearray()
        async for chunk in response.content.iter_any():
            body += chunk
            if len(body) > _MAX_BYTES:
                raise WarmcronError(f"{url} is over {_MAX_BYTES:,} bytes, which is too large to fetch.")
        return Page(str(url), media_type, _codec(response.charset), bytes(body))


def _codec(charset: str | None) -> str | None:
    """A label that names no encoding counts as absent. aiohttp's `get_encoding` raises on a streamed body."""
    try:
        return codecs.lookup(charset).name if charset else None
    except LookupError:
        return None


def _public_socket(info: aiohttp.AddrInfoType) -> socket.socket:
    """Checks the very address that is about to be dialled, so a second DNS answer changes nothing."""
    family, kind, protocol, _, address = info
    if not is_public(address[0]):
        raise OSError(errno.EACCES, "it is a private address, and the host is not listed in fetch_hosts")
    return socket.socket(family, kind, protocol)
