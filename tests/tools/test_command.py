import json
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tools.bench import API_KEY, running, until
from warmcron.config.settings import DeclaredTool
from warmcron.errors import WarmcronError
from warmcron.tools.command import argv_of
from warmcron.tools.output import CONTENT_BYTES, OUTPUT_BYTES, capped

pytestmark = pytest.mark.anyio

TWO = 'parameters = { a = { type = "string" }, b = { type = "integer", default = 7 } }'
STUBBORN = "trap '' TERM; sleep 600 & echo $$ $! > pids; wait"


def command(bench, argv, more=""):
    return bench.toolset('tools = ["it"]', f"[tools.it]\ncommand = {json.dumps(argv)}\n{more}")


def script(bench, text, more=""):
    bench.script("it.sh", text)
    return command(bench, ["./it.sh"], more)


async def test_an_argument_stays_one_argument_and_is_filled_in_once(bench):
    toolset = command(bench, ["printf", "<%s>", "{a}", "n={b}"], TWO)
    output = await bench.call(toolset, "it", a="two words; $(echo x) {b} \\1")
    assert output.text == "<two words; $(echo x) {b} \\1><n=7>"
    assert (await bench.tools(toolset))["it"].definition["input_schema"]["required"] == ["a"]


@pytest.mark.parametrize("argv", [["echo", "{a}", "{b}"], ["env", "--", "echo", "{a}{b}"]])
async def test_an_argument_cannot_become_an_option(bench, argv):
    output = await bench.call(command(bench, argv, TWO), "it", a="-n")
    assert output.is_error
    assert "option" in output.text


@pytest.mark.parametrize(
    ("argv", "schema"),
    [(["x", "--", "{a}"], {}), (["x", "--name={a}"], {}), (["x", "{a}"], {"enum": ["-n"]})],
)
def test_a_leading_dash_passes_where_the_operator_made_room_for_it(argv, schema):
    declared = DeclaredTool(command=argv, parameters={"a": {"type": "string", **schema}})
    assert argv_of(declared, {"a": "-n"}, Path())[-1].endswith("-n")


@settings(derandomize=True)
@given(st.text("-{}ab "), st.text("-{}ab "))
def test_no_values_add_an_argument_or_an_option(a, b):
    text = {"type": "string"}
    declared = DeclaredTool(command=["x", "{a}{b}", "{b}"], parameters={"a": text, "b": text})
    if (a + b).startswith("-") or b.startswith("-"):
        with pytest.raises(WarmcronError, match="option"):
            argv_of(declared, {"a": a, "b": b}, Path())
    else:
        assert argv_of(declared, {"a": a, "b": b}, Path()) == ["x", a + b, b]


async def test_a_command_runs_in_the_config_folder_with_no_input(bench):
    assert (await bench.call(script(bench, "cat; pwd"), "it")).text == f"{bench.root}\n"


async def test_a_command_gets_its_own_secrets_and_never_the_api_key(bench):
    bench.environment |= {"MINE": "my-token", "THEIRS": "their-token"}
    text = (await bench.call(command(bench, ["env"], 'secrets = ["MINE"]'), "it")).text
    assert {line.partition("=")[0] for line in text.splitlines()} == {
        "HOME",
        "MINE",
        "PATH",
        "WARMCRON_INPUTS",
        "WARMCRON_OCCURRENCE",
        "WARMCRON_SCHEDULE",
        "WARMCRON_WORKSPACE",
    }
    assert API_KEY not in text


async def test_a_failing_command_is_an_error_with_its_status_and_stderr(bench):
    output = await bench.call(script(bench, "echo so far; echo no disk >&2; exit 3"), "it")
    assert output.is_error
    assert all(part in output.text for part in ("exit status 3", "no disk", "so far"))


async def test_a_command_that_cannot_start_is_an_error(bench):
    missing = await bench.call(command(bench, ["./gone.sh"]), "it")
    nul = await bench.call(command(bench, ["echo", "{a}", "{b}"], TWO), "it", a="a\0b")
    assert (missing.is_error, nul.is_error) == (True, True)
    assert "./gone.sh" in missing.text


async def test_a_tool_that_the_schedule_does_not_list_is_refused(bench):
    tool = (await bench.tools(script(bench, "touch ran")))["it"]
    output = await bench.toolbox.call(bench.toolset('tools = ["read_file"]'), tool, {})
    assert output.is_error
    assert not (bench.root / "ran").exists()


async def test_a_timeout_ends_the_whole_group_even_if_it_ignores_sigterm(bench):
    output = await bench.timed_out(script(bench, STUBBORN), "it")
    assert output.is_error
    assert "timed out after 300 s" in output.text
    assert not running(*await bench.pids())


async def test_a_command_that_times_out_keeps_the_whole_lines_that_it_printed(bench):
    # `seq` prints more than a pipe holds, so both readers are at work by its end.
    text = f"printf '41 passed\\nhalf a li'; seq 40000 >&2; {STUBBORN}"
    output = await bench.timed_out(script(bench, text), "it")
    assert output.text.startswith("It timed out after 300 s")
    assert "\n41 passed\n[stderr" in output.text
    assert "half a li" not in output.text


async def test_cancelling_a_call_ends_the_whole_group(bench):
    await bench.cancelled(script(bench, STUBBORN), "it")
    assert not running(*await bench.pids())


async def test_what_a_command_leaves_in_the_background_ends_with_it(bench):
    output = await bench.call(script(bench, "sleep 600 & echo $!"), "it")
    assert not running(int(output.text))


async def test_what_a_command_leaves_in_the_background_gets_time_to_tidy_up(bench):
    tidy = "trap 'sleep 0.05; rm lock; exit' TERM; touch lock; while :; do sleep 0.01; done"
    await bench.call(script(bench, f"({tidy}) & until [ -e lock ]; do sleep 0.01; done"), "it")
    assert not (bench.root / "lock").exists()


async def test_tools_do_not_outlive_a_daemon_that_is_killed(folder):
    toolset = script(folder, STUBBORN)
    program = """
        import os, sys, anyio
        from warmcron.clock import Clock
        from warmcron.tools.toolset import Toolset
        from warmcron.tools.toolbox import Toolbox

        async def main(toolset):
            async with Toolbox(lambda: os.environ, Clock()) as toolbox:
                await toolbox.call(toolset, *await toolbox.describe(toolset), {})

        anyio.run(main, Toolset.model_validate_json(sys.argv[1]))
    """
    argv = [sys.executable, folder.write("main.py", program), toolset.model_dump_json()]
    with subprocess.Popen(argv, env=folder.environment) as daemon:  # noqa: ASYNC220
        pids = await folder.pids()
        assert running(*pids) == pids
        daemon.kill()
    await until(lambda: not running(*pids))


async def test_a_gigabyte_of_output_takes_little_memory(bench):
    toolset = script(bench, "yes | head -c 1000000000; echo FAILED")
    tracemalloc.start()
    output = await bench.call(toolset, "it")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * OUTPUT_BYTES
    assert len(output.text.encode()) < OUTPUT_BYTES + 100
    assert output.text.endswith("y\nFAILED\n")
    start, missing, end = re.split(r"\[\.\.\. ([\d,]+) bytes cut \.\.\.\]", output.text.partition("\n")[2])
    assert len(start) + int(missing.replace(",", "")) + len(end) == 1_000_000_007


async def test_both_ends_of_both_streams_of_a_long_build_are_kept(bench):
    build = "echo out1; echo err1 >&2; seq 400000; seq 400000 >&2; echo out2; echo err2 >&2; exit 1"
    output = await bench.call(script(bench, build), "it")
    assert re.findall(r"(?:out|err)\d", output.text) == ["err1", "err2", "out1", "out2"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("lines", [1, 200_000])
async def test_output_in_another_encoding_is_read_right(bench, encoding, lines):
    (bench.root / "data").write_bytes(("Café,3 €\n" * lines + "Zoë").encode(encoding))
    assert (await bench.call(script(bench, "cat data"), "it")).text.endswith("Café,3 €\nZoë")


async def test_binary_output_is_named_and_not_shown(bench):
    output = await bench.call(script(bench, "seq 1000 | gzip; echo done >&2"), "it")
    assert re.fullmatch(
        r"\[warmcron: [\d,]+ bytes of .*application/gzip.*\]\n\[stderr\]\ndone\n", output.text
    )


async def test_the_braces_of_other_programs_are_passed_on(bench):
    theirs = ["${a}", "%{a}", "@{a}", "^{a}", "{{a}}", "{ a }", "x{3}", "{1..5}"]
    output = await bench.call(command(bench, ["echo", *theirs, "{a}"], TWO), "it", a="(echo hi)")
    assert output.text == " ".join(theirs) + " (echo hi)\n"


async def test_a_parameter_that_stands_only_after_a_sign_is_filled_in_there(bench):
    toolset = command(bench, ["echo", "me@{a}", "^{b}", "'%{b}%'", "${a}", "@{upstream}"], TWO)
    assert (await bench.call(toolset, "it", a="host", b=3)).text == "me@host ^3 '%3%' ${a} @{upstream}\n"


async def test_a_command_can_name_the_workspace_unless_a_parameter_has_that_name(bench):
    output = await bench.call(command(bench, ["ls", "-d", "{workspace}"]), "it")
    assert output.text == f"{bench.root}/workspaces/job\n"
    toolset = command(bench, ["echo", "{workspace}"], 'parameters = { workspace = { type = "string" } }')
    assert (await bench.call(toolset, "it", workspace="mine")).text == "mine\n"


async def test_commands_and_the_shell_are_told_their_schedule_and_workspace(bench):
    line = 'echo $WARMCRON_SCHEDULE $(ls -d "$WARMCRON_WORKSPACE") $PWD $DESK'
    toolset = script(bench, line, 'env = { DESK = "https://desk.example.com" }')
    workspace = bench.root / "workspaces/job"
    assert (
        await bench.call(toolset, "it")
    ).text == f"job {workspace} {bench.root} https://desk.example.com\n"
    output = await bench.call(bench.toolset('tools = ["shell"]'), "shell", command=line)
    assert output.text == f"job {workspace} {workspace}\n"


async def test_the_token_of_a_basic_login_is_masked(bench):
    bench.environment["TOKEN"] = "hunter2-hunter2"
    toolset = script(
        bench, 'echo "Authorization: Basic $(printf bot:$TOKEN | base64)"', 'secrets = ["TOKEN"]'
    )
    assert (await bench.call(toolset, "it")).text == "Authorization: Basic Ym90O[secret]==\n"


async def test_a_secret_is_masked_in_a_url_with_lower_case_escapes(bench):
    bench.environment["TOKEN"] = "S3cr3t/tok+en"
    output = await bench.call(script(bench, "echo 'key=S3cr3t%2ftok%2ben'", 'secrets = ["TOKEN"]'), "it")
    assert output.text == "key=[secret]\n"


async def test_output_is_always_valid_text(bench):
    output = await bench.call(script(bench, r"printf 'a\377b\000c'"), "it")
    assert output.text.endswith("are shown as U+FFFD.]\na\ufffdb\ufffdc")


async def test_the_cap_leaves_no_half_of_a_secret(bench):
    bench.environment["TOKEN"] = "first half\nsecond half"
    pad = f"head -c {CONTENT_BYTES // 2 - 14} /dev/zero | tr '\\0' x"
    text = f'{pad}; echo "$TOKEN"; seq 9999; echo "$TOKEN"; {pad}'
    output = await bench.call(script(bench, text, 'secrets = ["TOKEN"]'), "it")
    assert "x[secret][... " in output.text
    assert "half" not in output.text


@settings(derandomize=True)
@given(st.lists(st.sampled_from(["<é k>", "x", " ", "é"]), max_size=30), st.integers(1, 40))
def test_a_cut_falls_between_secrets(pieces, limit):
    text = "".join(pieces)
    kept = capped(text, ["<é k>"], limit).partition("\n[")[0]
    assert text.startswith(kept)
    assert kept.count("<") == kept.count(">")
