"""Downloads one URL into a file, within limits and only from where the schedule allows."""

from dataclasses import dataclass
from pathlib import Path

import aiohttp
import anyio
from yarl import URL

from warmcron.errors import WarmcronError
from warmcron.tools.fetch.route import route_to
from warmcron.tools.fetch.urls import absolute
from warmcron.tools.fetch.validators import Validators
from warmcron.tools.hosts import FetchPolicy
from warmcron.tools.media.formats import HEAD_BYTES, media_type_of

# Protects the disk and the worker's memory. It counts bytes after decompression.
_MAX_BYTES = 10_000_000
_MAX_MEDIA_BYTES = 50_000_000  # for an image or a PDF, which is not read into memory whole
# aiohttp's own 8 KB is less than the security policies and cookies of some large sites.
_MAX_HEADER_BYTES = 65_536
_MAX_REDIRECTS = 10
_REDIRECTS = frozenset({301, 302, 303, 307, 308})
# aiohttp adds Accept-Encoding for each compression that it can undo.
_HEADERS = {
    "User-Agent": "Mozilla/5.0 (compatible; warmcron)",
    # A site that negotiates must give the document that its operator sees in a browser.
    "Accept": "text/html, application/xhtml+xml, application/json;q=0.9, */*;q=0.8",
}


@dataclass(frozen=True)
class Response:
    url: str  # after redirects
    redirected: bool
    status: int
    reason: str
    content_type: str
    retry_after: str
    validators: Validators | None
    is_media: bool  # the body is an image or a PDF, whatever its label


async def download(
    address: str, policy: FetchPolicy, file: Path, known: Validators | None = None
) -> Response:
    """Write the body to `file`, whatever the status. With `known`, the request is conditional."""
    # Cookies last for one chain of redirects. `unsafe` admits those of a host that is an IP address.
    cookies = aiohttp.CookieJar(unsafe=True, quote_cookie=False)
    try:
        # A fragment is never sent. Kept, it would come back in the result as if the page had said it.
        url = first = absolute(address).partition("#")[0]
        for _ in range(_MAX_REDIRECTS + 1):
            target, conditions = URL(url, encoded=True), known.conditions(url) if known else None
            connector, proxy = await route_to(target, policy)
            async with (
                aiohttp.ClientSession(
                    connector=connector, proxy=proxy, headers=_HEADERS, cookie_jar=cookies
                ) as session,
                session.get(
                    target, headers=conditions, allow_redirects=False, max_field_size=_MAX_HEADER_BYTES
                ) as response,
            ):
                headers = response.headers
                if response.status in _REDIRECTS and "Location" in headers:
                    url = absolute(headers["Location"], url).partition("#")[0]
                    continue
                is_media = await _save(response, file)
                return Response(
                    url=url,
                    redirected=url != first,
                    status=response.status,
                    reason=response.reason or "",
                    content_type=headers.get("Content-Type", ""),
                    retry_after=headers.get("Retry-After", ""),
                    validators=Validators.of(url, headers),
                    is_media=is_media,
                )
    except aiohttp.ClientHttpProxyError as error:  # its own words hold the proxy's URL, login and all
        raise WarmcronError(f"Cannot fetch {address}: the proxy answered {error.status}.") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise WarmcronError(f"Cannot fetch {address}: {error}") from error
    raise WarmcronError(f"{address} redirects more than {_MAX_REDIRECTS} times.")


async def _save(response: aiohttp.ClientResponse, file: Path) -> bool:
    """Write a body to a file, and return whether it is an image or a PDF."""
    size, head = 0, b""
    with file.open("wb") as opened:
        async for chunk in response.content.iter_any():
            size, head = size + len(chunk), head + chunk[: HEAD_BYTES - len(head)]
            if size > _MAX_BYTES and size > (most := _MAX_MEDIA_BYTES if media_type_of(head) else _MAX_BYTES):
                raise WarmcronError(f"{response.url} is over {most:,} bytes, which is too large to fetch.")
            await anyio.to_thread.run_sync(opened.write, chunk)
    return media_type_of(head) is not None
