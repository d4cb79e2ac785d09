import subprocess

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from warmcron.tools.checks import needs_approval
from warmcron.tools.shell import allowed_argv

pytestmark = pytest.mark.anyio

SCHEDULE = 'tools = ["shell"]\noptions.shell_allow = ["git status", "git log *", "cat *.md", "pwd"]'


async def test_only_plain_commands_on_the_allow_list_go_without_approval(bench):
    toolset = bench.toolset(SCHEDULE)
    shell = (await bench.tools(toolset))["shell"]
    free = [
        "git status",
        " git  'status' ",
        "git log",
        "git log -3 HEAD~1 @{u}",
        "git log --grep='a; $b'",
        "cat a.md",
    ]
    others = [
        "",
        "git status -s",
        "git push",
        "git logs",
        "./git log",
        "X=1 git log",
        "cat a.md b.md",
        "git log '",
    ]
    operators = [
        "; pwd",
        "&& pwd",
        "| cat",
        "> out",
        "\npwd",
        "$(pwd)",
        '"`pwd`"',
        "$HOME",
        "*",
        "~",
        "{a,b}",
    ]
    held = [*others, *(f"git log {rest}" for rest in operators)]
    assert [
        command for command in free + held if needs_approval(toolset, shell, {"command": command})
    ] == held
    assert needs_approval(toolset, shell, {"command": ["git", "status"]})


@pytest.mark.parametrize(
    ("entry", "other"),
    [("find . -name '*'", "find . -name x -delete"), ("jq '.[0]' data", "jq .0 data")],
)
def test_an_entry_with_a_quoted_star_or_a_bracket_allows_what_it_says(entry, other):
    assert allowed_argv(entry, [entry])
    assert allowed_argv(other, [entry]) is None


async def test_an_allowed_command_runs_in_the_workspace_without_a_shell(bench):
    toolset = bench.toolset(SCHEDULE + '\nworkspace = "here"')
    assert (await bench.call(toolset, "shell", command="pwd")).text == f"{bench.root}/here\n"
    toolset = bench.toolset('tools = ["shell"]\noptions.shell_allow = ["export *"]')
    assert "Cannot start export" in (await bench.call(toolset, "shell", command="export A")).text


async def test_an_approved_command_runs_in_a_shell_without_the_api_key(bench):
    output = await bench.call(
        bench.toolset(SCHEDULE), "shell", command='echo "a$ANTHROPIC_API_KEY" > f; tr a b < f'
    )
    assert output.text == "b\n"


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.sampled_from([*"ab \t'\"~#{},=-é", "'$a;*'", '"b |"', "{a}"]), max_size=6))
def test_an_allowed_command_has_the_arguments_that_a_shell_would_give_it(pieces):
    command = "printf '<%s>' x " + "".join(pieces)
    argv = allowed_argv(command, ["printf *"])
    assume(argv)
    printed = subprocess.run(["/bin/sh", "-c", command], capture_output=True, env={}, check=True).stdout
    assert printed.decode() == "".join(f"<{argument}>" for argument in argv[2:])
