"""Resolves and quotes URLs, so that a link is shown exactly as it would be requested."""

import re
from functools import lru_cache
from urllib.parse import quote, urljoin, urlsplit, urlunsplit

from yarl import URL

# With "%" among them, a URL that is already encoded, such as a signed one, stays as it is.
_UNQUOTED = "%/?#[]@!$&'()*+,;=:|^{}"
# These would end a Markdown link or a table's cell, or be taken for the end of the URL.
_DELIMITERS = re.compile(r"[()\[\]{}|^']")


def absolute(reference: str, base: str = "") -> str:
    """Resolve a reference, and quote only what cannot be sent as it is. Raises ValueError."""
    scheme, authority, path, query, fragment = urlsplit(urljoin(base, reference.strip()))
    if scheme in ("http", "https"):
        authority, path = _ascii_authority(scheme, authority), path.replace("\\", "/") or "/"
    quoted = [quote(part, _UNQUOTED, errors="surrogateescape") for part in (path, query, fragment)]
    return urlunsplit((scheme, authority, *quoted))


def link_target(reference: str, base: str) -> str:
    """An absolute URL that can be copied out of Markdown, or "" if the reference leads nowhere."""
    try:
        url = absolute(reference, base)
    except ValueError:
        return ""
    if url.startswith(("javascript:", "data:", "about:", "blob:")):
        return ""
    # An IPv6 host keeps its brackets.
    start = url.find("/", len("https://")) if url.startswith(("http:", "https:")) else 0
    return url[:start] + _DELIMITERS.sub(lambda found: f"%{ord(found[0]):02X}", url[start:])


@lru_cache(maxsize=256)
def _ascii_authority(scheme: str, authority: str) -> str:
    return str(URL(f"{scheme}://{authority}/")).partition("://")[2].removesuffix("/")
