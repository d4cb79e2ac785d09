import subprocess
import sys

import msgspec
import pytest

from warmcron.tools.checks import input_problem, needs_approval
from warmcron.tools.tool import Kind, Tool
from warmcron.tools.toolset import problems_of

pytestmark = pytest.mark.anyio

EVERYTHING = """
tools = ["web_search", "web_fetch", "shell", "read_file", "phone", "pick", "delegate", "finish"]
options.web_max_uses = 3"""
DECLARED = """
    [tools.phone]
    device = true
    approval = true
    timeout = "90s"
    parameters = { say = { type = "string" } }
    [tools.pick]
    python = "mine:pick"
    [tools.unused]
    command = ["no-such-program"]
"""
PICK = "def pick(colours: frozenset[str] = frozenset({'red', 'green', 'blue'})): ..."


def problems(folder, schedule, settings=""):
    config = folder.config(schedule, settings)
    return [str(problem) for problem in problems_of(config, config.schedules["job"])]


def tool_with(schema):
    return Tool("it", {"input_schema": {"type": "object", "properties": {"a": schema}}})


async def test_tools_are_sorted_have_their_kinds_and_survive_storage(bench):
    bench.write("mine.py", PICK)
    toolset = bench.toolset(EVERYTHING, DECLARED)
    described = await bench.toolbox.describe(toolset)
    assert [(tool.name, tool.kind) for tool in described] == [
        ("phone", Kind.DEVICE),
        ("pick", Kind.LOCAL),
        ("read_file", Kind.LOCAL),
        ("shell", Kind.LOCAL),
        ("web_fetch", Kind.SERVER),
        ("web_search", Kind.SERVER),
    ]
    assert msgspec.json.decode(msgspec.json.encode(described), type=tuple[Tool, ...]) == described
    phone, pick, *_, fetch, search = described
    assert (needs_approval(toolset, phone, {}), needs_approval(toolset, pick, {})) == (True, False)
    assert (fetch.definition["max_uses"], search.definition["max_uses"]) == (3, 3)
    assert fetch.definition["max_content_tokens"] == 20_000


def test_definitions_are_the_same_bytes_under_any_hash_seed(folder):
    folder.write("mine.py", PICK)
    program = """
        import json, os, sys, anyio
        from warmcron.clock import Clock
        from warmcron.tools.toolset import Toolset
        from warmcron.tools.toolbox import Toolbox

        async def main(toolset):
            async with Toolbox(lambda: os.environ, Clock()) as toolbox:
                print(json.dumps([tool.definition for tool in await toolbox.describe(toolset)]))

        anyio.run(main, Toolset.model_validate_json(sys.argv[1]))
    """
    argv = [
        sys.executable,
        folder.write("main.py", program),
        folder.toolset(EVERYTHING, DECLARED).model_dump_json(),
    ]
    first, second = (subprocess.check_output(argv, env={"PYTHONHASHSEED": seed}) for seed in "12")
    assert b"green" in first
    assert first == second


def test_a_sound_schedule_has_no_problems(folder):
    assert problems(folder, EVERYTHING, DECLARED) == []


@pytest.mark.parametrize(
    ("schedule", "settings", "words"),
    [
        ('tools = ["read_fil"]', "", ["job.toml: tools:", 'Did you mean "read_file"']),
        ('tools = ["absent__tool"]', "", ["absent__tool"]),
        ("", "tools.fetch.device = true", ["config.toml: tools.fetch:", "built-in"]),
        ("", "tools.read_output.device = true", ["tools.read_output", "built-in"]),
        ("", 'mcp.finish.command = ["true"]', ["mcp.finish", "built-in"]),
        ("", 'mcp.a__b.command = ["true"]', ["mcp.a__b"]),
        ("", 'mcp.a.command = ["true"]\ntools.a__b.device = true', ["tools.a__b", "MCP server a"]),
        ('tools = ["it"]', 'tools.it.command = ["no-such-program"]', ["tools.it.command", "not found"]),
        ('tools = ["s__x"]', 'mcp.s.command = ["./absent"]', ["mcp.s.command", "not found"]),
        ('gate = ["./config.toml"]', "", ["gate", "chmod +x"]),
        ('gate = ["true"]\ngate_secrets = ["ANTHROPIC_API_KEY"]', "", ["gate_secrets", "never"]),
        ('tools = ["fetch"]\noptions.deferred = ["fetc"]', "", ["options.deferred", 'Did you mean "fetch"']),
        ('tools = ["delegate"]\noptions.deferred = ["delegate"]', "", ["options.deferred"]),
        ('options.shell_allow = ["git log | head"]', "", ["options.shell_allow", "operators"]),
        ('options.shell_allow = ["*"]', "", ["options.shell_allow", "wildcard"]),
        ('options.fetch_hosts = ["https://example.com/"]', "", ["options.fetch_hosts"]),
        ('tools = ["read_file"]\nworkspace = ".warmcron/w"', "", ["workspace", "state folder"]),
        ('tools = ["shell"]\nworkspace = "config.toml/w"', "", ["workspace", "config.toml is a file"]),
        pytest.param(f'tools = ["shell"]\nworkspace = "{"w" * 300}"', "", ["cannot be reached"], id="long"),
        ('skills = ["schedules"]', "", ["skills", "SKILL.md"]),
    ],
)
def test_a_mistake_is_reported_with_its_place_and_cause(folder, schedule, settings, words):
    (problem,) = problems(folder, schedule, settings)
    assert all(word in problem for word in words), problem


def test_a_disabled_schedule_may_name_a_program_that_is_not_installed(folder):
    assert problems(folder, 'tools = ["unused"]\nenabled = false', DECLARED) == []


async def test_a_wrong_input_is_explained_briefly(bench):
    edit = (await bench.tools(bench.toolset('tools = ["edit_file"]')))["edit_file"]
    problem = input_problem(edit, {"path": ["x" * 100_000], "old_text": "a", "new": "b"})
    assert "path: the value is not of type 'string'" in problem
    assert "'new_text' is a required property" in problem
    assert "'new' was unexpected" in problem
    assert len(problem) < 500
    assert "JSON object" in input_problem(edit, [])


def test_a_reference_to_another_document_is_not_followed(folder):
    elsewhere = folder.write("schema.json", "{}").as_uri()
    assert "cannot be checked" in input_problem(tool_with({"$ref": elsewhere}), {"a": 1})


@pytest.mark.parametrize("order", [1, -1])
def test_a_pattern_for_keys_is_enforced_and_cannot_hang_the_check(order):
    keywords = {
        "properties": {"id": {}},
        "patternProperties": {r"^(a|aa)+$": {"type": "integer"}, r"^\p{Lu}$": {}},
        "additionalProperties": False,
    }
    tool = tool_with(dict(list(keywords.items())[::order]))
    assert input_problem(tool, {"a": {"aaa": 1, "É": "x", "id": "x"}}) is None
    assert "a.aa: 'x' is not of type" in input_problem(tool, {"a": {"aa": "x"}})
    assert "'b' was unexpected" in input_problem(tool, {"a": {"b": 1}})
    assert input_problem(tool, {"a": {"a" * 200 + "!": 1}})


def test_a_pattern_is_enforced_and_cannot_hang_the_check():
    tool = tool_with({"pattern": "^(a|aa)+$"})
    assert input_problem(tool, {"a": "aaa"}) is None
    assert "does not match" in input_problem(tool, {"a": "b"})
    assert input_problem(tool, {"a": "a" * 200 + "!"})
