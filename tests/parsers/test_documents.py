"""Whatever a server sends or a log holds is read, or refused in our own words."""

import json
import os
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.parsers.support import damaged, json_of, pieces, seeded
from warmcron.config.masking import Masker
from warmcron.errors import WarmcronError
from warmcron.sources import diff, feeds, logs
from warmcron.sources.seen import Seen
from warmcron.sources.text_filter import TextFilter
from warmcron.tools.fetch import document
from warmcron.tools.fetch.feed import xml_feed
from warmcron.tools.fetch.passages import passages

UNFILTERED = TextFilter(Masker([]))
NOW = 4_000_000_000  # ahead of any clock, so that no half line is taken for a whole one
LINKS = ("http://[", "//a:b", "http://\ud7ff", "#/", "http://a..b", "http://xn--/", "/a(b)", "")
CHARSETS = (
    "utf-8",
    "utf-16",
    "utf-32",
    "utf-7",
    "latin1",
    "hex",
    "rot13",
    "idna",
    "undefined",
    "punycode",
    "x",
)
TAGS = (
    "a area base body button canvas caption dialog div frame frameset h1 head html iframe img input li main "
    "math meta nav noscript object optgroup option pre progress select source sup svg table td template "
    "textarea title tr ul video"
)
ATTRIBUTES = (
    *("", " hidden", " title=t", " href", " src=a", " role=presentation", " shadowrootmode=open", " id=main"),
    *(" srcdoc='<p>x'", " colspan=99999", " start=-9", " http-equiv=refresh content='0;http://['"),
    *(f' href="{link}"' for link in LINKS),
)
ELEMENTS = st.builds("<{}{}>".format, st.sampled_from(TAGS.split()), st.sampled_from(ATTRIBUTES))
HTML = st.lists(
    ELEMENTS | st.sampled_from([*(f"</{tag}>" for tag in TAGS.split()), *["word "] * 20, "&#xd800;", "\0"]),
    max_size=14,
).map("".join)
FIELDS = (
    "title link guid id description content summary pubDate updated author category source enclosure image "
    "comments media:content media:thumbnail itunes:image itunes:keywords georss:point georss:where gml:pos "
    "width name email contributor generator cloud textinput tags links authors title_detail item"
)
VALUES = (
    *("word", "<b>", "&#xd800;", "&#99999999999;", "&x;", "<![CDATA[", "<![x", "a@b.c (A)", "1 2", *LINKS),
    *(
        "0000-00-00",
        "0001-01-01T00:00:00+14:00",
        "9999-12-31T23:59:59-14:00",
        "Mon, 04 Jan 2027 07:00:00 GMT",
    ),
)
FIELD = st.builds(
    "<{0}{1}>{2}</{0}>".format,
    st.sampled_from(FIELDS.split()),
    st.sampled_from(
        [
            "",
            ' type="html"',
            ' type="xhtml"',
            ' mode="base64"',
            ' href="http://["',
            ' url="a"',
            ' xml:base="//["',
        ]
    ),
    st.sampled_from(VALUES),
)
XML_FEED = st.builds(
    str.format,
    st.sampled_from(
        [
            '<rss version="2.0"><channel>{}<item><title>A</title>{}</item></channel></rss>',
            '<feed xmlns="http://www.w3.org/2005/Atom">{}<entry>{}</entry></feed>',
        ]
    ),
    st.lists(FIELD, max_size=1).map("".join),
    st.lists(FIELD, max_size=4).map("".join),
)
ITEM = {
    "id": "1",
    "url": "/a",
    "title": "A",
    "date_published": "2027-01-04",
    "content_html": "<p>a",
    "summary": "b",
}
JSON_FEED = damaged(
    {
        "version": "https://jsonfeed.org/version/1.1",
        "description": "c",
        "items": [ITEM | {"tags": ["t"], "authors": [{"name": "n"}], "attachments": [{"url": "/f"}]}],
    },
    json_of(["name"], [*VALUES, "\ud800"], most=2),
).map(json.dumps)


def read_as_tool_and_as_source(body, content_type):
    """Neither may raise, and a feed's entries must be such that a source can take them."""
    with TemporaryDirectory() as folder:
        (file := Path(folder, "body")).write_bytes(body)
        shown = document.read(str(file), "https://example.org/", content_type, raw=False, find="")
        assert shown.startswith(("read\n", "refused\n"))
        if document.convert(str(file), "https://example.org/", content_type).startswith("feed"):
            first = feeds.new_entries(BytesIO(file.read_bytes()), Seen(), UNFILTERED)
            assert not feeds.new_entries(BytesIO(file.read_bytes()), first.seen, UNFILTERED).news.is_new


@seeded
@given(HTML)
def test_any_page_is_read(html):
    read_as_tool_and_as_source(f"<html>{html}".encode(), "text/html")


@seeded
@given(XML_FEED | JSON_FEED)
def test_any_feed_is_read_and_is_new_only_once(feed):
    read_as_tool_and_as_source(feed.encode(), "application/xml")


@seeded
@given(
    st.sampled_from([b"", b"<p>", b"\xff\xfe", b"\x1b$B"]),
    st.binary(max_size=12),
    st.sampled_from(CHARSETS),
    st.booleans(),
)
def test_any_bytes_are_read_whatever_charset_they_declare(start, rest, charset, is_in_header):
    meta = b"" if is_in_header else f'<meta charset="{charset}">'.encode()
    read_as_tool_and_as_source(meta + start + rest, "text/html" + f"; charset={charset}" * is_in_header)


@seeded
@given(pieces("a", "B", "(", "ß", "x" * 500), pieces("a", "B", "(", "ß", most=3).filter(str.split))
def test_text_that_a_document_holds_is_found(around, wanted):
    assert wanted.strip() in passages(f"{around}{wanted}{around}", wanted)


@seeded
@given(pieces("a" * 1500, "}", ">" * 1500, ",", "\n", "a"))
def test_a_text_is_compared_whole_however_its_long_lines_are_cut(text):
    text = "The start.\n" + "".join(each for each in text if each.isprintable() or each == "\n")
    with suppress(WarmcronError):
        first = diff.compare(BytesIO(text.encode()), Seen(), UNFILTERED)
        assert first.whole == text
        again = diff.compare(BytesIO(text.encode()), first.seen, UNFILTERED)
        assert (again.added, again.removed) == (0, 0)


@seeded
@given(
    st.lists(st.sampled_from(["write", "write", "half", "read", "rename", "copy"]), max_size=12),
    st.sampled_from(["utf-8", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_each_line_of_a_log_is_read_once_however_it_is_written_and_rotated(steps, encoding, end):
    def play(log):
        written, read, seen, rest = [], [], Seen(), b""
        for at, step in enumerate(["write", "read", *steps, "write", "read"]):
            if step == "read":
                found = logs.new_lines(log, lambda path: path.open("rb"), seen, UNFILTERED)
                read, seen = [*read, *found.news.items], found.seen
                continue
            with log.open("ab") as file:
                file.write(rest)
                rest = b""
                if step in ("write", "half"):
                    written.append(f"This is line {at} of the café's log.")
                    data = f"{written[-1]}{end}".encode(encoding)
                    data = data.removeprefix("".encode(encoding)) if file.tell() else data
                    cut = len(data) - 1 - at % 5 if step == "half" else len(data)
                    file.write(data[:cut])
                    rest = data[cut:]
            if step == "copy":
                log.copy(f"{log}.{at}")
                log.write_bytes(b"")
            elif step == "rename":
                log.rename(f"{log}.{at}")
                log.touch()
            for each in log.parent.iterdir():  # a file's time can be coarser than these steps
                if each == log or (each.suffix == f".{at}"):
                    os.utime(each, (NOW + at, NOW + at))
        assert read == written

    with TemporaryDirectory() as folder:
        anyio.run(anyio.to_thread.run_sync, play, Path(folder, "app.log"))


@pytest.mark.parametrize(
    ("element", "shown"),
    [
        ("<description>Yes &#55357;&#56832; &#xd83d;&#xDE00;</description>", "Yes 😀 😀"),
        ("<description>Half &#xd83d; and &#99999999999;</description>", "Half \ufffd and \ufffd"),
        ("<authors>A and B</authors><links>None</links>", "authors: A and B\nlinks: None"),
    ],
)
def test_a_feed_that_trips_feedparser_is_still_read_as_a_feed(element, shown):
    feed = f'<rss version="2.0"><channel><item><title>A</title>{element}</item></channel></rss>'
    (entry,) = xml_feed(feed, "https://example.org/").entries
    assert entry.text == f"## A\n{shown}"
