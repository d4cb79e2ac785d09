import json
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tools.bench import API_KEY, running, until
from warmcron.config.settings import DeclaredTool
from warmcron.errors import WarmcronError
from warmcron.tools.command import argv_of
from warmcron.tools.output import OUTPUT_BYTES, capped

pytestmark = pytest.mark.anyio

TWO = 'parameters = { a = { type = "string" }, b = { type = "integer", default = 7 } }'
STUBBORN = "trap '' TERM; sleep 600 & echo $$ $! > pids; wait"


def command(bench, argv, more=""):
    return bench.kit('tools = ["it"]', f"[tools.it]\ncommand = {json.dumps(argv)}\n{more}")


def script(bench, text, more=""):
    bench.script("it.sh", text)
    return command(bench, ["./it.sh"], more)


async def test_an_argument_stays_one_argument_and_is_filled_in_once(bench):
    kit = command(bench, ["printf", "<%s>", "{a}", "n={b}"], TWO)
    output = await bench.call(kit, "it", a="two words; $(echo x) {b} \\1")
    assert output.text == "<two words; $(echo x) {b} \\1><n=7>"
    assert (await bench.tools(kit))["it"].definition["input_schema"]["required"] == ["a"]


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
    assert argv_of(declared, {"a": "-n"})[-1].endswith("-n")


@settings(derandomize=True)
@given(st.text("-{}ab "), st.text("-{}ab "))
def test_no_values_add_an_argument_or_an_option(a, b):
    text = {"type": "string"}
    declared = DeclaredTool(command=["x", "{a}{b}", "{b}"], parameters={"a": text, "b": text})
    if (a + b).startswith("-") or b.startswith("-"):
        with pytest.raises(WarmcronError, match="option"):
            argv_of(declared, {"a": a, "b": b})
    else:
        assert argv_of(declared, {"a": a, "b": b}) == ["x", a + b, b]


async def test_a_command_runs_in_the_config_folder_with_no_input(bench):
    assert (await bench.call(script(bench, "cat; pwd"), "it")).text == f"{bench.root}\n"


async def test_a_command_gets_its_own_secrets_and_never_the_api_key(bench):
    bench.environment |= {"MINE": "my-token", "THEIRS": "their-token"}
    text = (await bench.call(command(bench, ["env"], 'secrets = ["MINE"]'), "it")).text
    assert {line.partition("=")[0] for line in text.splitlines()} == {"HOME", "MINE", "PATH"}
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
    output = await bench.toolbox.call(bench.kit('tools = ["read_file"]'), tool, {})
    assert output.is_error
    assert not (bench.root / "ran").exists()


async def test_a_timeout_ends_the_whole_group_even_if_it_ignores_sigterm(bench):
    output = await bench.timed_out(script(bench, STUBBORN), "it")
    assert output.is_error
    assert "timed out after 300 s" in output.text
    assert not running(*await bench.pids())


async def test_cancelling_a_call_ends_the_whole_group(bench):
    await bench.cancelled(script(bench, STUBBORN), "it")
    assert not running(*await bench.pids())


async def test_what_a_command_leaves_in_the_background_ends_with_it(bench):
    output = await bench.call(script(bench, "sleep 600 & echo $!"), "it")
    assert not running(int(output.text))


async def test_tools_do_not_outlive_a_daemon_that_is_killed(folder):
    kit = script(folder, STUBBORN)
    program = """
        import os, sys, anyio
        from warmcron.clock import Clock
        from warmcron.tools.kit import Kit
        from warmcron.tools.toolbox import Toolbox

        async def main(kit):
            async with Toolbox(lambda: os.environ, Clock()) as toolbox:
                await toolbox.call(kit, *await toolbox.describe(kit), {})

        anyio.run(main, Kit.model_validate_json(sys.argv[1]))
    """
    argv = [sys.executable, folder.write("main.py", program), kit.model_dump_json()]
    with subprocess.Popen(argv, env=folder.environment) as daemon:  # noqa: ASYNC220
        pids = await folder.pids()
        assert running(*pids) == pids
        daemon.kill()
    await until(lambda: not running(*pids))


async def test_a_gigabyte_of_output_takes_little_memory(bench):
    kit = script(bench, "head -c 1000000000 /dev/zero")
    tracemalloc.start()
    output = await bench.call(kit, "it")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * OUTPUT_BYTES
    assert len(output.text.encode()) < OUTPUT_BYTES + 100
    assert "cut here" in output.text


async def test_output_is_always_valid_text(bench):
    output = await bench.call(script(bench, r"printf 'a\377b\000c'"), "it")
    assert output.text == "a\ufffdb\ufffdc"


async def test_the_cap_leaves_no_half_of_a_secret(bench):
    bench.environment["TOKEN"] = "first half\nsecond half"
    text = f"head -c {OUTPUT_BYTES - 14} /dev/zero | tr '\\0' x; echo \"$TOKEN\""
    output = await bench.call(script(bench, text, 'secrets = ["TOKEN"]'), "it")
    assert "first" not in output.text


@settings(derandomize=True)
@given(st.lists(st.sampled_from(["<é k>", "x", " ", "é"]), max_size=30), st.integers(1, 40))
def test_a_cut_falls_between_secrets(pieces, limit):
    text = "".join(pieces)
    kept = capped(text, ["<é k>"], limit).partition("\n[")[0]
    assert text.startswith(kept)
    assert kept.count("<") == kept.count(">")


async def test_a_gate_reports_its_status_and_keeps_its_streams_apart(bench):
    bench.environment["TOKEN"] = "gate-token"
    bench.script("gate.sh", 'echo "$TOKEN$ANTHROPIC_API_KEY"; echo note >&2; exit 1')
    result = await bench.toolbox.run_gate(bench.kit('gate = ["./gate.sh"]\ngate_secrets = ["TOKEN"]'))
    assert (result.exit_status, result.output, result.error) == (1, "[secret]\n", "note\n")


@pytest.mark.parametrize(("program", "cause"), [("./gone.sh", "Cannot start"), ("./gate.sh", "signal 9")])
async def test_a_gate_that_gives_no_status_says_why(bench, program, cause):
    bench.script("gate.sh", "kill -9 $$")
    result = await bench.toolbox.run_gate(bench.kit(f'gate = ["{program}"]'))
    assert result.exit_status is None
    assert cause in result.error
