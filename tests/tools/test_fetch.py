import gzip
from types import SimpleNamespace

import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from warmcron.errors import WarmcronError
from warmcron.tools.hosts import FetchPolicy, Reach, hosts_named, is_public, reach_of

pytestmark = pytest.mark.anyio

PARAGRAPH = "The café by the harbour opens again on Monday, after a winter of repairs to its roof. " * 4
PAGE = f"""<html><head><script>track()</script></head><body><nav><a href="/login">Log in</a></nav>
<article><h1>Harbour news</h1><p>{PARAGRAPH}See <a href="/more">the plan</a>.</p></article></body></html>"""
FEED = """<?xml version="1.0"?><rss version="2.0"><channel><title>Tides</title>
<item><title>Spring tide</title>
<link>/tides/1</link><pubDate>Mon, 04 Jan 2027 07:00:00 GMT</pubDate>
<description>&lt;b&gt;High&lt;/b&gt; water</description></item></channel></rss>"""
SWOLLEN = {"Content-Type": "text/plain", "Content-Encoding": "gzip"}
DOCUMENTS = {
    "/page": ("text/html; charset=iso-8859-1", PAGE.encode("latin-1")),
    "/feed": ("application/rss+xml", FEED.encode()),
    "/xml": ("application/xml", b"<level>3</level>"),
    "/json": ("application/json", '{"café": 1}'.encode()),
    "/mislabelled": ("text/plain; charset=utf8mb4", "café".encode()),
    "/image": ("image/png", b"\x89PNG"),
}


@pytest.fixture
async def site(bench):
    seen = []

    async def handle(request):
        seen.append(request.path)
        if request.path == "/go":
            return web.Response(status=302, headers={"Location": request.query.get("to", "/go")})
        if request.path == "/swollen":
            return web.Response(body=gzip.compress(b"0" * 20_000_000), headers=SWOLLEN)
        if request.path == "/strict":
            return web.Response(text="Open.", headers={"Content-Security-Policy": "a" * 20_000})
        if request.path == "/slow":
            bench.write("pids", "\n")
            await anyio.sleep_forever()
        if request.path not in DOCUMENTS:
            return web.Response(status=404)
        media_type, body = DOCUMENTS[request.path]
        return web.Response(body=body, headers={"Content-Type": media_type})

    async with RawTestServer(handle, host="127.0.0.1") as server:
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.port}", port=server.port, seen=seen)


def fetcher(bench, hosts='["127.0.0.1"]'):
    return bench.toolset(f'tools = ["fetch"]\noptions.fetch_hosts = {hosts}')


async def test_pages_feeds_and_data_come_back_as_readable_text(bench, site):
    paths = ["/go?to=/page", "/feed", "/xml", "/json"]
    toolset = fetcher(bench)
    page, feed, xml, data = [(await bench.call(toolset, "fetch", url=site.url + path)).text for path in paths]
    assert "The café by the harbour" in page
    assert f"{site.url}/more" in page
    assert "track()" not in page
    assert page.index("The café by the harbour") < page.index(f"[Log in]({site.url}/login)")
    assert feed == f"# Tides\n\n## Spring tide\n{site.url}/tides/1\nMon, 04 Jan 2027 07:00:00 GMT\nHigh water"
    assert (xml, data) == ("<level>3</level>", '{"café": 1}')


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("/absent", "404"),
        ("/image", "image/png"),
        ("/swollen", "too large"),
        ("/go", "redirects more than"),
        ("/go?to=file:///absent", "not an http or https URL"),
    ],
)
async def test_what_cannot_be_read_is_an_error_with_its_cause(bench, site, path, cause):
    output = await bench.call(fetcher(bench), "fetch", url=site.url + path)
    assert output.is_error
    assert cause in output.text


@pytest.mark.parametrize(("path", "text"), [("/mislabelled", "café"), ("/strict", "Open.")])
async def test_an_unknown_charset_or_a_long_header_does_not_hide_a_page(bench, site, path, text):
    assert (await bench.call(fetcher(bench), "fetch", url=site.url + path)).text == text


async def test_a_server_that_never_answers_times_out(bench, site):
    assert "timed out" in (await bench.timed_out(fetcher(bench), "fetch", url=f"{site.url}/slow")).text


@pytest.mark.parametrize("hosts", ["[]", '["*"]'])
@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_private_address_is_refused_before_any_request(bench, site, hosts, host):
    output = await bench.call(fetcher(bench, hosts), "fetch", url=f"http://{host}:{site.port}/json")
    assert "private address" in output.text
    assert site.seen == []


@pytest.mark.parametrize(
    ("hosts", "cause"), [('["127.0.0.1"]', "not among"), ('["127.0.0.1", "*"]', "private address")]
)
async def test_a_redirect_is_checked_like_the_first_url(bench, site, hosts, cause):
    url = f"{site.url}/go?to=http://localhost:{site.port}/json"
    assert cause in (await bench.call(fetcher(bench, hosts), "fetch", url=url)).text
    assert site.seen == ["/go"]


def test_only_addresses_on_the_open_internet_are_public():
    private = """0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.2 169.254.1.1 172.16.0.1 192.0.0.200 192.168.1.1
        224.0.0.1 255.255.255.255 :: ::1 fe80::1%eth0 fc00::1 fec0::1 ff02::1 ::ffff:10.0.0.1
        ::10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::""".split()  # noqa: SIM905
    assert [address for address in private if is_public(address)] == []
    assert all(map(is_public, ["93.184.216.34", "2606:2800::1", "64:ff9b::93.184.216.34"]))


@pytest.mark.parametrize(
    ("host", "port", "reach"),
    [
        ("EXAMPLE.com.", 443, Reach.ANY),
        ("www.example.com", 443, Reach.NONE),
        ("a.example.org", 443, Reach.PUBLIC),
        ("notexample.org", 443, Reach.NONE),
        ("::1", 8080, Reach.ANY),
        ("::1", 22, Reach.NONE),
    ],
)
def test_a_host_list_matches_whole_names_and_ports(host, port, reach):
    assert reach_of(host, port, ["Example.com", "*.example.org", "[::1]:8080"]) is reach


def test_a_host_with_a_sharp_s_does_not_pass_for_the_one_with_ss():
    assert reach_of("straße.example", 443, ["strasse.example"]) is Reach.NONE
    assert reach_of("strasse.example", 443, ["straße.example"]) is Reach.NONE
    assert reach_of("a.xn--strae-oqa.example", 443, ["*.straße.example"]) is Reach.PUBLIC
    with pytest.raises(WarmcronError, match="is not allowed"):
        FetchPolicy((), hosts_named("https://strasse.example/", "")).reach("straße.example", 443)
