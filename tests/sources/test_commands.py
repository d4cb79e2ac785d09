"""Commands and tool calls as sources."""

import sys

import pytest

from tests.sources.support import body_of, shown, watch
from warmcron.simulator.script import Say, tool_use

SERVER = """
from pathlib import Path
from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations

server = MCPServer("desk")

@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
def tickets(queue: str) -> str:
    return Path(queue).read_text()

@server.tool()
def close_all() -> str:
    Path("closed").touch()
    return "Closed."

server.run()
"""


async def test_a_command_gives_its_output_and_then_its_changes(world):
    watch(world, '{ command = ["cat", "list"] }')
    for text, news in [("b\nc\n", "b\nc"), ("b\nc\n", None), ("a\nb\nc\n", "+ a"), ("a\nb\n", "- c")]:
        (world.root / "list").write_text(text)
        assert body_of(await shown(world)) == news


async def test_a_command_gets_its_own_secrets_alone_and_they_are_masked_in_both_streams(world):
    world.environ["TOKEN"] = "source-token"
    script = "echo $WARMCRON_SCHEDULE $TOKEN$ANTHROPIC_API_KEY.; echo err $TOKEN >&2"
    watch(world, f'{{ command = ["sh", "-c", "{script}"], secrets = ["TOKEN"] }}')
    message = await shown(world)
    assert ("job [secret].\n" in message, "standard error: err [secret]" in message) == (True, True)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo half; echo oops >&2; exit 3", "exited with 3. oops"),
        ("exit 1", "exited with 1"),
        ("kill $$", "signal"),
    ],
)
async def test_a_command_that_fails_is_a_failure(world, script, cause):
    watch(world, f'{{ command = ["sh", "-c", "{script}"] }}')
    assert cause in await shown(world)
    assert (await world.run()).reason == "source_failed"


async def test_grep_finding_nothing_is_no_failure(world):
    (world.root / "app.log").write_text("INFO fine\n")
    watch(world, '{ command = ["grep", "ERROR", "app.log"] }')
    assert await shown(world) is None


async def test_a_match_that_would_never_end_is_a_failure(world):
    watch(world, f'{{ command = ["echo", "{"a" * 60}!"], match = "^(a|aa|a{{1,3}})+$" }}')
    assert "Simplify it" in await shown(world)


async def test_a_source_calls_a_tool_that_the_model_does_not_get(world):
    world.configure()
    world.tool("count", lambda n: f"There are {n}.", read_only="true")
    watch(world, '{ tool = "count", input = { n = 3 } }')
    world.script(Say(tool_use("count", n=4)), Say("Done."))
    await world.run()
    first, second = (each.asked for each in world.calls)
    assert (body_of(first.first_text), first.tool_names) == ("There are 3.", ["read_output", "finish"])
    assert second.results[0].is_error
    assert await shown(world) is None


async def test_an_mcp_servers_read_only_tool_is_called_and_no_other(world):
    (world.root / "server.py").write_text(SERVER)
    (world.root / "open").write_text("Ticket 1\n")
    world.configure(f'[mcp.desk]\ncommand = ["{sys.executable}", "server.py"]')
    others = ('{ tool = "desk__close_all" }', '{ tool = "desk__ticket" }', '{ tool = "desk__tickets" }')
    watch(world, '{ tool = "desk__tickets", input = { queue = "open" } }', *others)
    message = await shown(world)
    told = ("Ticket 1", "not marked read-only", "has no tool desk__ticket.", "'queue' is a required")
    assert [each for each in told if each not in message] == []
    assert not (world.root / "closed").exists()


async def test_a_built_in_tool_works_in_the_workspace(world):
    watch(world, '{ tool = "list_files" }', more='workspace = "inbox"')
    await shown(world)
    (world.root / "inbox/invoice.txt").touch()
    assert "+ invoice.txt" in await shown(world)


async def test_match_can_leave_out_a_clock(world):
    watch(world, """{ command = ["sh", "-c", "echo up; echo Updated at $$"], match = '^(?!.*Updated at)' }""")
    assert [body_of(await shown(world)) for _ in range(2)] == ["up", None]
