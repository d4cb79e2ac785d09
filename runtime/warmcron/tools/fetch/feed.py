"""Writes an RSS, Atom or JSON feed as Markdown, with all that a feed reader would show."""

import json
import re
import sys
from calendar import timegm
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from io import BytesIO
from typing import Any

lazy import feedparser  # type: ignore[import-untyped]  # a fifth of a worker's start

from warmcron.tools.fetch.markdown import fragment_markdown
from warmcron.tools.fetch.urls import link_target

_MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
_MALFORMED = "The feed is malformed, so parts may be missing."
# feedparser lets these overwrite an entry's own description, whereas it keeps every <content>.
_SECOND_SUMMARY = re.compile(r"(</?)(?:media:description|itunes:summary|dc:description)\b")
# feedparser keeps lists and tables of its own under these names, which a feed's element would replace.
_RESERVED = re.compile(r"(</?(?:authors|contributors|enclosures|links|\w+_(?:detail|parsed)))(?=[\s/>])")
# A bare & is the commonest flaw in a feed: "&copy=2" in a link would be read as a copyright sign.
# The next is an emoji written as the two halves of UTF-16, at which feedparser raises.
_FLAW = re.compile(
    r"(?P<literal><!\[CDATA\[.*?(?:\]\]>|\Z))|(?P<numbered>(?:&#(?:[0-9]{5,20}|[xX][0-9a-fA-F]{4,20});)+)|&(?!#?\w+;)",
    re.DOTALL,
)
# Fields that have a place of their own, or that mean nothing to a reader. Any other is shown by its name.
_PLACED = frozenset(
    {"title", "link", "id", "summary", "published", "updated", "author", "comments", "href", "post-id"}
)


@dataclass(frozen=True)
class Entry:
    id: str  # the feed's own, if it gives one
    link: str
    title: str
    dates: str  # as the text gives them
    time: float | None  # of its publication, in seconds since the epoch
    text: str


@dataclass(frozen=True)
class Feed:
    head: str
    entries: list[Entry]
    doubt: str = ""

    def text(self) -> str:
        entries = [entry.text for entry in self.entries] or ["[The feed has no entries.]"]
        return "\n\n".join([self.head, *entries])


def xml_feed(source: str, url: str) -> Feed | None:
    """Read an RSS, Atom or RDF feed. None if the document is other XML, or too far from the format."""
    source = _RESERVED.sub(r"\1_", _SECOND_SUMMARY.sub(r"\1content", _FLAW.sub(_mended, source)))
    try:
        return _parsed_feed(source, url)
    except _MISSHAPEN:
        return None


def _mended(flaw: re.Match[str]) -> str:
    if not flaw["numbered"]:
        return flaw["literal"] or "&amp;"
    written = flaw[0].lower().replace("&#", "").split(";")[:-1]
    numbers = (int(each[1:], 16) if each[0] == "x" else int(each) for each in written)
    halves = "".join(chr(each) if each <= sys.maxunicode else "\ufffd" for each in numbers)
    text = halves.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return "".join(f"&#{ord(each)};" for each in text)


def _parsed_feed(source: str, url: str) -> Feed | None:
    parsed = feedparser.parse(
        # A stream, because feedparser takes anything else for the name of a file or a URL to open.
        BytesIO(source.encode(errors="replace")),
        response_headers={"content-location": url, "content-type": "application/xml; charset=utf-8"},
        sanitize_html=False,
        resolve_relative_uris=False,
    )
    if not parsed.entries and (not parsed.get("version") or parsed.bozo or "title" not in parsed.feed):
        return None
    feed = parsed.feed
    head = [
        f"# {_title(feed, url) or url}",
        f"[{_MALFORMED} raw=true gives it as served.]" if parsed.bozo else "",
        _target(feed.get("link"), url),
        _detail_text(feed.get("subtitle_detail"), url),
        _field("Author", _authors(feed)),
        _field("Next page", _links(feed, url, "next")),
    ]
    entries = [_xml_entry(entry, url) for entry in parsed.entries]
    return Feed(_block(head), entries, _MALFORMED if parsed.bozo else "")


def _xml_entry(entry: Any, url: str) -> Entry:
    fields = dict(entry)  # without feedparser's aliases
    time = fields.get("published_parsed") or fields.get("updated_parsed")
    key, link, title = (entry.get(name) or "" for name in ("id", "link", "title"))
    dates = _dates(fields.get("published"), fields.get("updated"))
    return Entry(key, link, title, dates, timegm(time) if time else None, _block(_entry_lines(entry, url)))


def _entry_lines(entry: Any, url: str) -> Iterator[str]:
    link = _target(entry.get("link"), url)
    yield f"## {_title(entry, url) or 'Untitled'}"
    yield link
    fields = dict(entry)  # without feedparser's aliases
    yield _dates(fields.get("published"), fields.get("updated"))
    yield _field("Author", _authors(entry))
    yield _field("Categories", (tag.get("label") or tag.get("term") for tag in entry.get("tags", ())))
    yield _field("Comments", [_target(entry.get("comments"), url), *_links(entry, url, "replies")])
    yield _field("See also", (to for to in _links(entry, url, "alternate", "related", "via") if to != link))
    yield _field("Source", (entry.get("source", {}).get(key) for key in ("title", "href")))
    files = [*entry.get("enclosures", ()), *entry.get("media_content", ())]
    yield _field("Enclosure", (_file(f.get("href") or f.get("url"), f.get("type"), url) for f in files))
    images = [*entry.get("media_thumbnail", ()), entry.get("image") or {}]
    yield _field(
        "Image", (_target(i.get("url") or i.get("href"), url) for i in images if isinstance(i, dict))
    )
    for name, value in fields.items():
        if name not in _PLACED and isinstance(value, str):
            yield _field(name.removesuffix("_"), [value])
    summary = entry.get("summary_detail") or {"value": entry.get("summary", ""), "type": "text/html"}
    yield from _distinct(_detail_text(detail, url) for detail in (summary, *entry.get("content", ())))


def _title(item: Any, url: str) -> str:
    return " ".join(_detail_text(item.get("title_detail"), url).split())


def _detail_text(detail: Any, url: str) -> str:
    if not detail:
        return ""
    if "html" in detail.get("type", ""):
        return fragment_markdown(detail["value"], detail.get("base") or url)
    return str(detail["value"]).strip() or _target(detail.get("src"), url)


def _authors(item: Any) -> list[str]:
    names = [author.get("name") or author.get("email") for author in item.get("authors", ())]
    return names if any(names) else [item.get("author")]


def _links(item: Any, url: str, *relations: str) -> list[str]:
    return [_target(link.get("href"), url) for link in item.get("links", ()) if link.get("rel") in relations]


def json_feed(source: str, url: str) -> Feed | None:
    """Read a JSON Feed. None if the document is other JSON, or too far from the format."""
    if "jsonfeed.org" not in source:
        return None
    try:
        feed = json.loads(source)
        if "jsonfeed.org" not in feed["version"]:
            return None
        head = [
            f"# {feed.get('title') or url}",
            _target(feed.get("home_page_url"), url),
            feed.get("description"),
            _field("Author", _json_authors(feed)),
            _field("Next page", [_target(feed.get("next_url"), url)]),
        ]
        return Feed(_block(head), [_json_entry(item, url) for item in feed["items"]])
    except _MISSHAPEN:
        return None


def _json_entry(item: Any, url: str) -> Entry:
    time = None
    with suppress(TypeError, ValueError):
        moment = datetime.fromisoformat(item.get("date_published") or item.get("date_modified"))
        time = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    key, link, title = (str(item.get(name) or "") for name in ("id", "url", "title"))
    dates = _dates(item.get("date_published"), item.get("date_modified"))
    return Entry(key, link, title, dates, time, _block(_item_lines(item, url)))


def _item_lines(item: Any, url: str) -> Iterator[str]:
    yield f"## {item.get('title') or 'Untitled'}"
    yield _target(item.get("url"), url)
    yield _dates(item.get("date_published"), item.get("date_modified"))
    yield _field("Author", _json_authors(item))
    yield _field("Categories", item.get("tags") or ())
    yield _field("See also", [_target(item.get("external_url"), url)])
    files = item.get("attachments") or ()
    yield _field("Enclosure", (_file(f.get("url"), f.get("title") or f.get("mime_type"), url) for f in files))
    yield _field("Image", (_target(item.get(key), url) for key in ("image", "banner_image")))
    html = fragment_markdown(item.get("content_html") or "", url)
    yield from _distinct([item.get("summary") or "", html, item.get("content_text") or ""])


def _json_authors(item: Any) -> list[str]:
    return [author.get("name") for author in item.get("authors") or [item.get("author") or {}]]


def _block(lines: Iterable[str | None]) -> str:
    return "\n".join(filter(None, lines))


def _dates(published: str | None, updated: str | None) -> str:
    if published and updated and published != updated:
        return f"{published} (updated {updated})"
    return published or updated or ""


def _field(name: str, values: Iterable[str | None]) -> str:
    distinct = list(dict.fromkeys(filter(None, values)))
    # A comma after a URL would be copied with it.
    shown = (" " if any("://" in value for value in distinct) else ", ").join(distinct)
    return f"{name}: {shown}" if shown else ""


def _target(reference: str | None, url: str) -> str:
    return link_target(reference, url) if reference else ""


def _file(reference: str | None, kind: str | None, url: str) -> str:
    target = _target(reference, url)
    # feedparser calls an Atom link of no type text/html.
    return f"{target} ({kind})" if target and kind and kind != "text/html" else target


def _distinct(texts: Iterable[str]) -> list[str]:
    """Drop a text that another repeats, as the full content often does its summary."""
    unique = list(dict.fromkeys(texts))
    return [text for text in unique if not any(text != other and text in other for other in unique)]
