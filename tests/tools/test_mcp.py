import json
import os
import shutil
import socket
import subprocess
import sys
from base64 import b64encode
from contextlib import contextmanager
from pathlib import Path

import anyio
import msgspec
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.tools.bench import running, until
from tests.tools.stdio_server import answer
from warmcron.errors import WarmcronError
from warmcron.tools.process_pool import IDLE_TIME
from warmcron.tools.tool import Kind

pytestmark = pytest.mark.anyio

SERVER = Path(__file__).with_name("stdio_server.py")
HTTP_SERVER = """
    import os, socket, sys, uvicorn
    from mcp.server.mcpserver import Context, MCPServer

    server = MCPServer("remote")

    @server.tool()
    def whoami(context: Context) -> str:
        return context.request_context.request.headers["authorization"]

    @server.tool()
    def crash() -> str:
        os._exit(1)

    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
"""


def stdio(bench, schedule='tools = ["s"]', more="", order="forwards", name="job"):
    """The server runs behind a shell wrapper, and has a child of its own."""
    argv = ["sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-S", str(SERVER), order]
    return bench.toolset(schedule, f"[mcp.s]\ncommand = {json.dumps(argv)}\n{more}", name)


async def processes(bench, toolset):
    return [int(pid) for pid in (await bench.call(toolset, "s__look")).text.split()]


@contextmanager
def http_server(bench, port=0):
    with socket.create_server(("127.0.0.1", port)) as listener:
        argv = [sys.executable, bench.write("remote.py", HTTP_SERVER), str(listener.fileno())]
        process = subprocess.Popen(argv, pass_fds=[listener.fileno()], env=bench.environment)
        port = listener.getsockname()[1]
    with process:
        try:
            yield port
        finally:
            process.kill()


async def test_tools_are_the_same_bytes_in_whatever_order_the_server_gives_them(bench):
    forwards = await bench.toolbox.describe(stdio(bench))
    backwards = await bench.toolbox.describe(stdio(bench, order="backwards"))
    assert len(forwards) == 6
    assert msgspec.json.encode(forwards) == msgspec.json.encode(backwards)


@pytest.mark.parametrize("paging", ["empty-is-second", "empty-is-last", "empty-is-last-and-refused"])
async def test_every_tool_is_listed_whatever_a_server_means_by_an_empty_cursor(bench, paging):
    tools = await bench.toolbox.describe(stdio(bench, order=paging))
    assert [tool.left_out for tool in tools] == [""] * 6


async def test_a_server_that_is_stopped_first_sees_its_input_end(bench):
    toolset = stdio(bench, order="saves")
    pids = await processes(bench, toolset)
    await bench.toolbox.release(toolset)
    assert (bench.root / "saved").exists()
    assert running(*pids) == []


async def test_a_call_that_ran_is_no_error_though_its_result_breaks_the_servers_own_schema(bench):
    output = await bench.call(stdio(bench, order="mistyped"), "s__env")
    assert not output.is_error, output.text


async def test_hints_are_respected_and_an_odd_name_still_reaches_its_tool(bench):
    toolset = stdio(bench, more="approval = true")
    tools = await bench.tools(toolset)
    (odd,) = [name for name in tools if name.startswith("s__set_flag_")]
    traits = [(tools[name].read_only, tools[name].idempotent) for name in ("s__look", odd, "s__fail")]
    assert traits == [(True, True), (False, True), (False, False)]
    assert all(tool.approval for tool in tools.values())
    assert (await bench.call(toolset, odd)).text == "set.flag"
    assert (await bench.call(toolset, "s__fail")).is_error


async def test_a_schedule_that_lists_one_tool_of_a_server_gets_no_other(bench):
    other = (await bench.tools(stdio(bench)))["s__env"]
    toolset = stdio(bench, 'tools = ["s__look"]')
    assert list(await bench.tools(toolset)) == ["s__look"]
    assert "may run" in (await bench.toolbox.call(toolset, other, {})).text
    with pytest.raises(WarmcronError, match=r'server s .*Did you mean "s__look"'):
        await bench.tools(stdio(bench, 'tools = ["s__lok"]'))


async def test_a_deferred_server_brings_tool_search(bench):
    tools = await bench.tools(stdio(bench, 'tools = ["s", "fetch"]\noptions.deferred = ["s"]'))
    loaded = [name for name, tool in tools.items() if not tool.definition.get("defer_loading")]
    assert loaded == ["fetch", "tool_search_tool_bm25"]
    assert tools["tool_search_tool_bm25"].kind is Kind.SERVER


async def test_a_server_gets_its_secrets_and_not_the_api_key(bench):
    bench.environment["TOKEN"] = "server-token"
    seen = json.loads((await bench.call(stdio(bench, more='secrets = ["TOKEN"]'), "s__env")).text)
    assert seen["TOKEN"] == "[secret]"
    assert "ANTHROPIC_API_KEY" not in seen


async def test_a_server_gets_plain_values_which_are_not_masked(bench):
    toolset = stdio(bench, more='env = { DESK_URL = "https://desk.example.com", PAGE = 5 }')
    seen = json.loads((await bench.call(toolset, "s__env")).text)
    assert (seen["DESK_URL"], seen["PAGE"]) == ("https://desk.example.com", "5")


async def test_a_server_is_reused_only_under_the_same_policy(bench):
    first = await processes(bench, stdio(bench))
    assert await processes(bench, stdio(bench)) == first
    assert await processes(bench, stdio(bench, more='env.REGION = "eu"')) != first


def scripted(bench, reply):
    bench.write("replies.json", json.dumps({"tools/list": [{"name": "it"}], "it": reply}))
    return stdio(bench)


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("content", "data", "shown"),
    [
        ([text("Found 2.")], {"ids": [7, 8]}, 'Found 2.\n{"ids": [7, 8]}'),
        ([], {"ids": [7]}, '{"ids": [7]}'),
        (None, [7], "[7]"),
        ([text('{\n"b": 2, "a": 1}')], {"a": 1, "b": 2}, '{\n"b": 2, "a": 1}'),
        ([text("Found."), text('{"a":1}')], {"a": 1}, 'Found.\n{"a":1}'),
        ([text("Hello")], {"result": "Hello"}, "Hello"),
        ([text('{"a":1}'), text('{"a":2}')], {"result": [{"a": 1}, {"a": 2}]}, '{"a":1}\n{"a":2}'),
        ([text("2")], {"open": 2}, '2\n{"open": 2}'),
    ],
)
async def test_structured_content_reaches_the_model_once(bench, content, data, shown):
    toolset = scripted(bench, {"result": {"content": content, "structuredContent": data}})
    assert (await bench.call(toolset, "s__it")).text == shown


async def test_each_part_of_a_result_is_shown_or_named_however_odd_its_neighbours(bench):
    image = {"type": "image", "mimeType": "image/png", "data": "QUJD" * 100}
    content = [
        text("Cut in an emoji \ud83d"),
        {"type": "resource_link", "name": "q3", "uri": "file:///q3.csv", "description": "Third quarter"},
        {"type": "resource", "resource": {"uri": "note://1", "text": "Embedded words"}},
        {"type": "resource", "resource": {"uri": "note://2", "blob": b64encode(b"Encoded words").decode()}},
        {"type": "resource", "resource": {"uri": "note://3", "blob": b64encode(bytes(range(256))).decode()}},
        image,
        {"type": "table", "rows": ["Unknown kind"]},
        {"type": "text", "text": 1234},
        None,
    ]
    toolset = scripted(bench, {"result": {"content": content, "structuredContent": {"n": 1, "shot": image}}})
    output = await bench.call(toolset, "s__it")
    expected = ["Cut in an emoji", "file:///q3.csv", "Third quarter", "note://1", "Embedded words"]
    expected += ["Encoded words", "note://3", "image/png; size: 300", "Unknown kind", "1234", '"n": 1']
    assert [words for words in expected if words not in output.text] == []
    assert "QUJD" not in output.text
    assert not output.is_error


async def test_the_data_of_an_error_reaches_the_model(bench):
    toolset = scripted(bench, {"error": {"code": -32602, "message": "Bad input", "data": {"field": "since"}}})
    output = await bench.call(toolset, "s__it")
    assert output.is_error
    assert 'Bad input\n{"field": "since"}' in output.text


async def test_calls_fail_while_a_server_is_down_and_work_when_it_is_back(bench):
    toolset = stdio(bench)
    tools = await bench.tools(toolset)
    first = await processes(bench, toolset)
    down = bench.write("down", "")
    assert (await bench.toolbox.call(toolset, tools["s__crash"], {})).is_error
    assert not running(*first)
    output = await bench.toolbox.call(toolset, tools["s__look"], {})
    assert output.is_error
    assert "The database is away." in output.text
    with pytest.raises(WarmcronError, match="MCP server s "):
        await bench.tools(toolset)
    down.unlink()
    assert not (await bench.toolbox.call(toolset, tools["s__look"], {})).is_error
    assert await bench.tools(toolset) == tools


async def test_cancelling_ends_a_server_with_its_grandchildren_and_spares_another_schedules(bench):
    other = stdio(bench, name="other")
    theirs = await processes(bench, other)
    await bench.cancelled(stdio(bench), "s__hang")
    assert not running(*await bench.pids())
    assert await processes(bench, other) == theirs


async def test_a_timeout_ends_a_server_and_the_next_call_gets_a_new_one(bench):
    toolset = stdio(bench)
    assert "timed out" in (await bench.timed_out(toolset, "s__hang")).text
    assert not running(*await bench.pids())
    assert running(*await processes(bench, toolset))


async def test_a_call_that_shares_a_server_with_a_cancelled_one_gets_an_error_and_does_not_hang(bench):
    toolset = stdio(bench)
    outputs = []

    async def second():
        outputs.append(await bench.call(toolset, "s__hang"))

    with anyio.fail_after(60):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(second)
            await bench.pids()
            with anyio.move_on_after(0.1):
                await bench.call(toolset, "s__look")
    assert outputs[0].is_error


async def test_a_server_that_never_answers_is_named_and_stopped(bench):
    toolset = bench.toolset(
        'tools = ["s"]', '[mcp.s]\ncommand = ["sh", "-c", "echo $$ > pids; exec sleep 600"]'
    )
    with pytest.RaisesGroup(pytest.RaisesExc(WarmcronError, match="server s .*timed out")):
        await bench.timed_out(toolset, "s__look")
    assert not running(*await bench.pids())


async def test_a_server_stops_when_idle_when_released_and_when_the_toolbox_closes(folder):
    toolset = stdio(folder)
    async with folder.toolbox:
        idle = await processes(folder, toolset)
        folder.ahead += IDLE_TIME
        await until(lambda: not running(*idle))
        released = await processes(folder, toolset)
        await folder.toolbox.release(toolset)
        assert not running(*released)
        last = await processes(folder, toolset)
    assert not running(*last)


async def test_an_http_server_gets_its_headers_and_is_reached_again_after_a_crash(bench):
    bench.environment["TOKEN"] = "http-token"
    with http_server(bench) as port:
        table = f'[mcp.r]\nurl = "http://127.0.0.1:{port}/mcp"\nheaders.Authorization = "Bearer ${{TOKEN}}"'
        toolset = bench.toolset('tools = ["r"]', table)
        whoami = (await bench.tools(toolset))["r__whoami"]
        assert "http-token" not in toolset.model_dump_json()
        assert (await bench.call(toolset, "r__whoami")).text == "Bearer [secret]"
        assert (await bench.call(toolset, "r__crash")).is_error
    assert (await bench.toolbox.call(toolset, whoami, {})).is_error
    with http_server(bench, port):
        assert (await bench.toolbox.call(toolset, whoami, {})).text == "Bearer [secret]"


async def test_a_call_that_a_restarted_http_server_turns_away_is_made_once_on_a_new_session(bench):
    session = "first"
    calls = []

    async def handle(request):
        if request.method != "POST":
            return web.Response(status=405)
        if request.headers.get("mcp-session-id", session) != session:
            return web.Response(status=404)
        message = await request.json()
        if "id" not in message:
            return web.Response(status=202)
        if message["method"] == "tools/call":
            calls.append(session)
        reply = answer(message["method"], message.get("params") or {}, session)
        headers = {"mcp-session-id": session} if message["method"] == "initialize" else {}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], **reply}, headers=headers)

    async with RawTestServer(handle, host="127.0.0.1") as server:
        toolset = bench.toolset('tools = ["s"]', f'[mcp.s]\nurl = "{server.make_url("/")}"')
        assert (await bench.call(toolset, "s__look")).text == "first"
        session = "second"
        assert (await bench.call(toolset, "s__look")).text == "second"
    assert calls == ["first", "second"]


async def test_the_reference_time_server_works(bench):
    program = os.environ.get("WARMCRON_TEST_MCP_TIME") or shutil.which("mcp-server-time")
    if not program:
        pytest.skip("install mcp-server-time on PATH, or set WARMCRON_TEST_MCP_TIME to its program")
    toolset = bench.toolset('tools = ["time"]', f"[mcp.time]\ncommand = {json.dumps([program])}")
    assert list(await bench.tools(toolset)) == ["time__convert_time", "time__get_current_time"]
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    assert "21:00:00+09:00" in (await bench.call(toolset, "time__convert_time", time="12:00", **zones)).text
    assert (await bench.call(toolset, "time__get_current_time", timezone="Nowhere/Land")).is_error
