"""A mistake stops only the schedules that it touches, and is told once."""

from dataclasses import replace

import pytest

from tests.support.events import HOOK, all_ended, hooked, sending
from warmcron.config.loader import PartlyBroken
from warmcron.config.problems import ConfigError
from warmcron.daemon.loading import callable_part, sound_part
from warmcron.daemon.reload import reloading
from warmcron.runs.validation import load_catalog
from warmcron.store.records import Delivery
from warmcron.views.attention import concerns
from warmcron.views.overview import overview

NOTIFY = '[runtime]\nnotify = ["file://alerts"]\n'
HOURLY = 'cron = "0 * * * *"'
OWN_MODEL = '[models."claude-haiku-4-5"]\napi_key_env = "OTHER_KEY"'
HAIKU = 'model = "claude-haiku-4-5"'
MISTAKES = {
    "syntax": ("", 'tools = ["read_file"'),
    "key": ("", "delivr = []"),
    "value": ("", 'overlap = "sometimes"'),
    "model": ("", 'model = "claude-sonet"'),
    "tool": ("", 'tools = ["no_such_tool"]'),
    "secret": ("", 'deliver = ["${UNSET_URL}"]'),
    "target": ("", 'deliver = ["reports"]'),
    "skill": ("", 'skills = ["absent"]'),
    "gate": ("", 'gate = ["./absent.sh"]'),
    "after": ("", 'after = "absent"'),
    "member": ("", 'for_each = [{ name = "a" }, { nom = "b" }]'),
    "program": ('[tools.t]\ndescription = "T."\ncommand = ["./absent"]', 'tools = ["t"]'),
    "tool's table": ('[tools.t]\ndescription = "T."\ncomand = ["true"]', 'tools = ["t"]'),
    "tool's secret": (
        '[tools.t]\ndescription = "T."\ncommand = ["true"]\nsecrets = ["UNSET"]',
        'tools = ["t"]',
    ),
    "server": ('[mcp.desk]\ncommand = ["./absent"]', 'tools = ["desk__list"]'),
    "server's table": ("[mcp.desk]\nurl = 7", 'tools = ["desk"]'),
    "model's key": (OWN_MODEL, HAIKU),
    "model's table": ('[models."claude-haiku-4-5"]\nbase_ulr = "http://localhost"', HAIKU),
    "model's misspelt table": ('[models."claude-haiku-45"]\nbase_url = "http://localhost"', HAIKU),
    "child's model": ('[models."qwen2.5"]\ninput_per_mtok = "free"', 'child_model = "qwen2.5"'),
    "model's price": ('[models."qwen2.5"]\ninput_per_mtok = 0', 'model = "qwen2.5"'),
}


@pytest.fixture(autouse=True)
def as_the_daemon_loads(world):
    world.catalog = lambda: callable_part(sound_part(world.root / "config.toml", world.environ))
    world.configure(NOTIFY)
    world.schedule(name="good", when=HOURLY)


def alerts(world):
    return [each.body for each in sorted(world.all(Delivery), key=lambda each: each.created_at)]


def statuses(world, name):
    return [each.status for each in world.occurrences(name)]


def told(world):
    config = world.catalog().config
    found = world.store.query(lambda tx: concerns(overview(tx, config, config.state_dir), tx.now, str))
    return [each.text for each in found]


async def serve(world, duration):
    async with world.daemon():
        await world.sleep(duration)


def watching(world):
    world.dependencies = replace(world.dependencies, clock=replace(world.clock, poll_seconds=1))
    return world.daemon(reloading(world.environ))


@pytest.mark.parametrize("kind", MISTAKES)
async def test_a_mistake_stops_only_the_schedules_that_it_touches_and_is_told_once(world, kind):
    config, keys = MISTAKES[kind]
    world.configure(NOTIFY + config)
    for name in ("bad", "worse"):
        world.schedule(keys, name, when=HOURLY)
    await serve(world, "1m")
    await serve(world, "1h")
    assert [(each.schedule_id, each.status) for each in world.occurrences()] == [("good", "succeeded")]
    (alert,) = alerts(world)
    assert "keeps bad, worse from running" in alert
    assert "bad" in told(world)[0]
    with pytest.raises(ConfigError):
        world.catalog().config.named("bad")


@pytest.mark.parametrize("config", ["[budget]\ndaily_usd = -1", "[defaults]\nmodle = 1", "[web"])
async def test_a_mistake_that_touches_everything_still_stops_the_start(world, config):
    world.configure(config)
    with pytest.raises(ConfigError) as caught:
        world.catalog()
    assert not isinstance(caught.value, PartlyBroken)


@pytest.mark.parametrize("mended_to", [HOURLY, 'cron = "0 0-23 * * *"'])
async def test_a_broken_files_due_times_are_accounted_for_once_it_is_mended(world, mended_to):
    world.schedule(when=HOURLY)
    await serve(world, "1m")
    world.schedule("[", when=HOURLY)
    async with world.daemon() as daemon:
        await world.sleep("190m")
        with pytest.raises(ConfigError):
            load_catalog(world.root / "config.toml", world.environ)  # as `check` does
        world.schedule(when=mended_to)
        daemon.adopt(world.catalog())
        await world.sleep("1m")
    assert statuses(world, "job") == ["missed", "missed", "succeeded"]
    assert "Mended: job." in alerts(world)


async def test_a_broken_file_is_not_taken_for_a_renamed_one(world):
    at = "at = 2027-01-04T00:10:00Z"
    world.schedule(when=at)
    await serve(world, "15m")
    (world.root / "schedules/twin.toml").write_text((world.root / "schedules/job.toml").read_text())
    world.schedule("[", when=at)
    await serve(world, "5m")
    world.schedule(when=at)
    await serve(world, "5m")
    assert statuses(world, "job") == statuses(world, "twin") == ["succeeded"]


async def test_a_mended_follower_runs_for_each_success_that_it_missed(world):
    world.schedule(when='after = "good"')
    await serve(world, "61m")
    world.schedule("[", when='after = "good"')
    await serve(world, "2h")
    world.schedule(when='after = "good"')
    await serve(world, "5m")
    assert [each.follows for each in world.occurrences("job")] == [
        each.id for each in world.occurrences("good")
    ]
    assert statuses(world, "job") == ["succeeded"] * 3


async def test_without_notify_a_broken_file_is_told_to_the_targets_that_it_had(world):
    world.configure()
    world.schedule('deliver = ["file://reports"]')
    await world.run()
    world.schedule("[")
    await serve(world, "1m")
    (alert,) = (world.root / "reports").glob("*.alert.txt")
    assert "keeps job from running" in alert.read_text()


@pytest.mark.parametrize("broken", ["schedules/job.toml", "tidy/SKILL.md"])
async def test_a_bad_edit_keeps_its_schedule_as_it_was_and_holds_up_no_other_edit(world, broken):
    (world.root / "tidy").mkdir()
    (world.root / "tidy/SKILL.md").write_text("---\ndescription: Tidies.\n---\nThe body.\n")
    world.schedule('skills = ["tidy"]', when='every = "5m"')
    async with watching(world):
        await world.sleep("10s")
        (world.root / broken).write_bytes(b"\0[" if broken.endswith(".md") else b"[")
        await world.sleep("30s")
        world.schedule(name="new", when='every = "5m"')
        await world.sleep("6m")
        assert told(world) == ["The daemon refused an edit to the config, and runs the last good one."]
    assert statuses(world, "job") == statuses(world, "new") == ["succeeded"]
    (alert,) = alerts(world)
    assert "was not applied" in alert


async def test_a_mistake_in_an_unused_table_at_the_start_is_not_called_an_edit(world):
    world.configure(f"{NOTIFY}[tools.spare]\ncomand = []")
    world.schedule()
    async with watching(world):
        await world.sleep("30s")
    (alert,) = alerts(world)
    assert "stops no schedule" in alert
    assert "comand" in alert


async def test_an_edit_that_takes_a_tool_from_a_running_schedule_is_refused_whole(world):
    world.tool()
    world.schedule('tools = ["work"]')
    async with watching(world) as daemon:
        await world.sleep("10s")
        world.configure(NOTIFY)
        await world.sleep("30s")
        assert "work" in daemon.services.catalog.config.settings.tools
    assert "no tool or MCP server" in alerts(world)[0]


async def test_an_edit_that_breaks_a_running_schedules_model_is_refused_whole(world):
    table = '[models."claude-haiku-4-5"]\ninput_per_mtok'
    world.configure(f"{NOTIFY}{table} = 7")
    world.schedule(HAIKU)
    async with watching(world) as daemon:
        await world.sleep("10s")
        world.configure(f"{NOTIFY}{table}s = 7")
        await world.sleep("30s")
        assert daemon.services.catalog.config.settings.models["claude-haiku-4-5"].input_per_mtok == 7
    assert "was not applied" in alerts(world)[0]


async def test_a_broken_schedules_webhook_has_its_sender_try_again(world):
    hooked(world, "[")
    refused = []
    async with sending(world) as post:
        world.running.services.store.announce = refused.append
        assert "retry-after" in (await post(status=503)).headers
        assert [each.fields["webhook"] for each in refused] == ["job"]
        world.schedule(when=HOOK)
        world.running.adopt(world.catalog())
        await post()
        await all_ended(world)
    assert statuses(world, "job") == ["succeeded"]


async def test_a_schedule_that_was_broken_at_the_start_runs_once_its_program_appears(world):
    world.schedule('gate = ["./check.sh"]')
    async with watching(world):
        await world.sleep("10s")
        (world.root / "check.sh").write_text("#!/bin/sh\n")
        (world.root / "check.sh").chmod(0o755)
        await world.sleep("30s")
        assert told(world) == []
    assert alerts(world)[1:] == ["Mended: job."]
