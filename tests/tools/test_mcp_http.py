"""Servers at a URL: both transports, and what people are told when one refuses."""

import json
import math
import socket
from contextlib import asynccontextmanager

import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.tools.bench import until
from tests.tools.stdio_server import answer
from warmcron.errors import WarmcronError

pytestmark = pytest.mark.anyio

TOKEN = "a-token-of-the-desk"


class Desk:
    """Speaks one transport. While `refusing` is a status, it answers with that and quotes the request."""

    def __init__(self, transport, refusing=None, to_a_post=405):
        self.transport, self.refusing, self.to_a_post = transport, refusing, to_a_post
        self.session, self.stream, self.streams_closed = "first", None, 0

    async def handle(self, request):
        if self.refusing:
            said = f"No: {request.headers['authorization']} at {request.path_qs}"
            return web.Response(status=self.refusing, text=said)
        if self.transport == "sse" and request.path != "/messages":
            if request.method == "POST" and self.to_a_post != 200:
                return web.Response(status=self.to_a_post)
            return await self._events(request)
        if request.method != "POST":
            return web.Response(status=405)
        if request.headers.get("mcp-session-id", self.session) != self.session:
            return web.Response(status=400, text="Bad Request: No valid session ID provided")
        message = await request.json()
        if "id" not in message:
            return web.Response(status=202)
        reply = {"jsonrpc": "2.0", "id": message["id"]}
        reply |= answer(message["method"], message.get("params") or {}, self.session)
        if self.transport == "sse":
            await self.stream.send(reply)
            return web.Response(status=202)
        return web.json_response(reply, headers={"mcp-session-id": self.session})

    async def _events(self, request):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        self.stream, replies = anyio.create_memory_object_stream(math.inf)
        with self.stream, replies:
            await response.write(b"event: endpoint\ndata: /messages\n\n")
            async for reply in replies:
                await response.write(f"event: message\ndata: {json.dumps(reply)}\n\n".encode())
        await response.write_eof()
        self.streams_closed += 1
        return response


def toolset_at(bench, url):
    bench.environment["TOKEN"] = TOKEN
    table = f'[mcp.s]\nurl = "{url}?key=${{TOKEN}}"\nheaders.Authorization = "Bearer ${{TOKEN}}"'
    return bench.toolset('tools = ["s"]', table)


@asynccontextmanager
async def serving(handle):
    server = RawTestServer(handle, host="127.0.0.1")
    await server.start_server(shutdown_timeout=0.01)  # it would wait minutes for an open stream
    try:
        yield server
    finally:
        await server.close()


@pytest.mark.parametrize(("path", "to_a_post"), [("/sse", 405), ("/sse", 200), ("/mcp", 405), ("/", 404)])
async def test_a_server_that_speaks_only_sse_connects_with_no_setting(bench, path, to_a_post):
    async with serving(Desk("sse", to_a_post=to_a_post).handle) as server:
        assert (await bench.call(toolset_at(bench, server.make_url(path)), "s__look")).text == "first"


async def test_a_newer_server_is_reached_at_an_address_that_ends_in_sse(bench):
    async with serving(Desk("streamable").handle) as server:
        assert (await bench.call(toolset_at(bench, server.make_url("/sse")), "s__look")).text == "first"


@pytest.mark.parametrize(("transport", "path"), [("streamable", "/mcp"), ("sse", "/sse")])
async def test_a_socks_proxy_is_named_where_it_applies_and_is_harmless_elsewhere(
    bench, monkeypatch, transport, path
):
    monkeypatch.setenv("all_proxy", "socks5://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", "")
    async with serving(Desk(transport).handle) as server:
        toolset = toolset_at(bench, server.make_url(path))
        with pytest.raises(WarmcronError, match="must name an HTTP proxy"):
            await bench.tools(toolset)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert (await bench.call(toolset, "s__look")).text == "first"


async def test_a_server_is_reached_through_the_proxy_in_all_proxy(bench, monkeypatch):
    async with serving(Desk("streamable").handle) as proxy:  # which answers for any address
        monkeypatch.setenv("all_proxy", f"127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", "")
        assert (await bench.call(toolset_at(bench, "http://127.0.0.1:1/mcp"), "s__look")).text == "first"


async def test_a_call_after_an_sse_server_has_closed_its_stream_connects_again(bench):
    desk = Desk("sse")
    async with serving(desk.handle) as server:
        toolset = toolset_at(bench, server.make_url("/sse"))
        look = (await bench.tools(toolset))["s__look"]
        desk.stream.close()
        await until(lambda: desk.streams_closed)
        await bench.toolbox.call(toolset, look, {})  # this one may be under way when the close is noticed
        assert (await bench.toolbox.call(toolset, look, {})).text == "first"


async def test_a_session_that_is_refused_with_400_is_replaced(bench):
    desk = Desk("streamable")
    async with serving(desk.handle) as server:
        toolset = toolset_at(bench, server.make_url("/mcp"))
        look = (await bench.tools(toolset))["s__look"]
        desk.session = "second"
        assert (await bench.toolbox.call(toolset, look, {})).text == "second"


@pytest.mark.parametrize(("transport", "path"), [("streamable", "/mcp"), ("sse", "/sse")])
@pytest.mark.parametrize(
    ("status", "advice"), [(401, "headers"), (403, "allowed"), (404, "url"), (429, "later"), (503, "later")]
)
async def test_a_refusal_has_its_status_and_what_to_do_and_no_secret(
    bench, capfd, transport, path, status, advice
):
    desk = Desk(transport, refusing=status)
    async with serving(desk.handle) as server:
        toolset = toolset_at(bench, server.make_url(path))
        with pytest.raises(WarmcronError) as at_connect:
            await bench.tools(toolset)
        desk.refusing = None
        look = (await bench.tools(toolset))["s__look"]
        desk.refusing = status
        at_call = await bench.toolbox.call(toolset, look, {})
        desk.refusing = None
        assert (await bench.toolbox.call(toolset, look, {})).text == "first"
    assert at_call.is_error
    for said in (str(at_connect.value), at_call.text):
        assert all(words in said for words in (f"HTTP {status}", advice, "It said: No")), said
        assert TOKEN not in said
    assert TOKEN not in capfd.readouterr().err


@pytest.mark.parametrize("path", ["/mcp", "/sse"])
async def test_an_address_where_nothing_listens_is_said_to_be_unreachable(bench, path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(WarmcronError, match=r"server s .*cannot be reached.*is running"):
            await bench.tools(toolset_at(bench, f"http://127.0.0.1:{reserved.getsockname()[1]}{path}"))


async def test_an_address_of_a_web_page_is_said_to_be_one(bench):
    async def page(request):
        return web.Response(text="<h1>Sign in</h1>", content_type="text/html")

    async with serving(page) as server:
        with pytest.raises(WarmcronError, match=r"web page.*url"):
            await bench.tools(toolset_at(bench, server.make_url("/")))
