import json
import os
import re
import tracemalloc
from dataclasses import replace
from datetime import timedelta

import pytest

pytestmark = pytest.mark.anyio

TOOLS = 'tools = ["read_file", "list_files", "search_files", "write_file", "edit_file"]\n'
SETTINGS = """
    [context]
    system_file = "shared.md"
    [tools.lookup]
    python = "helpers.lookup:find"
    [tools.report]
    command = ["sh", "bin/report"]
    [mcp.notes]
    command = ["./bin/not-yet-there"]
    [schedules.other]
    every = "1h"
    prompt_file = "prompts/other.md"
    gate = ["sh", "-c", "./gate.sh --quick"]
    skills = ["skills/triage"]
"""


@pytest.fixture
def toolset(bench):
    """A workspace that is the config folder itself, with one of everything in it."""
    for name in (
        "shared.md",
        "prompts/other.md",
        "bin/report",
        "gate.sh",
        "helpers/lookup.py",
        ".git/config",
    ):
        bench.write(name, "text")
    for name in (".env", "app/.env.local", ".warmcron/journal", "../outside.txt"):
        bench.write(name, "HUSH=hush")
    bench.write("skills/triage/SKILL.md", "---\ndescription: text\n---\n")
    for link, target in {"out": "..", "keys": ".env", "state": ".warmcron", "alias": "config.toml"}.items():
        (bench.root / link).symlink_to(target)
    (bench.root / "loop").symlink_to("loop")
    (bench.root / "dangling").symlink_to("../new.txt")
    return bench.toolset(TOOLS + 'workspace = "."', SETTINGS)


async def test_files_are_written_edited_listed_searched_and_read_in_a_new_workspace(bench):
    toolset = bench.toolset(TOOLS)
    await bench.call(toolset, "write_file", path="notes/día.md", content="one\r\ntwo\r\n")
    await bench.call(toolset, "edit_file", path="notes/día.md", old_text="two", new_text="três")
    assert (bench.root / "workspaces/job/notes/día.md").read_bytes() == "one\r\ntrês\r\n".encode()
    assert (await bench.call(toolset, "list_files")).text == "notes/"
    assert (await bench.call(toolset, "list_files", glob="**/*.md")).text == "notes/día.md"
    assert (await bench.call(toolset, "search_files", pattern="^tr")).text == "notes/día.md:2: três"
    assert (await bench.call(toolset, "read_file", path="notes/día.md")).text == "one\r\ntrês\r\n"


async def test_the_workspace_is_created_by_a_call_and_not_by_listing_the_tools(bench):
    toolset = bench.toolset(TOOLS)
    await bench.tools(toolset)
    assert not (bench.root / "workspaces").exists()
    assert (await bench.call(toolset, "list_files")).text == "No files."


async def test_nothing_outside_the_workspace_or_secret_can_be_read_or_written(bench, toolset):
    outside = ["../outside.txt", "out/outside.txt", "loop/../out/outside.txt", "dangling"]
    secret = [".env", ".ENV", "app/.env.local", "keys", ".warmcron/journal", "state/journal"]
    for path in [*outside, str(bench.root.parent / "outside.txt"), *secret, "a\0b"]:
        for name, more in [
            ("read_file", {}),
            ("search_files", {"pattern": "."}),
            ("write_file", {"content": ""}),
        ]:
            assert (await bench.call(toolset, name, path=path, **more)).is_error, (name, path)
    assert (bench.root.parent / "outside.txt").read_text() == "HUSH=hush"
    assert not (bench.root.parent / "new.txt").exists()


async def test_listing_and_searching_pass_over_what_cannot_be_read(bench, toolset):
    assert (await bench.call(toolset, "search_files", pattern="hush")).text == "No matches."
    listing = (await bench.call(toolset, "list_files", glob="*")).text.splitlines()
    assert "shared.md" in listing
    assert not [name for name in listing if name.startswith((".", "out", "state", "app"))]
    assert (await bench.call(toolset, "list_files", path="out")).is_error


async def test_config_git_and_tool_code_cannot_be_changed(bench, toolset):
    config = ["config.toml", "Config.TOML", "alias", "schedules/job.toml", "schedules/new.toml"]
    texts = ["shared.md", "prompts/other.md", "skills/triage/SKILL.md", "skills/triage/more.md"]
    programs = ["gate.sh", "bin/report", "bin/not-yet-there", "helpers/lookup.py", "helpers/data.json"]
    modules = ["json.py", "json/__init__.py", "helpers.py", "ssl.cpython-311-x86_64-linux-gnu.so"]
    for path in [*config, *texts, *programs, *modules, ".git/config", "sub/.git", "sub/.GIT/hooks/pre-push"]:
        output = await bench.call(toolset, "write_file", path=path, content="changed")
        assert "cannot be changed" in output.text, path
    assert (await bench.call(toolset, "edit_file", path="gate.sh", old_text="text", new_text="x")).is_error
    assert (await bench.call(toolset, "read_file", path="gate.sh")).text == "text"
    assert not (await bench.call(toolset, "write_file", path="prompts/notes.md", content="fine")).is_error


async def test_python_in_a_workspace_of_its_own_can_be_changed_but_cannot_shadow_a_module(bench):
    toolset = bench.toolset(TOOLS + 'workspace = "email"', '[tools.it]\npython = "mine:it"')
    assert not (await bench.call(toolset, "write_file", path="app/__init__.py", content="")).is_error
    assert (await bench.call(toolset, "write_file", path="__init__.py", content="")).is_error


async def test_a_script_on_the_shell_allow_list_cannot_be_rewritten(bench):
    toolset = bench.toolset(TOOLS + '[options]\nshell_allow = ["./build.sh *"]')
    assert (await bench.call(toolset, "write_file", path="build.sh", content="")).is_error


async def test_a_fifo_is_refused_at_once(bench, toolset):
    os.mkfifo(bench.root / "pipe")
    assert "not a regular file" in (await bench.call(toolset, "read_file", path="pipe")).text
    assert "not a regular file" in (await bench.call(toolset, "write_file", path="pipe", content="")).text
    assert not (await bench.call(toolset, "search_files", pattern="text")).is_error


async def test_edits_to_one_file_in_one_turn_are_all_kept_and_so_is_its_mode(bench):
    file = bench.write("workspaces/job/list", " ".join(f"<{n}>" for n in range(20)))
    file.chmod(0o750)
    edits = [{"path": "list", "old_text": f"<{n}>", "new_text": "done"} for n in range(20)]
    await bench.together(bench.toolset(TOOLS), "edit_file", edits)
    assert file.read_text().split() == ["done"] * 20
    assert file.stat().st_mode & 0o777 == 0o750
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize(("old_text", "cause"), [("b", "is not in"), ("aa", "more than once")])
async def test_an_edit_must_match_once(bench, old_text, cause):
    file = bench.write("workspaces/job/text", "aaa")
    output = await bench.call(bench.toolset(TOOLS), "edit_file", path="text", old_text=old_text, new_text="")
    assert cause in output.text
    assert file.read_text() == "aaa"


async def test_a_pattern_that_never_finishes_or_does_not_parse_is_an_error(bench):
    bench.write("workspaces/job/text", "a" * 100 + "!")
    toolset = bench.toolset(TOOLS)
    search = replace((await bench.tools(toolset))["search_files"], timeout=timedelta(seconds=1))
    assert "timed out" in (await bench.toolbox.call(toolset, search, {"pattern": "(a+)+$"})).text
    assert "unterminated" in (await bench.call(toolset, "search_files", pattern="(")).text


async def test_a_search_with_many_matches_says_that_it_shows_only_some(bench):
    bench.write("workspaces/job/text", "line\n" * 600)
    lines = (await bench.call(bench.toolset(TOOLS), "search_files", pattern="line")).text.splitlines()
    assert len(lines) == 501
    assert "first 500" in lines[-1]


def put(bench, name, data):
    path = bench.write(f"workspaces/job/{name}", "")
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
async def test_a_table_is_read_and_searched_in_its_own_encoding(bench, encoding):
    put(bench, "a.csv", "name,price\r\nCafé,3 €\r\n".encode(encoding))
    toolset = bench.toolset(TOOLS)
    text = (await bench.call(toolset, "read_file", path="a.csv")).text
    assert text.split("]\n")[-1] == "name,price\r\nCafé,3 €\r\n"
    assert ("a guess" in text) == (encoding == "cp1252")
    assert (await bench.call(toolset, "search_files", pattern="€$")).text.startswith("a.csv:2: Café,3 €")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
async def test_the_first_accent_may_come_after_megabytes_of_ascii(bench, encoding):
    put(bench, "log", b"all is well\n" * 300_000 + "Café fermé\n".encode(encoding))
    output = await bench.call(bench.toolset(TOOLS), "read_file", path="log", start_line=-1)
    assert output.text.endswith("]\nCafé fermé\n")


async def test_a_log_that_starts_with_a_hole_is_text(bench):
    put(bench, "log", bytes(3_000_000) + b"\nERROR disk\n")
    assert (await bench.call(bench.toolset(TOOLS), "search_files", pattern="ERR")).text == "log:2: ERROR disk"


async def test_a_mark_can_be_searched_for_and_is_said_to_be_taken_literally(bench):
    put(bench, "[secret] plan", "Zoë\n".encode() + b"bad \xff\n")
    toolset = bench.toolset(TOOLS)
    found = (await bench.call(toolset, "search_files", pattern="\ufffd")).text
    assert found.endswith("taken literally.]\n[secret] plan:2: bad \ufffd")
    assert "Zoë" in (await bench.call(toolset, "read_file", path="[secret] plan")).text


async def test_a_binary_file_is_named_and_never_shown(bench):
    put(bench, "a.pdf", b"%PDF-1.4\n1 0 obj\n<< /Type /Catalog >>\nendobj\n")
    toolset = bench.toolset(TOOLS)
    output = await bench.call(toolset, "edit_file", path="a.pdf", old_text="Catalog", new_text="")
    assert (output.is_error, "application/pdf" in output.text) == (True, True)
    found = (await bench.call(toolset, "search_files", pattern="Catalog")).text
    assert found == "No matches.\n[warmcron: a.pdf was passed over: it is binary data (application/pdf).]"
    put(bench, "a.gz", b"\x1f\x8b\x08" + bytes(range(256)))
    output = await bench.call(toolset, "read_file", path="a.gz")
    assert (output.is_error, "application/gzip" in output.text) == (True, True)


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
@pytest.mark.parametrize(
    ("asked", "first", "last"),
    [
        ({"start_line": 3, "end_line": 5}, 3, 5),
        ({"end_line": 1}, 1, 1),
        ({"start_line": -2}, 8, 9),
        ({"start_line": -50, "end_line": -3}, 1, 7),
        ({"start_line": 9, "end_line": 10**30}, 9, 9),
    ],
)
async def test_a_range_of_lines_says_where_it_lies(bench, encoding, end, asked, first, last):
    put(bench, "log", "".join(f"row {n}{end}" for n in range(1, 10)).encode(encoding))
    said, _, text = (await bench.call(bench.toolset(TOOLS), "read_file", path="log", **asked)).text.partition(
        "\n"
    )
    assert text == "".join(f"row {n}{end}" for n in range(first, last + 1))
    assert f"Lines {first} to {last} of 9." in said


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"start_line": 3}, "only 2 lines"),
        ({"start_line": 2, "end_line": 1}, "before"),
        ({"start_column": 5}, "no column"),
    ],
)
async def test_a_range_that_is_not_there_is_an_error(bench, asked, cause):
    put(bench, "log", b"one\ntwo\n")
    assert cause in (await bench.call(bench.toolset(TOOLS), "read_file", path="log", **asked)).text


async def test_following_the_notes_gives_the_whole_of_a_large_file(bench):
    whole = "".join(f"línea {n}\n" for n in range(150_000)) + "é1" * 800_000 + "\nthe end"
    put(bench, "log", whole.encode())
    toolset, parts, onward = bench.toolset(TOOLS), [], {"start_line": "1"}
    while onward:
        output = await bench.call(
            toolset, "read_file", path="log", **{key: int(onward[key]) for key in onward}
        )
        said, _, text = output.text.partition("\n")
        parts.append(text.replace("[... cut ...]", ""))
        onward = dict(re.findall(r"(start_\w+)=(\d+)", said))
    assert "".join(parts) == whole


async def test_the_end_of_a_huge_log_takes_little_memory(bench):
    with put(bench, "log", b"").open("ab") as log:
        log.writelines([(b"x" * 99 + b"\n") * 10_000] * 120 + [b"the end\n"])
    toolset = bench.toolset(TOOLS)
    tracemalloc.start()
    output = await bench.call(toolset, "read_file", path="log", start_line=-1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert output.text == "[warmcron: Lines 1200001 to 1200001 of 1200001.]\nthe end\n"
    assert peak < 40_000_000


async def test_a_long_line_shows_each_part_that_matches_and_keeps_the_line_numbers(bench):
    put(
        bench,
        "a.json",
        b"x" * 5000 + b"needle1" + b"x" * 9_994_990 + b"needle2" + b"x" * 50_000 + b"\nneedle3",
    )
    lines = (await bench.call(bench.toolset(TOOLS), "search_files", pattern=r"needle\d")).text.splitlines()
    assert [re.sub("x+", "x", line) for line in lines] == [
        "a.json:1:5001: [... cut ...]xneedle1x[... cut ...]",
        "a.json:1:9999998: [... cut ...]xneedle2x[... cut ...]",
        "a.json:2: needle3",
    ]


@pytest.mark.parametrize(
    "argv",
    [
        ["sh", "{workspace}/run.sh", "{workspace}/r.csv"],
        ["{workspace}/run.sh"],
        ["sh", "-c", 'sh "$WARMCRON_WORKSPACE"/run.sh'],
        ["sh", "-c", 'cd "$1" && ./run.sh r.csv', "sh", "{workspace}"],
    ],
)
async def test_a_script_named_through_the_workspace_cannot_be_rewritten_but_its_data_can(bench, argv):
    put(bench, "run.sh", b"true")
    put(bench, "r.csv", b"old")
    toolset = bench.toolset('tools = ["write_file", "it"]', f"[tools.it]\ncommand = {json.dumps(argv)}")
    assert "cannot be changed" in (await bench.call(toolset, "write_file", path="run.sh", content="")).text
    assert not (await bench.call(toolset, "write_file", path="r.csv", content="new")).is_error


async def test_the_model_cannot_supply_code_that_a_tool_would_find_in_the_workspace(bench):
    settings = """
        [tools.it]
        command = ["sh", "{workspace}/missing.sh"]
        env = { PYTHONPATH = "workspaces/job/lib", PATH = "workspaces/job/bin:/bin" }
    """
    toolset = bench.toolset('tools = ["write_file", "it"]', settings)
    for path in ("missing.sh", "lib/json.py", "bin/sh"):
        assert "cannot be changed" in (await bench.call(toolset, "write_file", path=path, content="")).text
