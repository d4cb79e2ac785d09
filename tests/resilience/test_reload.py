from dataclasses import replace
from decimal import Decimal

import anyio
import pytest

from tests.support.world import KEY
from warmcron.daemon.reload import reloading
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.store.records import Attempt, Delivery

NOTIFY = '[runtime]\nnotify = ["file://alerts"]\n'
SKILL = "---\ndescription: {}\n---\nThe body.\n"


@pytest.fixture(autouse=True)
def one_schedule(world):
    world.configure(NOTIFY)
    world.schedule()


def daemon(world):
    """With polls at their real pace, so that seconds here are what an operator would wait."""
    world.dependencies = replace(world.dependencies, clock=replace(world.clock, poll_seconds=0.25))
    return world.daemon(reloading(world.environ))


def write(world, name, text):
    (world.root / name).parent.mkdir(parents=True, exist_ok=True)
    (world.root / name).write_text(text)


def live(world):
    return world.running.services.catalog.config


def alerts(world):
    return [each.body for each in sorted(world.all(Delivery), key=lambda each: each.created_at)]


async def test_a_new_schedule_fires_and_a_removed_one_stops_without_a_restart(world):
    async with daemon(world):
        world.schedule(name="new", when='every = "10s"')
        await world.sleep("25s")
        (world.root / "schedules/new.toml").unlink()
        await world.sleep("30s")
    assert [each.status for each in world.occurrences("new")] == ["succeeded"] * 2
    assert len(world.events("config.reloaded")) == 2


async def test_edits_to_the_config_a_prompt_file_a_skill_and_dotenv_each_apply(world):
    write(world, "schedules/job.toml", 'every = "1d"\nprompt_file = "task.md"\nskills = ["tidy"]')
    write(world, "task.md", "First task.")
    write(world, "tidy/SKILL.md", SKILL.format("First skill."))
    async with daemon(world):
        await world.sleep("3s")
        for name, text in [
            ("task.md", "Second task."),
            ("tidy/SKILL.md", SKILL.format("Second skill.")),
            ("config.toml", '[context]\nsystem = "Second system."'),
            (".env", "WARMCRON_DEFAULTS__MAX_TOKENS=1234"),
        ]:
            write(world, name, text)
            await world.sleep("4s")
        await world.start()
        await world.sleep("1s")
    assert len(world.events("config.reloaded")) == 4
    for expected in (b"Second task.", b"Second skill.", b"Second system.", b'"max_tokens":1234'):
        assert expected in world.calls[0].asked.raw


async def test_a_folder_swapped_by_its_link_is_noticed(world):
    for version in ("one", "two"):
        write(world, f"{version}/task.md", version)
    (world.root / "current").symlink_to("one")
    write(world, "schedules/job.toml", 'every = "1d"\nprompt_file = "current/task.md"')
    async with daemon(world):
        await world.sleep("3s")
        (world.root / "current").unlink()
        (world.root / "current").symlink_to("two")
        await world.sleep("4s")
        assert live(world).schedule("job").prompt == "two"


async def test_an_edit_made_while_the_daemon_starts_is_not_missed(world):
    async def edit_first(running):
        world.schedule(name="late")
        await reloading(world.environ)(running)

    async with world.daemon(edit_first):
        await world.sleep("30m")
        assert "late" in live(world).schedules


async def test_saving_without_a_change_and_an_editors_files_reload_nothing(world):
    async with daemon(world):
        world.schedule()
        write(world, "schedules/.job.toml.swp", "junk")
        write(world, "schedules/job.bak.toml", "junk")
        await world.sleep("10s")
    assert not world.events("config.reloaded") + world.events("config.rejected")


@pytest.mark.parametrize("named_anew", [False, True])
async def test_a_file_is_not_read_while_it_is_being_written(world, named_anew):
    naming = 'every = "1d"\nprompt_file = "task.md"'
    write(world, "task.md", "Start.")
    if not named_anew:
        write(world, "schedules/job.toml", naming)
    async with daemon(world):
        write(world, "schedules/job.toml", naming)
        for words in range(1, 30):
            write(world, "task.md", "word " * words)
            await anyio.sleep(0.3)
        assert not world.events("config.reloaded")
        await world.sleep("4s")
        assert live(world).schedule("job").prompt.count("word") == 29


async def test_a_file_that_never_settles_is_reported(world):
    async with daemon(world):
        for count in range(100):
            world.schedule("#" * count)
            await anyio.sleep(0.7)
    (alert,) = alerts(world)
    assert "job.toml: keeps changing" in alert


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("config.toml", '[runtime]\nnotify = ["file://al', "is not valid TOML"),
        ("config.toml", "", "is gone or empty"),
        ("config.toml", "# only a comment\n", "is gone or empty"),
        ("config.toml", None, "is gone or empty"),
        ("schedules/job.toml", "", "needs one of"),
        ("schedules/other.toml", 'cron = "0 0 31 2 *"\nprompt = "Never."', "other.toml: cron"),
        (".env", "", "ANTHROPIC_API_KEY is not set"),
    ],
)
async def test_a_bad_edit_is_reported_once_and_the_last_good_config_stays_live(world, name, text, cause):
    write(world, ".env", f"ANTHROPIC_API_KEY={world.environ.pop('ANTHROPIC_API_KEY')}")
    world.schedule(when='every = "20s"')
    async with daemon(world):
        good = live(world)
        await world.sleep("3s")
        (world.root / name).unlink() if text is None else write(world, name, text)
        await world.sleep("30s")
        for part in ("settings", "schedules", "environment"):
            assert getattr(live(world), part) == getattr(good, part)
    (alert,) = alerts(world)
    assert cause in alert
    assert len(world.events("config.rejected")) == 1
    assert [each.status for each in world.occurrences("job")] == ["succeeded"] * 2


async def test_an_edit_is_applied_once_the_file_that_it_lacked_appears(world):
    async with world.daemon(reloading(world.environ)):
        write(world, "schedules/job.toml", 'every = "1d"\nprompt_file = "task.md"')
        await world.sleep("30m")
        write(world, "task.md", "Found.")
        await world.sleep("1h")
        assert live(world).schedule("job").prompt == "Found."
    assert ["sound again" in each for each in alerts(world)] == [False, True]


async def test_a_setting_that_needs_a_restart_is_reported_and_keeps_its_old_value(world):
    async with daemon(world):
        before = live(world).settings
        for cap in (7, 8):
            world.configure(
                f'{NOTIFY}state_dir = "moved"\n[web]\nenabled = false\n[budget]\ndaily_usd = {cap}'
            )
            await world.sleep("4s")
        after = live(world).settings
    assert (after.runtime.state_dir, after.web) == (before.runtime.state_dir, before.web)
    assert after.budget.daily_usd == 8
    (alert,) = alerts(world)
    assert "runtime.state_dir and web needs a restart" in alert


async def test_a_run_in_flight_keeps_its_definition_and_prices(world):
    world.prices = None
    world.tool()
    world.schedule('tools = ["work"]\nsystem = "Old rules."')
    world.script(Say(tool_use("work", seconds=10)), Say(tool_use("work")), Say(finish("Done.")))
    async with daemon(world):
        first = await world.start()
        world.configure('[models."claude-sonnet-5-5"]\noutput_per_mtok = 1000')
        world.schedule('system = "New rules."\nmax_tokens = 1000')
        await world.sleep("15s")
        await world.start()
        await world.sleep("1s")
    assert not [each for each in world.events("tool.call.refused") if each.occurrence_id == first.id]
    assert ["Old rules." in call.asked.system_text for call in world.calls] == [True] * 3 + [False] * 3
    dear = [each.cost_usd >= each.output_tokens * Decimal("0.001") for each in world.all(Attempt)]
    assert dear == [False] * 3 + [True] * 3


async def test_a_reload_in_mid_run_refires_nothing(world):
    for name in ("job", "twin"):
        world.schedule(name=name, when='cron = "1 0 * * *"')
    world.script(Say(finish("Done."), seconds=20))
    async with daemon(world):
        await world.sleep("28s")
        for cap in range(5, 11):
            world.configure(f"[budget]\ndaily_usd = {cap}")
            await world.sleep("5s")
        await world.sleep("20s")
    assert len(world.events("config.reloaded")) == 6
    assert sorted(each.schedule_id for each in world.occurrences()) == ["job", "twin"]
    assert len(world.calls) == 2


async def test_a_replaced_secret_stays_masked_for_the_run_that_knew_it(world):
    async def leak(**_):
        await anyio.sleep(20)
        return "It is first-value."

    write(world, ".env", "SERVICE_TOKEN=first-value")
    world.tool(function=leak, secrets='["SERVICE_TOKEN"]')
    world.schedule('tools = ["work"]')
    world.script(Say(tool_use("work")), Say(finish("Done.")))
    async with daemon(world):
        await world.start()
        for value in ("second-value", "third-value", "fourth-value"):
            write(world, ".env", f"SERVICE_TOKEN={value}")
            await world.sleep("5s")
        await world.sleep("10s")
    assert len(world.events("config.reloaded")) == 3
    assert world.calls[1].asked.results[0].text == "It is [secret]."


async def test_a_new_key_is_used_by_the_next_call(world):
    del world.environ["ANTHROPIC_API_KEY"]
    write(world, ".env", "ANTHROPIC_API_KEY=revoked-key")
    async with daemon(world):
        write(world, ".env", f"ANTHROPIC_API_KEY={KEY}")
        await world.sleep("4s")
        await world.start()
        await world.sleep("1s")
    assert [each.status for each in world.occurrences()] == ["succeeded"]


async def test_a_schedule_that_leaves_or_joins_a_shared_timetable_does_not_disturb_the_others(world):
    for name in ("stays", "leaves"):
        world.schedule(name=name, when='every = "20s"')
    async with daemon(world):
        await world.sleep("30s")
        (world.root / "schedules/leaves.toml").unlink()
        world.schedule(name="joins", when='every = "20s"')
        await world.sleep("40s")
    stays, leaves, joins = (
        [each.scheduled_for for each in world.occurrences(name)] for name in ("stays", "leaves", "joins")
    )
    assert leaves
    assert joins
    assert stays == leaves + joins
