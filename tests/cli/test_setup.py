import re
from pathlib import Path

import pytest

from warmcron.simulator.script import Say
from warmcron.simulator.tokens import text_of

DOCS = Path(__file__).parents[2] / "docs"


def test_init_writes_a_config_that_checks_and_runs(warmcron):
    warmcron("init", "mine")
    assert (
        "ANTHROPIC_API_KEY" in warmcron("check", "--config", "mine/config.toml", ANTHROPIC_API_KEY=None).err
    )
    assert not (warmcron.root / "mine/.warmcron").exists()
    assert warmcron("--config", "mine/config.toml", "run", "hello").out == "Done.\n"
    assert [each.read_text() for each in (warmcron.root / "mine/reports").iterdir()] == ["Done."]
    assert ".env" in (warmcron.root / "mine/.gitignore").read_text().split()


def test_init_never_overwrites(warmcron):
    warmcron.write(".gitignore", "mine")
    assert ".env" in warmcron("init").err
    warmcron.configure("# mine")
    assert "already exists" in warmcron("init", status=2).err
    assert [(warmcron.root / name).read_text() for name in (".gitignore", "config.toml")] == [
        "mine",
        "# mine",
    ]


def test_next_gives_times_in_the_schedule_s_zone(warmcron):
    warmcron.schedule('timezone = "Europe/Berlin"', when='cron = "0 7 * * *"')
    for after in ("2027-03-27T05:59:00Z", "2027-03-27T06:59"):
        times = [
            each["scheduled_for"] for each in warmcron.json("next", "job", "--after", after, "--count", "2")
        ]
        assert times == ["2027-03-27T07:00:00+01:00", "2027-03-28T07:00:00+02:00"]


def test_check_forecasts_no_pings_where_the_api_refuses_them(warmcron):
    warmcron.configure(f'[context]\nsystem = "{text_of(8000)}"')
    warmcron.schedule('model = "claude-sonnet-4-6"\nthinking = 2000', when='every = "2h"')

    (found,) = warmcron.json("check")

    assert "five minutes and written again" in found["cache_plan"]


def test_check_explains_each_cache_plan_and_who_shares_it(warmcron):
    warmcron.configure(f'[context]\nsystem = "{text_of(8000)}"\n[mcp.s]\ncommand = ["touch", "started"]')
    warmcron.schedule(name="often", when='every = "15m"')
    warmcron.schedule(name="twin", when='every = "1d"')
    warmcron.schedule('tools = ["read_file"]', name="daily", when='cron = "0 7 * * *"')
    warmcron.schedule('tools = ["s"]', name="slow", when='every = "2h"')
    found = {each["schedule_id"]: each for each in warmcron.json("check")}

    assert "an hour and stays warm" in found["often"]["cache_plan"]
    assert "five minutes and written again" in found["daily"]["cache_plan"]
    assert "first run asks for an hour" in found["daily"]["cache_plan"]
    assert "kept warm by 2 pings" in found["slow"]["cache_plan"]
    assert [found[name]["shares_prefix_with"] for name in ("often", "daily", "slow")] == [["twin"], [], []]
    assert "Unix epoch" in found["twin"]["notes"][0]
    assert [found[name]["forecast"]["due_times"] for name in ("often", "daily")] == [2880, 30]
    assert "MCP" in found["slow"]["forecast"]["assumes"]
    assert not (warmcron.root / "started").exists()


def test_check_tells_of_the_hour_that_a_new_prefix_starts_on_only_until_its_first_run(warmcron):
    warmcron.schedule(f'system = "{text_of(3000)}"', when='cron = "0 17 * * fri"')
    assert "first run asks for an hour" in warmcron.json("check")[0]["cache_plan"]
    warmcron("run", "job")
    assert warmcron.sim.billed.cache_write_1h
    assert "an hour" not in warmcron.json("check")[0]["cache_plan"]


def test_check_finds_a_python_tool_that_does_not_import(warmcron):
    warmcron.configure('[tools.lookup]\npython = "mine:lookup"')
    warmcron.write("mine.py", "import not_installed")
    warmcron.schedule('tools = ["lookup"]')
    error = warmcron("check", status=2).err
    assert "config.toml: tools.lookup.python" in error
    assert "not_installed" in error


def test_version_names_the_release(warmcron):
    assert re.fullmatch(r"warmcron \d+\.\d+\S*\n", warmcron("--version").out)
    assert warmcron("--version", "--json").records[0].keys() == {"version"}


def test_the_manual_has_every_command(warmcron):
    commands = re.findall(r"^  ([a-z]+) {2,}\S", warmcron("--help").out, re.MULTILINE)
    manual = (DOCS / "reference/commands.md").read_text()
    assert len(commands) >= 19
    assert [name for name in commands if not re.search(f"`{name}[ `]", manual)] == []


@pytest.mark.parametrize(
    ("config", "keys", "place"),
    [
        (
            "",
            'tools = ["web_search", "web_fetch"]\nmodel = "claude-opus-5-5"\nlimits.cost_usd = 0.25',
            "job.toml: limits.cost_usd",
        ),
        ("[budget]\ndaily_usd = 0.001", "", "config.toml: budget.daily_usd"),
    ],
)
def test_check_refuses_a_cap_under_which_no_work_is_possible_and_names_one_that_works(
    warmcron, config, keys, place
):
    warmcron.configure(config)
    warmcron.schedule(keys)
    said = " ".join(warmcron("check", status=2).err.split())
    assert place in said

    enough = re.search(r"Raise it to \$([\d.]+\d)", said)[1]
    warmcron.configure(config.replace("0.001", enough))
    warmcron.schedule(keys.replace("0.25", enough))
    warmcron("check")
    assert warmcron.json("run", "job")[-1]["status"] == "succeeded"


def test_check_warns_of_a_cap_that_looks_too_small(warmcron):
    def notes(cap, tool="fetch"):
        warmcron.schedule(f'tools = ["{tool}"]\nlimits.cost_usd = {cap}')
        return " ".join(warmcron.json("check")[0]["notes"])

    warmcron.configure()
    assert "looks too small: an assumed run" in notes("0.05")
    assert "affords 1 use of each web tool" in notes("0.50", "web_search")
    assert "allows no spending" in notes("0")
    assert "cost_usd" not in notes("0.20")
    warmcron.script(Say("Long.", output_tokens=10_000))
    warmcron("run", "job")
    assert "looks too small: a recent run cost $0.10" in notes("0.20")
