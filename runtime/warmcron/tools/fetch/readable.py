"""Turning a page or a feed into text. It runs in a worker, where a timeout can stop a parser."""

from base64 import b64decode
from io import BytesIO
from typing import Any

import feedparser  # type: ignore[import-untyped]
import trafilatura


def page_text(url: str, body_base64: str, charset: str | None) -> str:
    body = b64decode(body_base64)
    html = body.decode(charset, errors="replace") if charset else body
    text = trafilatura.extract(html, url=url, output_format="markdown", include_links=True, favor_recall=True)
    return text or trafilatura.html2txt(html) or "The page has no readable text. It may need JavaScript."


def feed_text(url: str, body_base64: str, charset: str | None) -> str:
    """A feed's entries, or the document as it is if it is some other XML."""
    body = b64decode(body_base64)
    media_type = f"application/xml; charset={charset}" if charset else "application/xml"
    headers = {"content-location": url, "content-type": media_type}
    # A stream, because feedparser takes anything else for the name of a file or a URL to open.
    feed = feedparser.parse(BytesIO(body), response_headers=headers)
    if not feed.get("version"):
        return body.decode(feed.get("encoding") or "utf-8", errors="replace")
    return "\n\n".join([f"# {feed.feed.get('title', url)}", *map(_entry_text, feed.entries)])


def _entry_text(entry: Any) -> str:
    lines = (
        f"## {entry.get('title', 'Untitled')}",
        entry.get("link"),
        entry.get("published") or entry.get("updated"),
        trafilatura.html2txt(f"<html><body>{entry.get('summary', '')}</body></html>"),
    )
    return "\n".join(filter(None, lines))
