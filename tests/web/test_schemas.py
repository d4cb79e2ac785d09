"""The JSON Schemas for editors agree with the loader."""

import json
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from schemas.generate import documents
from warmcron.config.loader import load
from warmcron.config.problems import ConfigError

ROOT = Path(__file__).parents[2]


def mistakes(kind, toml):
    schema = json.loads((ROOT / f"schemas/{kind}.schema.json").read_text())
    Draft7Validator.check_schema(schema)
    as_an_editor_sees_it = json.loads(json.dumps(tomllib.loads(toml), default=str))
    return [error.message for error in Draft7Validator(schema).iter_errors(as_an_editor_sees_it)]


def loads(folder, toml):
    (folder / "text.md").write_text("Text.")
    (folder / "config.toml").write_text(toml)
    try:
        return bool(load(folder / "config.toml", {"TZ": "UTC"}))
    except ConfigError:
        return False


def test_the_schemas_are_current():
    for name, text in documents().items():
        assert (ROOT / "schemas" / name).read_text() == text, "Run: python schemas/generate.py"


def test_the_shipped_examples_fit():
    examples = list(ROOT.glob("schedules/*.toml"))
    assert examples
    assert [mistakes("schedule", each.read_text()) for each in examples] == [[]] * len(examples)
    for config in ("config.toml", "runtime/warmcron/cli/demo/week.toml"):
        assert mistakes("config", (ROOT / config).read_text()) == []


@pytest.mark.parametrize(
    ("line", "is_right"),
    [
        *(
            (line, True)
            for line in (
                'every = "1 Hour, 30 mins"',
                "at = 2027-03-01T09:00:00",
                'at = "2027/03/01 09:00 utc"',
                'cron = "@daily"',
                'prompt_file = "text.md"',
                'overlap = " Queue "',
                'effort = "HIGH"',
                'thinking = "Between-Tools"',
                "thinking = 2048",
                "thinking = false",
                'max_tokens = "16,000"',
                'enabled = "No"',
                'tools = "read_file"',
                'deliver = "file://reports"',
                "deliver = false",
                'gate = "OFF"',
                "catch_up = false",
                "deadman = false",
                "cache.policy = false",
                'limits.cost_usd = "$1,500"',
                'limits.daily_usd = "5 USD"',
                "limits.monthly_usd = 0.25",
            )
        ),
        *(
            (line, False)
            for line in (
                'promt = "x"',
                'id = "x"',
                "every = 15",
                'every = "15"',
                'overlap = "wait"',
                'enabled = "perhaps"',
                'gate = "./a.sh b"',
                "max_tokens = 0",
                "limits.model_calls = 0",
                "limits.cost_usd = -1",
                "limits.cost = 1",
            )
        ),
    ],
)
def test_a_schedule_key_is_judged_as_the_loader_judges_it(tmp_path, line, is_right):
    config = f'[defaults]\nevery = "1h"\nprompt = "Go."\n[schedules.job]\n{line}'
    assert loads(tmp_path, config) == is_right
    assert (not mistakes("schedule", line)) == (not mistakes("config", config)) == is_right


@pytest.mark.parametrize(
    ("toml", "is_right"),
    [
        ('context.system_file = "text.md"', True),
        ('runtime = { notify = "off", retention = "2 weeks" }', True),
        ('models."a.b" = { provider = "Anthropic", input_per_mtok = "$3" }', True),
        ('tools.du = { command = ["du", "{p}"], parameters.p.type = "string", secrets = "A" }', True),
        ('mcp.x = { url = "https://example.com", headers.X-Team = "a" }', True),
        ("web.port = 80", False),
        ('tools.du.comand = ["du"]', False),
        ('models.a.provider = "other"', False),
        ('defaults.overlap = "wait"', False),
    ],
)
def test_a_setting_is_judged_as_the_loader_judges_it(tmp_path, toml, is_right):
    assert loads(tmp_path, toml) == (not mistakes("config", toml)) == is_right
