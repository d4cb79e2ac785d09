"""What the model is shown of the pages, feeds and data that real servers send."""

import gzip
import json
import os
import re
import sys
import tempfile
from compression import zstd
from pathlib import Path

import anyio
import brotli
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.pages.prices import measure
from tests.tools.bench import until
from warmcron.runs.tools.outputs import PAGE_CHARS
from warmcron.tools.fetch.page import read_page
from warmcron.tools.fetch.urls import absolute, link_target

pytestmark = pytest.mark.anyio

PROSE = "<p>We have made kettles by the river for forty years, and test each one twice.</p>" * 4
RSS = """<?xml version="1.0" encoding="UTF-8"?><rss version="2.0"><channel><title>Tides</title>
<item><title>Spring tide</title><link>/tides/1</link></item></channel></rss>"""
ATOM = """<feed xmlns="http://www.w3.org/2005/Atom"><title>Tides</title>
<entry><title>Spring tide</title><link href="/tides/1"/></entry></feed>"""
RDF = """<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="http://purl.org/rss/1.0/">
<channel><title>Tides</title></channel><item><title>Spring tide</title><link>/tides/1</link></item>
</rdf:RDF>"""
JSON_FEED = {"version": "https://jsonfeed.org/version/1.1", "title": "Tides"}
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256))


class Site:
    def __init__(self, bench):
        self.bench, self.routes, self.requests = bench, {}, []
        self.toolset = self.toolset_of("job")

    def toolset_of(self, name):
        return self.bench.toolset('tools = ["fetch"]\noptions.fetch_hosts = ["127.0.0.1"]', name=name)

    async def handle(self, request):
        self.requests.append(request)
        return await self.routes.get(request.path, self.routes.get("*"))(request)

    def serve(self, path, body="", content_type="text/html; charset=utf-8", status=200, headers=None):
        async def answer(request):
            data = body.encode() if isinstance(body, str) else body
            return web.Response(
                body=data, status=status, headers={"Content-Type": content_type, **(headers or {})}
            )

        self.routes[path] = answer

    async def get(self, path="/a/doc", **arguments):
        return await self.bench.call(self.toolset, "fetch", url=self.url + path, **arguments)

    async def shown(self, *document, **arguments):
        self.serve("/a/doc", *document)
        output = await self.get(**arguments)
        assert not output.is_error, output.text
        return output.text


@pytest.fixture
async def site(bench):
    site = Site(bench)
    async with RawTestServer(site.handle, host="127.0.0.1") as server:
        site.url = f"http://127.0.0.1:{server.port}"
        yield site


def page(html, xhtml=False):
    return read_page(html, "https://example.org/a/doc", xhtml=xhtml).brief()


async def test_a_status_page_shows_its_outage(site):
    row = "<div><span>Payments</span><span>Down</span></div>"
    text = await site.shown(f"<title>Status</title><div>Some services are down</div>{row}{PROSE}")
    assert text.startswith("Title: Status\n\nSome services are down\n\nPayments Down\n")


async def test_a_shop_page_shows_its_price_and_that_it_is_sold_out(site):
    form = "<form><span>49.90 EUR</span><button disabled>Sold out</button></form>"
    text = await site.shown(f"<header>Acme</header><main><h1>Kettle</h1>{form}{PROSE}</main>")
    assert text.startswith("# Kettle\n\n49.90 EUR Sold out (disabled)")
    assert "Acme" in text


async def test_a_blog_index_shows_every_headline_with_its_link(site):
    posts = "".join(f'<li><h3><a href="../p/{n}">[News] Post {n}</a></h3></li>' for n in range(10))
    text = await site.shown(f"<main>{PROSE}<ul>{posts}</ul></main>")
    assert all(f"[[News] Post {n}]({site.url}/p/{n})" in text for n in range(10))


@pytest.mark.parametrize(
    ("html", "shown"),
    [
        ('<base href="/b/"><a href="c d(1)?e=%2F">f</a>', "[f](https://example.org/b/c%20d%281%29?e=%2F)"),
        ('<a href="//bücher.example">x</a>', "(https://xn--bcher-kva.example/)"),
        ('<a href="/x"><svg aria-label="Cart"></svg></a>', "[Cart](https://example.org/x)"),
        ('<a href="/x"><img src="x.png" alt="Kettle"></a>', "Kettle)](https://example.org/x)"),
        ('<a href="#/orders">Orders</a>', "(https://example.org/a/doc#/orders)"),
        ('<map><area href="/x" alt="North"></map>', "[North](https://example.org/x)"),
        ('<iframe src="/status" title="Live"></iframe>', "[iframe: Live](https://example.org/status)"),
        ('<frameset><frame src="/x"></frameset>', "(https://example.org/x)"),
        ('<video src="/v.mp4">No player</video>', "(https://example.org/v.mp4)"),
        ('<meta http-equiv="Refresh" content="0; URL=\'/new\'">', "(https://example.org/new)"),
        ('<p>API <i class="dot" aria-label="Major outage"></i></p>', "API Major outage"),
        ('<p>API <span title="Degraded">●</span></p>', "API ● (Degraded)"),
        ("<p>API <svg><title>Down</title></svg></p>", "API Down"),
        ('<table><tr><td>API<td><img src="/red.png"></table>', "| API | (image: red.png) |"),
        ('<time datetime="2027-01-04">today</time>', "today (2027-01-04)"),
        ("<select><option selected>S<option disabled>M</select>", "[S (selected) / M (disabled)]"),
        ('<input type="submit" value="Notify me">', "[Notify me]"),
        ("<label><input type=checkbox checked>Gift</label>", "[x] Gift"),
        ("<textarea>Dear all</textarea>", "[Dear all]"),
        ("<noscript><p>Closed today</p></noscript>", "Closed today"),
        ("<details><summary>More</summary>Two left</details>", "Two left"),
        ('<x-a><template shadowrootmode="open"><p>Inside</p></template></x-a>', "Inside"),
        ("<body><form><h1>All</h1><p>of it</p></form>", "# All\n\nof it"),
        ('<body style="display:none"><h1>Revealed</h1>', "# Revealed"),
        ("<del>30</del> <b>19</b><sup>99</sup> $<span>5</span><span>.50</span>", "~~30~~ 19^99 $5.50"),
        ("<table><tr><th>a<th>b<tr><td>1|2<td>3</table>", "| a | b |\n| --- | --- |\n| 1\\|2 | 3 |"),
        ("<table><tr><td><table><tr><th>a<tr><td>1</table></table>", "| a |\n| --- |\n| 1 |"),
        ("<pre>if a[0]:\n    re(r'\\[')</pre>", "```\nif a[0]:\n    re(r'\\[')\n```"),
        ("<p>a_b * &lt;c&gt; C:\\d</p>", "a_b * <c> C:\\d"),
        ("<p>In stock</p><p hidden>Sold out</p>", "In stock\n\n[hidden text]\n\nSold out"),
        ('<p>Open<img hidden alt="Closed"></p>', "Open\n\n[hidden text]\n\n(image: Closed)"),
        ("<nav><a href=/>Home</a><main>Left open</main>", "Left open"),
    ],
)
def test_what_a_browser_shows_arrives_as_text(html, shown):
    assert shown in page(html)


def test_an_xhtml_element_that_closes_itself_hides_nothing():
    assert "Open" in page(
        '<html><head><script src="a.js"/></head><body><p>Open</p></body></html>', xhtml=True
    )


def test_a_page_without_a_main_element_starts_at_its_heading_if_that_is_far_down():
    text = page(f"<title>Kettle - Acme</title><h1>Acme</h1>{PROSE * 20}<h1>Acme Kettle</h1><p>49.90</p>")
    assert "\n\n# Acme Kettle\n\n49.90\n\n[above the main content]\n\n# Acme" in text


def test_a_page_that_scripts_draw_says_so_and_shows_what_it_declares():
    product = {"name": "Kettle", "sku": "K1", "offers": {"price": 49.9, "availability": "http://x/SoldOut"}}
    text = page(f'<script type="application/ld+json">{json.dumps(product)}</script><div id="app"></div>')
    assert "Kettle: price 49.9, availability SoldOut" in text
    assert "may need JavaScript" in text
    assert '"sku": "K1"' in text


async def test_what_is_left_out_is_named_and_can_be_asked_for(site):
    menu = "".join(f'<a href="/c/{n}">Category {n}</a> ' for n in range(1000))
    html = f'<nav>{menu}</nav><main>{PROSE}</main><nav><a href="/2">Older</a></nav><script>stock=7</script>'
    text = await site.shown(html)
    assert "Category" not in text
    assert f"[Older]({site.url}/2)" in text
    assert 'find="[navigation]"; scripts (raw=true)' in text
    assert (await site.shown(html, find="[navigation]")).count("Category") == 1000
    assert f"[Category 777]({site.url}/c/777)" in await site.shown(html, find="category  777")
    assert "stock=7" in await site.shown(html, find="stock=")
    assert await site.shown(html, raw=True) == html
    assert '<a href="/c/5">' in await site.shown(html, raw=True, find="Category 5<")
    assert "nowhere" in await site.shown(html, find="teapot")


MENU = "".join(f'<li><a href="/c/{n}">Category {n}</a>' for n in range(1000))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("<header>%s</header>", ""),
        (f"<header><p>%s</p>{PROSE * 200}</header>", ""),
        (f"<nav><p>%s</p><ul>{MENU}</ul></nav>", ""),
        ("", "<aside>%s</aside>"),
        ("", "<dialog open>%s</dialog>"),
        ("".join(f"<p hidden>Tip {n}</p>" for n in range(500)), "<div role=dialog>%s</div>"),
        ("", f"<footer><ul>{MENU}</ul><p>%s</p></footer>"),
    ],
    ids=["header", "long header", "menu", "aside", "dialog", "pop-up", "footer"],
)
def test_a_notice_beside_long_content_is_in_the_first_result(before, after):
    rows = "".join(f"<p>Incident {n} was resolved.</p>" for n in range(3000))
    text = page(f"{before}<main><h1>History</h1>{rows}</main>{after}".replace("%s", "Payments are down"))
    assert text.index("# History") < text.index("Payments are down") < PAGE_CHARS
    assert re.findall(r"Incident (\d+)", text) == [str(n) for n in range(3000)]


async def test_a_price_that_only_an_attribute_holds_is_shown_or_can_be_asked_for(site):
    assert "price: 49.90" in await site.shown(f'{PROSE}<span itemprop="price" content="49.90"></span>')
    html = f'{PROSE}<div data-price="49.90"></div>'
    assert "data attributes (raw=true)" in await site.shown(html)
    assert "49.90" in await site.shown(html, find="price")


async def test_a_site_that_negotiates_gives_what_a_browser_gets(site):
    async def negotiate(request):
        if request.headers["Accept"].startswith("application/json"):
            return web.json_response({"id": 7})
        return web.Response(text="<h1>Sold out</h1>", content_type="text/html")

    site.routes["/a/doc"] = negotiate
    assert (await site.get()).text == "# Sold out"


async def test_find_reaches_past_the_cut(site):
    log = "All is well.\n" * 200_000 + "ERROR disk full\n"
    assert "find searches all of it" in (await site.shown(log, "text/plain"))[:200]
    found = await site.shown(log, "text/plain", find="error")
    assert "ERROR disk full" in found
    assert len(found) < 1000


WRAPPERS = """div p span b a ul li table tr td th caption h1 h2 nav main footer article form button label pre
    code details summary noscript blockquote dl dt dd figure center sup video x-y""".split()  # noqa: SIM905


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["<%s>", "</%s>", "<%s hidden>"]), st.sampled_from(WRAPPERS))))
def test_no_word_or_link_is_lost_however_tags_are_nested(tags):
    html = "".join(f'{form % tag} w{n}w <a href="/{n}/">l{n}l</a> ' for n, (form, tag) in enumerate(tags))
    text = page(html)
    for n in range(len(tags)):
        assert all(part in text for part in (f"w{n}w", f"l{n}l", f"https://example.org/{n}/")), html


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text())
def test_a_link_is_requested_exactly_as_it_is_shown(path):
    link = link_target(f"/x{path}", "https://example.org/")
    assert re.fullmatch(r"""https://example\.org/[^\s()<>\[\]"'|]*""", link)
    assert absolute(link) == link


async def test_a_feed_is_read_whatever_its_format_label_or_flaws(site):
    documents = [
        RSS,
        ATOM,
        RDF,
        json.dumps(JSON_FEED | {"items": [{"title": "Spring tide", "url": "/tides/1"}]}),
        f"\n\n  {RSS}",
        f"\ufeff{RSS}",
        RSS.replace("UTF-8", "UTF-16").encode("utf-16"),
        RSS.replace("?>", '?><?xml-stylesheet href="a.xsl"?><!-- <html> -->'),
        RSS.replace("Tides", "Tides & more&nbsp;"),
        RSS.removesuffix("</channel></rss>"),
    ]
    for label in ("text/html", "application/octet-stream", "text/plain", "application/xml", ""):
        for document in documents:
            assert f"## Spring tide\n{site.url}/tides/1" in await site.shown(document, label), (
                label,
                document,
            )
    assert "## Spring tide" in await site.shown(f"<br /><b>Warning</b>: old<br />\n{RSS}", "text/html")
    assert "/tides/1?a=1&copy=2" in await site.shown(RSS.replace("/1<", "/1?a=1&copy=2<"), "text/xml")
    assert "malformed" in await site.shown(documents[-1], "text/xml")


async def test_a_feeds_entry_loses_nothing_that_a_reader_would_show(site):
    rss = """<rss version="2.0" xmlns:content="http://purl.org/rss/1.0/modules/content/"
    xmlns:dc="http://purl.org/dc/elements/1.1/" xmlns:media="http://search.yahoo.com/mrss/" xmlns:job="urn:j">
    <channel><title>Tides</title><item><title>Ebb &amp; flow</title><guid>https://example.org/1</guid>
    <description>Teaser</description><dc:creator>The harbour office</dc:creator><category>Sea</category>
    <content:encoded><![CDATA[<p>See <a href="/chart">the chart</a><img src="/c.png" title="Joke"></p>]]>
    </content:encoded><comments>https://example.org/1/talk</comments><job:salary>90k</job:salary>
    <enclosure url="https://example.org/1.mp3" type="audio/mpeg"/>
    <media:content url="https://example.org/1.mp4"><media:description>Waves</media:description></media:content>
    </item></channel></rss>"""
    item = {
        "title": "Ebb & flow",
        "url": "https://example.org/1",
        "summary": "Teaser",
        "content_html": '<p>See <a href="/chart">the chart</a><img src="/c.png" title="Joke"></p>',
        "authors": [{"name": "The harbour office"}],
        "tags": ["Sea"],
        "attachments": [{"url": "https://example.org/1.mp3"}],
    }
    shared = ["## Ebb & flow\nhttps://example.org/1\n", "Teaser", f"[the chart]({site.url}/chart)", "Joke"]
    shared += [f"{site.url}/c.png", "Author: The harbour office", "Categories: Sea", "example.org/1.mp3"]
    text = await site.shown(rss, "application/rss+xml")
    assert [part for part in [*shared, "/1/talk", "90k", "/1.mp4", "Waves"] if part not in text] == []
    text = await site.shown(json.dumps(JSON_FEED | {"items": [item]}), "application/feed+json")
    assert [part for part in shared if part not in text] == []


async def test_pages_and_data_are_known_by_their_content(site):
    for label in ("", "application/octet-stream", "text/plain", "application/xhtml+xml", "text/xml"):
        assert await site.shown("<!DOCTYPE html><html><body><h1>Open</h1></body></html>", label) == "# Open"
    for data in ('{"a": "<b>x</b>"}', "a,b\n1,2\n", '<?xml version="1.0"?><level>3</level>'):
        for label in ("text/html", "application/octet-stream", "application/x-unheard-of"):
            assert await site.shown(data, label) == data


async def test_an_error_status_comes_with_its_body(site):
    site.serve("/health", '{"db": "down"}', "application/json", 503, {"Retry-After": "30"})
    site.serve("/image", PNG, status=500)
    output = await site.get("/health")
    assert output.is_error
    assert output.text.endswith('answered 503 Service Unavailable.\nRetry-After: 30\n{"db": "down"}')
    assert "answered 500" in (await site.get("/image")).text


async def test_an_empty_answer_says_so(site):
    site.serve("/ping", status=204)
    assert (await site.get("/ping")).text.endswith("answered 204 No Content, with an empty body.")


async def test_text_is_decoded_as_a_browser_would(site):
    csv = "name;price\nCafé crème;3 €\nMüller\u2019s Brötchen;2 €\n"
    for encoding, label in [
        ("cp1252", "text/csv"),
        ("cp1252", "text/csv; charset=ISO-8859-1"),
        ("utf-16", "application/vnd.ms-excel"),
        ("utf-16", "text/csv; charset=utf-8"),
        ("utf-16-le", "text/csv; charset=utf-16"),
        ("utf-8-sig", "text/csv; charset=iso-8859-1"),
    ]:
        text = await site.shown(csv.encode(encoding), label)
        assert text.endswith(csv)
        assert "\ufeff" not in text
    assert await site.shown(b'<meta charset="iso-8859-1"><p>5 \x80', "text/html") == "5 €"
    assert "Open" in await site.shown(b"<p>\x01\x02\x03\x04\x05 Open</p>")
    feed = RSS.replace("UTF-8", "koi8-r").replace("Tides", "Прилив")
    assert (await site.shown(feed.encode("koi8-r"), "text/xml")).startswith("# Прилив")


async def test_a_doubtful_decoding_is_pointed_out(site):
    assert "may be wrong" in await site.shown(b"caf\xe9 au lait", "text/plain; charset=utf-8")
    assert "looks like utf-8" in await site.shown("café au lait", "text/plain; charset=latin1")


async def test_binary_content_is_an_error_that_names_its_kind_whatever_its_label(site):
    for body, kind in [
        (b"\x1f\x8b\x08" + bytes(range(256)), "gzip"),
        (b"PK\x03\x04" + bytes(range(256)), "zip"),
    ]:
        for label in ("text/html; charset=utf-8", "text/plain", "application/octet-stream"):
            site.serve("/a/doc", body, label)
            output = await site.get(raw=True)
            assert output.is_error
            assert kind in output.text


async def test_every_compression_that_is_offered_is_read(site):
    for name, compress in {"gzip": gzip.compress, "br": brotli.compress, "zstd": zstd.compress}.items():
        site.serve("/a/doc", compress(b"Open."), "text/plain", headers={"Content-Encoding": name})
        assert (await site.get()).text == "Open."
        assert name in site.requests[-1].headers["Accept-Encoding"]


async def test_a_redirect_keeps_its_cookies_and_names_where_it_ended(site):
    site.serve("/in", status=302, headers={"Location": "/out?sig=a%2Fb%7E", "Set-Cookie": "seen=a/b="})
    site.serve("/out", "Welcome.")
    assert (await site.get("/in")).text == f"[Redirected to {site.url}/out?sig=a%2Fb%7E ]\nWelcome."
    assert site.requests[-1].raw_path == "/out?sig=a%2Fb%7E"
    assert site.requests[-1].headers["Cookie"] == "seen=a/b="
    await site.get("/out")
    assert "Cookie" not in site.requests[-1].headers


async def test_a_url_is_quoted_only_where_it_must_be(site):
    site.serve("*", "Open.")
    assert (await site.get("/a b/é/%2F%41?q=a b&r=%3a+,[]#top")).text == "Open."
    assert site.requests[-1].raw_path == "/a%20b/%C3%A9/%2F%41?q=a%20b&r=%3a+,[]"


async def test_a_pathological_document_gives_its_text(site):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    for document in (
        "<div>" * 2000 + "Spring tide",
        "<div>" * 100_000 + "Spring tide" + "</div>" * 100_000,
        "<table>" + "<tr><td>a<td>b" * 70_000 + "<tr><td>Spring tide",
        "<table><tr>" + "<td colspan=1000 rowspan=1000>a" * 100 + "<tr><td>Spring tide",
        RSS.replace("?>", f'?><!DOCTYPE rss [<!ENTITY e0 "ha">{entities}]>').replace("Tides", "&e10;"),
    ):
        assert "Spring tide" in await site.shown(document, "text/html")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a worker's memory")
async def test_a_document_that_expands_without_end_is_an_error_and_the_next_is_read(site):
    # A parser opens each of these again in every paragraph.
    site.serve("/a/doc", "<p>" + "".join(f"<b id={n}>" for n in range(4000)) + "<p>x" * 100_000)
    output = await site.get()
    assert output.is_error
    assert "too complex to convert. raw=true" in output.text
    assert await site.shown("<p>Open.") == "Open."


async def test_slow_fetches_wait_their_turn_untimed_and_hold_up_no_other_schedule(
    site, tmp_path, monkeypatch
):
    async def hang(request):
        await anyio.sleep_forever()

    async def many():
        outputs.extend(await site.bench.together(site.toolset, "fetch", [{"url": f"{site.url}/slow"}] * 40))

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    outputs = []
    site.routes["/slow"] = hang
    site.serve("/quick", "Open.")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(many)
        await until(lambda: len(site.requests) == 32)
        assert (
            await site.bench.call(site.toolset_of("other"), "fetch", url=f"{site.url}/quick")
        ).text == "Open."
        assert len(site.requests) == 33
        site.serve("/slow", "At last.")
        site.bench.ahead += (await site.bench.tools(site.toolset))["fetch"].timeout
    assert [output.text for output in outputs if not output.is_error] == ["At last."] * 8
    assert list(tmp_path.glob("warmcron-fetch-*")) == []


@pytest.mark.skipif("WARMCRON_TEST_PAGES" not in os.environ, reason="WARMCRON_TEST_PAGES is not set")
def test_the_price_on_real_shop_pages_reaches_the_model():
    found = measure(Path(os.environ["WARMCRON_TEST_PAGES"]))
    assert found.in_first_result >= 0.85 * found.pages
    assert found.reachable >= 0.97 * found.pages
    assert found.median_chars <= 20_000
