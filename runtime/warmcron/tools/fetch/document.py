"""Turns a downloaded body into what the model reads. It runs in a worker, which a timeout can stop."""

import json
import re
from contextlib import suppress
from pathlib import Path

from w3lib.encoding import html_body_declared_encoding, http_content_type_encoding, read_bom, to_unicode

from warmcron.tools.decoding import Decoded, NotText, decode
from warmcron.tools.fetch.feed import Feed, json_feed, xml_feed
from warmcron.tools.fetch.layout import Page
from warmcron.tools.fetch.page import read_page
from warmcron.tools.fetch.passages import passages
from warmcron.tools.memory_limit import memory_limit
from warmcron.tools.output import OUTPUT_BYTES

# The first element's name, past any XML declaration, style sheet and comments.
_ROOT = re.compile(
    r"(?:\s|<\?.*?>|<!--.*?-->)*+<(?:!doctype\s+)?(?:\w+:)?([\w-]+)", re.DOTALL | re.IGNORECASE
)
_FEED_ROOT = re.compile(r"<(?:\w+:)?(?:rss|feed|RDF)[\s>]")
_HTML_ROOTS = ("html", "head", "body")
_HTML_FRAGMENT_ROOTS = ("meta", "title", "script", "style", "div", "h1", "p", "table", "ul", "a", "br")
_UNKNOWN_TYPES = ("", "application/octet-stream", "application/unknown", "unknown/unknown", "*/*")


def read(file: str, url: str, content_type: str, raw: bool, find: str) -> str:
    """Convert a body. Return a line that says "read" or "refused", then the text or the reason."""
    with memory_limit():
        try:
            decoded = _decoded(Path(file).read_bytes(), content_type)
        except NotText as error:
            return _refusal(url, error, "pages, feeds, JSON, text, common images and PDFs")
        text = _shown(decoded.text, url, _label(content_type), raw, find.strip())
    notes = [decoded.doubt] if decoded.doubt else []
    if len(text.encode(errors="replace")) > OUTPUT_BYTES:
        notes.append(f"This has {len(text):,} characters, and is cut at 1 MB. find searches all of it.")
    return "\n".join(["read", *(f"[{note}]" for note in notes), text[:OUTPUT_BYTES]])


def convert(file: str, url: str, content_type: str) -> str:
    """Replace a body with all of its text, or a feed with its entries as JSON.

    Return a line that says "text", "page", "feed" or "refused", then any doubt or the reason.
    """
    with memory_limit():
        try:
            decoded = _decoded(Path(file).read_bytes(), content_type)
        except NotText as error:
            return _refusal(url, error, "pages, feeds, JSON and text")
        kind, text, doubt, label = "text", decoded.text, decoded.doubt, _label(content_type)
        if feed := _feed(text, url, label):
            entries = json.dumps([vars(entry) for entry in feed.entries], ensure_ascii=False)
            kind, text, doubt = "feed", entries, f"{doubt} {feed.doubt}".strip()
        elif _is_page(text, label):
            kind, text = "page", _page(text, url, label).comparable()
        Path(file).write_bytes(text.encode(errors="replace"))
    return f"{kind}\n{doubt}"


def _refusal(url: str, error: NotText, readable: str) -> str:
    return f"refused\n{url} is {error.media_type}. Only {readable} can be read."


def _label(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


def _decoded(body: bytes, content_type: str) -> Decoded:
    """Decode a body as it declares, as a browser does, and say if it looks otherwise. Raises NotText."""
    is_markup = body[:4096].lstrip().startswith(b"<")
    declared = http_content_type_encoding(content_type)
    if is_markup and not declared:
        declared = html_body_declared_encoding(body.lstrip())
    try:
        detected = decode(body)
    except NotText:
        if not is_markup:  # a browser shows a page in spite of stray control bytes
            raise
        return Decoded(to_unicode(body, declared or "utf-8"), declared or "utf-8")
    if detected.doubt and not is_markup and content_type.startswith(("image/", "audio/", "video/", "font/")):
        raise NotText(content_type)
    if not declared or read_bom(body)[1]:
        return detected
    text = to_unicode(body, declared)
    # A declaration outweighs a guess among code pages, unless the bytes do not fit it.
    if "\ufffd" not in text and (text == detected.text or not detected.encoding.startswith("utf")):
        return Decoded(text, declared)
    doubt = f"It was read as {declared}, as it declares, but looks like {detected.encoding}."
    return (
        detected if text == detected.text else Decoded(text, declared, f"{doubt} Some letters may be wrong.")
    )


def _shown(source: str, url: str, label: str, raw: bool, find: str) -> str:
    text = whole = source
    if not raw:
        if feed := _feed(source, url, label):
            text = whole = feed.text()
        elif _is_page(source, label):
            page = _page(source, url, label)
            if section := page.section(find):
                return section
            text, whole = page.brief(), page.whole()
    if not find:
        return text
    if found := passages(whole, find):
        return found
    if whole is not source and (found := passages(source, find)):
        return f"[Not in the visible text, but in the document's source.]\n{found}"
    # `find` is not repeated: a URL in it would then seem to have come from the page.
    return f"That text is nowhere in this document of {len(whole):,} characters."


def _page(source: str, url: str, label: str) -> Page:
    return read_page(source, url, xhtml="xml" in label or source.startswith("<?xml"))


def _feed(source: str, url: str, label: str) -> Feed | None:
    if source.lstrip().startswith("{"):
        return json_feed(source, url)
    root = _root(source)
    if root in ("rss", "feed", "rdf"):
        return xml_feed(source.lstrip(), url)
    # A server's warning can come before the feed. Plain text that quotes a feed is not one.
    if root not in _HTML_ROOTS and label.endswith(("xml", "html")):
        start = _FEED_ROOT.search(source, 0, 4096)
        if start and (not source.lstrip().startswith("<") or root in ("br", "b")):
            return xml_feed(source[start.start() :], url)
    return None


def _is_page(source: str, label: str) -> bool:
    root = _root(source)
    if root in _HTML_ROOTS:
        return True
    if label in _UNKNOWN_TYPES:
        return root in _HTML_FRAGMENT_ROOTS and not source.startswith("<?xml")
    if "html" not in label or source.startswith("<?xml") or not re.search(r"<[a-zA-Z]|&#?\w+;", source):
        return False
    # Many servers label whatever they send as HTML.
    with suppress(ValueError, RecursionError):
        json.loads(source)
        return False
    return True


def _root(source: str) -> str:
    found = _ROOT.match(source)
    return found[1].lower() if found else ""
