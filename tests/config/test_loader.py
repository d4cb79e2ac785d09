import json
import os
import subprocess
import sys
from datetime import timedelta
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from warmcron.config.causes import keys_of, tables_of
from warmcron.config.discovery import MAX_SCHEDULES
from warmcron.config.files import MAX_FILE_BYTES
from warmcron.config.loader import load
from warmcron.config.location import journal
from warmcron.config.problems import ConfigError
from warmcron.config.schedule import Schedule
from warmcron.config.settings import Settings
from warmcron.errors import UsageError


def places(errors):
    return [": ".join(error.split(": ")[:2]) for error in errors]


def test_a_time_and_a_prompt_are_enough(folder):
    schedule = folder.schedule("", TZ="Asia/Tokyo")
    assert (schedule.timezone, schedule.workspace) == ("Asia/Tokyo", folder.root / "workspaces/job")
    assert folder.load(TZ="Asia/Tokyo").settings.budget.timezone == "Asia/Tokyo"


def test_the_config_is_found_by_argument_then_variable_then_working_folder(folder, monkeypatch):
    other = folder.write("other/prod.toml", "")
    monkeypatch.chdir(folder.root)
    assert load(None, {}).path == folder.path
    assert load(None, {"WARMCRON_CONFIG": "other/prod.toml"}).path == other
    assert load(folder.root, {"WARMCRON_CONFIG": "other/prod.toml"}).path == folder.path


def test_a_missing_config_points_to_init_unless_there_are_schedules(folder):
    folder.path.unlink()
    assert "warmcron init" in folder.errors()[0]
    folder.add("")
    assert list(folder.load().schedules) == ["job"]
    with pytest.raises(ConfigError, match="warmcron init"):
        load(folder.root / "confg.toml", {})
    folder.path.symlink_to("unmounted/config.toml")
    assert folder.errors() == ["config.toml: does not exist."]


def test_defaults_lie_under_each_schedule(folder):
    folder.write("shared.md", "Shared.")
    folder.write(
        "config.toml",
        """
        [defaults]
        cron = "@daily"
        prompt_file = "shared.md"
        system = "Be brief."
        tools = ["fetch"]
        limits = { cost_usd = 1, model_calls = 5 }
        [schedules.plain]
        """,
    )
    folder.add('system_file = "shared.md"\ntools = ["shell"]\nlimits.cost_usd = 2', name="own")
    own, plain = folder.load().schedules.values()
    assert (plain.cron, plain.prompt, plain.system) == ("0 0 * * *", "Shared.", "Be brief.")
    assert (own.cron, own.every, own.prompt, own.system) == (
        None,
        timedelta(hours=1),
        "Look around.",
        "Shared.",
    )
    assert (own.tools, own.limits.cost_usd, own.limits.model_calls) == (("shell",), 2, 5)


def test_paths_start_at_the_config_and_every_file_read_is_a_source(folder):
    folder.write("config.toml", '[context]\nsystem_file = "text/all.md"')
    texts = [folder.write("text/all.md", "For all."), folder.write("text/job.md", "Do it.")]
    file = folder.add('prompt_file = "text/job.md"\nworkspace = "."\nskills = "skills/review"')
    config = folder.load()
    job = config.schedule("job")
    assert (config.settings.context.system, job.prompt) == ("For all.", "Do it.")
    assert (job.workspace, job.skills) == (folder.root, (folder.root / "skills/review",))
    assert set(config.sources) == {folder.path, folder.root / ".env", file.parent, file, *texts}


def test_files_saved_on_windows_read_the_same(folder):
    folder.write("p.md", "\ufeffOne\r\nTwo")
    folder.write(".env", "\ufeffCHAT=somewhere\r\n")
    folder.write(
        "schedules/job.TOML", '\ufeffevery = "1h"\r\nprompt_file = "p.md"\r\nsystem = """a\r\nb"""\r\n'
    )
    config = folder.load()
    assert (config.schedule("job").prompt, config.schedule("job").system) == ("One\nTwo", "a\nb")
    assert config.environment["CHAT"] == "somewhere"


def test_backups_and_hidden_files_are_not_schedules(folder):
    for name in (
        "a.toml~",
        ".a.toml.swp",
        ".#a.toml",
        "#a.toml#",
        "._a.toml",
        "a.toml.bak",
        "a.bak.toml",
        "a.md",
    ):
        folder.write(f"schedules/{name}", "not toml")
    assert folder.load().schedules == {}


def test_every_mistake_in_every_file_is_reported_at_once(folder):
    folder.write("config.toml", '[budget]\ndaily_usd = "lots"\n[schedules.inline]\nevery = "1h"')
    folder.write(".env", "A=1\n\nnot a variable\n")
    folder.add('cron = "@daily"\nevery = "1h"\npromt = "x"\nlimits.cost_usd = -1', name="a")
    folder.write("schedules/b.toml", 'prompt = "Look."\nat = 2027-02-30T09:00:00')
    folder.write("schedules/c.toml", 'prompt = "Look."\nprompt_file = "p.md"')
    assert sorted(places(folder.errors())) == [
        ".env: line 3",
        "config.toml: budget.daily_usd",
        "config.toml: schedules.inline.prompt",
        "schedules/a.toml: every",
        "schedules/a.toml: limits.cost_usd",
        "schedules/a.toml: promt",
        "schedules/b.toml: line 2 (at)",
        'schedules/c.toml: needs one of cron, every, at, webhook or after, as in cron = "0 7 * * *".',
        "schedules/c.toml: prompt_file",
    ]


def test_a_config_cut_short_is_an_error_and_blames_no_schedule_for_lost_defaults(folder):
    folder.write("config.toml", '[defaults]\nevery = "1')
    folder.write("schedules/job.toml", 'prompt = "Look."\neffort = "some"')
    assert places(folder.errors()) == ["config.toml: line 2 (every)", "schedules/job.toml: effort"]


def test_a_bad_default_is_reported_once(folder):
    folder.write("config.toml", "[defaults]\nmax_tokens = 0\nonly_on_change = true")
    folder.add('gate = ["true"]', name="a")
    folder.add("", name="b")
    folder.add("", name="c")
    errors = folder.errors()
    assert places(errors) == ["config.toml: defaults.max_tokens", "config.toml: defaults.only_on_change"]
    assert errors[1].endswith('the schedule "b".')


def test_a_key_under_the_wrong_heading_is_told_where_it_belongs(folder):
    folder.add('cost_usd = 1\n[limits]\ntools = ["fetch"]')
    tools, cost = folder.errors()
    assert "above the first [heading]" in tools
    assert "under [limits]" in cost


@pytest.mark.parametrize("name", ["job", "JOB"])
def test_two_schedules_cannot_share_a_name(folder, name):
    folder.write("config.toml", f'[schedules.{name}]\nevery = "1h"\nprompt = "Look."')
    folder.add("")
    assert folder.errors() == [
        f'schedules/job.toml: the name "job" is taken by [schedules.{name}] in config.toml. Rename one.'
    ]


@pytest.mark.parametrize("name", ["..", "a/b", "job (copy)", "-rf", "", "a\nb\x1b[2J", "x" * 101])
def test_a_name_that_is_unsafe_for_a_folder_is_refused_in_one_plain_line(folder, name):
    folder.write("config.toml", f'[schedules.{json.dumps(name)}]\nevery = "1h"\nprompt = "Look."')
    [error] = folder.errors()
    assert "a schedule's name" in error
    assert error.isprintable()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        pytest.param(b"#" * (MAX_FILE_BYTES + 1), "larger than the limit", id="size"),
        pytest.param('every = "1h"'.encode("utf-16"), "Save it as UTF-8", id="encoding"),
        pytest.param("a = " + "[" * 5000 + "]" * 5000, "nests more than", id="lists"),
        pytest.param("[a" + ".a" * 40 + "]", "nests more than", id="tables"),
        pytest.param("a = " + "9" * 5000, "not valid TOML", id="digits"),
        ("prompt = \u201cLook.\u201d", "straight quotes"),
        ("every =\u00a0'1h'", "no-break space"),
        ("every = 15m", "Text goes in quotes"),
        ('every = "1h"\nevery = "2h"', "line 2 (every)"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(folder, content, cause):
    folder.write("schedules/job.toml", content)
    [error] = folder.errors()
    assert cause in error


def test_a_pipe_is_refused_and_not_waited_for(folder):
    os.mkfifo(folder.root / "pipe")
    folder.add('prompt_file = "pipe"')
    assert folder.errors() == ["schedules/job.toml: prompt_file: pipe is not a regular file."]


def test_the_most_schedules_load_and_one_more_is_refused(folder):
    tables = "".join(f"[schedules.s{number}]\n" for number in range(MAX_SCHEDULES))
    folder.write("config.toml", f'[defaults]\ncron = "@daily"\nprompt = "Look."\n{tables}')
    assert len(folder.load().schedules) == MAX_SCHEDULES
    folder.add("")
    assert folder.errors() == ["config.toml: has 10,001 schedules, and the limit is 10,000."]


def test_variables_override_the_files(folder, monkeypatch):
    monkeypatch.setenv("WARMCRON_BUDGET__MONTHLY_USD", "1")
    folder.write("config.toml", "[budget]\ndaily_usd = 9")
    folder.write(".env", "WARMCRON_BUDGET__DAILY_USD=8\nWARMCRON_WEB__ENABLED=false")
    folder.add("", name="Job")
    config = folder.load(
        WARMCRON_BUDGET__DAILY_USD="0.10",
        WARMCRON_RUNTIME__NOTIFY='["file://a", "file://b"]',
        WARMCRON_CONTEXT__SYSTEM="2027",
        WARMCRON_DEFAULTS__LIMITS__MODEL_CALLS="3",
        WARMCRON_SCHEDULES__JOB__CRON="@hourly",
        WARMCRON_TEST_RECORDINGS="ignored",
    )
    found, job = config.settings, config.schedule("Job")
    assert (found.budget.daily_usd, found.budget.monthly_usd, found.web.enabled) == (
        Decimal("0.1"),
        250,
        False,
    )
    assert (found.runtime.notify, found.context.system) == (("file://a", "file://b"), "2027")
    assert (job.limits.model_calls, job.cron, job.every) == (3, "0 * * * *", None)
    assert "WARMCRON_WEB__ENABLED" not in os.environ


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("WARMCRON_BUDGET__DAILY_USD", "amount of US dollars"),
        ("WARMCRON_BUDGET__DAYLY_USD", 'Did you mean "daily_usd"?'),
        ("WARMCRON_BUDGT__DAILY_USD", 'Did you mean "budget"?'),
        ("WARMCRON_DEFAULTS__OVERLAP", "must be one of"),
        ("WARMCRON_SCHEDULES__JOBB__MODEL", 'Did you mean "job"?'),
    ],
)
def test_a_bad_override_is_blamed_on_its_variable(folder, variable, cause):
    folder.add("")
    [error] = folder.errors(**{variable: "plenty"})
    assert error.startswith(f"{variable}: ")
    assert cause in error


@pytest.mark.parametrize("value", ["\udcff", "[" * 5000], ids=["not UTF-8", "nested"])
def test_a_garbled_override_is_refused_like_any_other(folder, value):
    assert places(folder.errors(WARMCRON_BUDGET__TIMEZONE=value)) == [
        "WARMCRON_BUDGET__TIMEZONE: budget.timezone"
    ]


def test_a_later_finding_is_placed_where_the_value_was_set(folder):
    folder.write("config.toml", '[defaults]\nmodel = "m"\n[tools.t]\npython = "a:b"')
    file = folder.add('tools = ["x"]')
    config = folder.load(WARMCRON_DEFAULTS__CHILD_MODEL="c")

    def place(key, schedule_id="job"):
        problem = config.problem(key, "is unknown.", schedule_id=schedule_id)
        return problem.file, problem.key

    assert place("tools") == (file, "tools")
    assert place("effort") == (file, "effort")
    assert place("model") == (folder.path, "defaults.model")
    assert place("child_model") == ("WARMCRON_DEFAULTS__CHILD_MODEL", "defaults.child_model")
    assert place("tools.t.python", None) == (folder.path, "tools.t.python")


def test_an_unknown_schedule_gets_a_suggestion(folder):
    folder.add("", name="briefing")
    with pytest.raises(UsageError, match='Did you mean "briefing"'):
        folder.load().schedule("breifing")


@pytest.mark.parametrize(
    ("text", "dotenv", "environ", "expected"),
    [
        ("", "", {}, ".warmcron"),
        ('runtime.state_dir = "a/../b"', "", {}, "b"),
        ('runtime.state_dir = "a"', "WARMCRON_RUNTIME__STATE_DIR=c", {}, "c"),
        ("", "WARMCRON_RUNTIME__STATE_DIR=c", {"WARMCRON_RUNTIME__state_dir": "7"}, "7"),
    ],
)
def test_the_state_folder_is_found_even_while_a_schedule_is_broken(folder, text, dotenv, environ, expected):
    folder.write("config.toml", text)
    folder.write(".env", dotenv)
    assert folder.load(**environ).settings.runtime.state_dir == folder.root / expected
    folder.write("schedules/job.toml", "broken")
    assert journal(folder.path, environ) == (folder.root / expected, None)


def test_finding_the_state_folder_does_not_import_pydantic():
    code = "import sys, warmcron.config.location; print('pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], env={}, text=True) == "False\n"


KEYS = [
    f"{prefix}{heading}.{key}".replace("..", ".").strip(".")
    for prefix, model in (("", Settings), ("defaults.", Schedule), ("schedules.job.", Schedule))
    for heading, table in tables_of(model)
    for key in keys_of(table)
]
VALUES = [
    "true",
    "-1",
    "1e400",
    "''",
    "'x'",
    '"\\u0000"',
    "'~nobody/x'",
    "[]",
    "[1]",
    "[[]]",
    "{}",
    "{a = {}}",
]


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=300,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.dictionaries(st.sampled_from(KEYS), st.sampled_from([*VALUES, "2027-01-01"]), max_size=3))
def test_any_value_under_any_key_loads_or_is_refused_in_whole_lines(folder, table):
    folder.write("config.toml", "".join(f"{key} = {value}\n" for key, value in table.items()))
    try:
        folder.load()
    except ConfigError:
        assert all(error.startswith("config.toml: ") for error in folder.errors())
