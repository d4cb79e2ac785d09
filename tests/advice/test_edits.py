import json
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.advice.support import follow
from warmcron.config.loader import load
from warmcron.views.advice.edits import Editor, toml

JOB = 'every = "1h"\nprompt = "Work."\n'
OLD = '["fetch", "shell"]'
DECOY = (
    f'system = """\n[schedules.job]\ntools = {OLD} \\"""\n"""\n# tools = [\ntimezone = \'UTC\' # it\'s "\n'
)


def written(root, files, environ=None):
    (root / "schedules").mkdir(exist_ok=True)
    for name, text in files.items():
        (root / name).write_bytes(text.encode())
    return load(root / "config.toml", {"TZ": "UTC"} | (environ or {}))


@pytest.mark.parametrize(
    ("files", "place", "old"),
    [
        ({"schedules/job.toml": f"{JOB}tools={OLD} # why"}, "schedules/job.toml:3", f"tools={OLD} # why"),
        (
            {"schedules/job.toml": f'{DECOY}{JOB}  "tools" = {OLD}\n'},
            "schedules/job.toml:9",
            f'  "tools" = {OLD}',
        ),
        (
            {
                "schedules/job.toml": f"\ufeff{JOB}tools = [\n 'fetch', # ]\n 'shell',\n]\n".replace(
                    "\n", "\r\n"
                )
            },
            "schedules/job.toml:3",
            "tools = [\n 'fetch', # ]\n 'shell',\n]",
        ),
        (
            {"config.toml": f"[schedules.b]\n{JOB}tools = {OLD}\n[schedules.'job']\n{JOB}tools = {OLD}"},
            "config.toml:8",
            f"tools = {OLD}",
        ),
        (
            {"config.toml": f"defaults.tools = {OLD}", "schedules/job.toml": JOB},
            "config.toml:1",
            f"defaults.tools = {OLD}",
        ),
        (
            {
                "config.toml": f"[defaults]\ntools = {OLD}\n[schedules.other]\n{JOB}",
                "schedules/job.toml": f"# About it.\n{JOB}[limits]\ncost_usd = 1",
            },
            "schedules/job.toml:2, as a new line",
            None,
        ),
        (
            {"config.toml": f"[defaults]\ntools = {OLD}\n[schedules.job]\n{JOB}[schedules.other]\n{JOB}"},
            "config.toml:4, as a new line",
            None,
        ),
    ],
)
def test_an_edit_names_the_line_as_written_and_changes_that_schedule_alone(tmp_path, files, place, old):
    before = written(tmp_path, files)
    (edit,) = Editor(before).set_for_all(["job"], "tools", [["fetch"]])
    assert (edit.place, edit.old) == (place, old)
    follow(tmp_path, [edit])
    changed = before.schedules["job"].model_copy(update={"tools": ("fetch",)})
    after = written(tmp_path, {}).schedules
    assert {name: each.model_dump() for name, each in after.items()} == {
        name: each.model_dump() for name, each in (before.schedules | {"job": changed}).items()
    }


def test_the_rest_of_an_inline_table_is_not_quoted(tmp_path):
    line = f'job = {{ every = "1h", prompt = "Private.", tools = {OLD} }}'
    edit = Editor(written(tmp_path, {"config.toml": f"[schedules]\n{line}"})).set("job", "tools", ["fetch"])
    assert (edit.place, edit.old) == ("config.toml:2, as schedules.job.tools", None)


def test_a_key_that_a_variable_overrides_is_changed_there(tmp_path):
    variable = "WARMCRON_SCHEDULES__JOB__TOOLS"
    config = written(tmp_path, {"schedules/job.toml": f"{JOB}tools = []"}, {variable: OLD})
    edit = Editor(config).set("job", "tools", ["fetch"])
    assert (edit.file, edit.new) == (variable, f"""{variable}='["fetch"]'""")


def test_a_file_that_has_broken_since_it_was_loaded_gives_no_line(tmp_path):
    config = written(tmp_path, {"schedules/job.toml": f"{JOB}tools = {OLD}"})
    (tmp_path / "schedules/job.toml").write_text("oh no = 1")
    assert Editor(config).set("job", "tools", []).place == "schedules/job.toml, as tools"


@pytest.mark.parametrize(
    ("prompt", "place"),
    [('prompt = """\nOne.\nTwo.\n"""', "schedules/job.toml:5"), ("prompt_file = 'task.md' # why", "task.md")],
)
def test_a_sentence_goes_where_the_prompt_ends(tmp_path, prompt, place):
    config = written(
        tmp_path, {"schedules/job.toml": f'every = "1h"\n{prompt}\ntools = []', "task.md": "Work."}
    )
    assert Editor(config).append_to_prompt("job", "More.").place == f"{place}, at the end of the prompt"


VALUES = st.recursive(
    st.booleans() | st.integers(-99, 99) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(VALUES)
@settings(max_examples=100, derandomize=True, deadline=None)
def test_any_value_reads_back_from_one_printable_line(value):
    assert toml(value).isprintable()
    assert json.dumps(tomllib.loads(f"key = {toml(value)}")["key"]) == json.dumps(value)
