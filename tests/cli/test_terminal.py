"""The commands that read, on one journal that is full of hostile text."""

import re
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from tests.support.command import KEY, PATIENCE, command_in, until
from warmcron.cli.text import harmless_lines
from warmcron.simulator.script import Say, finish, tool_use

HOSTILE = "[red]x[/nope] :smile: \x1b]0;title\x07\x1b[2J\x9b1m\r\x08\u202e 漢字 " + "word " * 30
NAME = "a-schedule-with-a-name-that-is-far-too-long-for-any-table"
COLOUR = re.compile(r"\x1b\[[0-9;]*m")
READERS = [
    ["status"],
    ["history"],
    ["approvals"],
    ["costs"],
    ["check"],
    ["logs", NAME],
    ["show", NAME],
    ["show", NAME, "--transcript"],
    ["run", NAME, "--dry-run"],
]


@pytest.fixture(scope="module")
def warmcron(tmp_path_factory):
    with command_in(tmp_path_factory.mktemp("journal")) as command:
        command.configure('[context]\nsystem = "\\u001b[2J\\u009b[bold]"')
        command.schedule('tools = ["shell"]', name="asks")
        command.script(Say(tool_use("shell", command=f"{HOSTILE} {KEY}")))
        waiting = command.start("run", "asks")
        until(lambda: "needs approval" in waiting.err)
        command.schedule('tools = ["read_file"]', name=NAME)
        command.script(
            Say(HOSTILE, tool_use("read_file", path=HOSTILE), tool_use("x")), Say(finish(HOSTILE, "failed"))
        )
        command.progress = command.on_terminal("run", NAME)
        yield command


def assert_is_tame(shown):
    plain = COLOUR.sub("", shown)
    assert "Traceback" not in plain
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", plain)
    assert max(map(cell_len, plain.split("\n"))) <= 80
    assert KEY not in plain


@pytest.mark.parametrize("arguments", READERS, ids=" ".join)
def test_output_fits_80_columns_and_cannot_steer_the_terminal(warmcron, arguments):
    assert_is_tame(warmcron.on_terminal(*arguments))


def test_progress_is_tame_too_and_markup_stays_text(warmcron):
    assert_is_tame(warmcron.progress)
    assert "[red]x[/nope] :smile:" in warmcron.progress


@settings(derandomize=True)
@given(st.text(st.characters()))
def test_no_text_keeps_a_control_character(text):
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", harmless_lines(text))


def test_colour_is_for_terminals_that_want_it(warmcron):
    assert "\x1b" in warmcron.on_terminal("history")
    assert "\x1b" not in warmcron.on_terminal("history", NO_COLOR="1")
    piped = warmcron("history").out
    assert "\x1b" not in piped
    assert NAME in piped


def test_json_keeps_text_exactly_on_one_line(warmcron):
    result = warmcron("history", NAME, "--json")
    assert result.out.isascii()
    assert HOSTILE.strip() in f"{result.records[0]['result']} {result.records[0]['detail']}"


def test_a_request_is_piped_byte_for_byte(warmcron):
    assert warmcron("show", NAME, "--request", "2").out.encode() == warmcron.sim.exchanges[-1].asked.raw
    assert "from 1 to 2" in warmcron("show", NAME, "--request", "3", status=2).err


def test_a_reader_that_leaves_causes_no_traceback(warmcron):
    for arguments in (["logs"], ["logs", "--json"]):
        process = warmcron.popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        process.stdout.close()
        assert process.communicate(timeout=PATIENCE)[1] == b""


def test_history_filters_by_status_and_date(warmcron):
    def names(*options):
        return [each["schedule_id"] for each in warmcron.json("history", *options)]

    assert names("--since", "1h") == [NAME, "asks"]
    assert names("--status", "waiting", "--status", "quiet") == ["asks"]
    assert names("--until", "2020-01-01") == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["histroy"], 'Did you mean "history"'),
        (["history", "akss"], 'Did you mean "asks"'),
        (["show", "ffff0000"], "neither an occurrence"),
        (["approve", ""], "no request"),
        (["history", "--since", "soon"], "--since"),
        (["history", "--status", "fine"], "succeeded"),
        (["reply", "abcd", "\udcff"], "UTF-8"),
        (["--config", "nowhere.toml", "status"], "warmcron init"),
    ],
)
def test_bad_usage_exits_2_with_its_cause(warmcron, arguments, words):
    result = warmcron("--json", *arguments, status=2)
    assert words in result.err
    assert not result.out


@pytest.mark.parametrize("arguments", [["--help"], ["history"], ["logs", NAME], ["show", NAME], ["status"]])
def test_commands_that_read_import_nothing_heavy(warmcron, arguments):
    imported = set(
        re.findall(r"\| +([\w.]+)$", warmcron(*arguments, PYTHONPROFILEIMPORTTIME="1").err, re.MULTILINE)
    )
    heavy = {"anthropic", "aiohttp", "alembic", "apprise", "jsonschema", "mcp", "structlog"}
    assert "typer" in imported
    # typer itself parses arguments with pydantic. What can be spared is building the config's models.
    assert not imported & (heavy if arguments == ["status"] else heavy | {"warmcron.config.schedule"})


def test_the_shell_completes_commands_and_schedule_names(warmcron):
    def complete(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return warmcron(_WARMCRON_COMPLETE="complete_bash", **words).out.split()

    assert complete("warmcron app") == ["approvals", "approve"]
    assert complete("warmcron run as") == ["asks"]


def test_a_status_may_be_typed_in_any_letter_case(warmcron):
    assert [each["status"] for each in warmcron.json("history", "--status", "Failed")] == ["failed"]
