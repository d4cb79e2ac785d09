"""The validators of a response, with which the next request for the same URL is conditional."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256


@dataclass(frozen=True)
class Validators:
    url: str  # a digest, since a URL can hold a secret
    etag: str
    last_modified: str

    @classmethod
    def of(cls, url: str, headers: Mapping[str, str]) -> Validators | None:
        etag, modified = (_sendable(headers.get(name, "")) for name in ("ETag", "Last-Modified"))
        if modified == headers.get("Date"):  # a second change within that second would go unnoticed
            modified = ""
        return cls(_digest(url), etag, modified) if etag or modified else None

    def conditions(self, url: str) -> dict[str, str]:
        """The request's headers. There are none where a redirect now leads to another document."""
        headers = {"If-None-Match": self.etag, "If-Modified-Since": self.last_modified}
        return {name: value for name, value in headers.items() if value and self.url == _digest(url)}


def _sendable(value: str) -> str:
    return value if value.isascii() and value.isprintable() else ""


def _digest(url: str) -> str:
    return sha256(url.encode(errors="replace")).hexdigest()[:16]
