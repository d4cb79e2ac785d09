"""A fault is told once, however many schedules it strikes, and a monitor can tell failure from success."""

import pytest

from tests.support.inbox import inbox
from warmcron.delivery.outbox import MOST_FLEET_ALERTS
from warmcron.simulator.script import Fail, Say, finish, tool_use
from warmcron.views.attention import concerns
from warmcron.views.overview import overview

HOURLY = 'cron = "0 * * * *"'
NAMES = [f"job{number:02}" for number in range(6)]
DONE = Say(finish("Done."))


def many(world, box, keys="", config="", when=lambda number: HOURLY):
    world.configure(f'[runtime]\nnotify = ["{box.url}/ops"]\n{config}')
    for number, name in enumerate(NAMES):
        world.schedule(keys, name, when(number))


def names_all(text, names=NAMES):
    return all(name in text for name in names)


@pytest.mark.parametrize("is_fleet", [False, True])
async def test_one_bad_key_is_one_alert_and_one_recovery_that_name_the_schedules(world, is_fleet):
    async with inbox() as box:
        many(world, box)
        if is_fleet:
            for file in (world.root / "schedules").iterdir():
                file.unlink()
            members = ", ".join(f'{{ name = "{each}" }}' for each in NAMES)
            world.schedule(f"for_each = [{members}]", "fleet", HOURLY)
        world.script(Fail(401))
        async with world.daemon():
            await world.sleep("130m")
            world.script(DONE)
            await world.sleep("2h")
    alert, recovery = box.texts()
    assert ("401" in alert, "works again" in recovery) == (True, True)
    assert (names_all(alert), names_all(recovery)) == (True, True)


@pytest.mark.parametrize(
    "refusal", [Fail(401), Fail(403), Fail(400, message="The anthropic-workspace-id header is required.")]
)
async def test_a_refused_key_pauses_nothing_so_mending_it_brings_every_schedule_back(world, refusal):
    world.expects_rejections = True
    async with inbox() as box:
        many(world, box)
        world.script(refusal)
        async with world.daemon():
            await world.sleep("310m")
            world.script(DONE)
            await world.sleep("1h")
    assert [each.status for each in world.occurrences()][-len(NAMES) :] == ["succeeded"] * len(NAMES)
    assert [each["state"] == "fine" for each in box.at("/ops")] == [False, True]


async def test_an_alert_says_that_it_stands_for_the_schedules_that_are_struck_later(world):
    async with inbox() as box:
        many(world, box)
        world.script(Fail(401))
        async with world.daemon():
            for name in NAMES[:2]:
                await world.run(name)
                await world.sleep("5m")
    (alert,) = box.texts()
    assert "warmcron status" in alert


async def test_the_pauses_that_one_retired_model_brings_are_one_alert(world):
    async with inbox() as box:
        many(world, box)
        world.script(Fail(404))
        async with world.daemon():
            await world.sleep("6h")
    _, paused = box.texts()
    assert "is paused" in paused
    assert names_all(paused)


async def test_an_outage_that_strikes_schedules_one_after_another_is_told_once(world):
    async with inbox() as box:
        many(world, box, 'limits.run_time = "5m"', when=lambda number: f'cron = "{number * 4 + 1} * * * *"')
        world.script(Fail(529))
        async with world.daemon():
            await world.sleep("58m")
            world.script(DONE)
            await world.sleep("70m")
    _, recovery = box.texts()
    assert names_all(recovery)


async def test_a_schedule_that_still_fails_after_the_others_have_recovered_is_told_of_afresh(world):
    async with inbox() as box:
        many(world, box)
        world.script(Fail(401))
        for name in NAMES[:2]:
            await world.run(name)
        world.script(DONE)
        await world.run(NAMES[0])
        world.script(Fail(401))
        for _ in range(2):
            await world.run(NAMES[1])
    assert [each["state"] == "fine" for each in box.at("/ops")] == [False, True, False]
    assert box.texts()[2].startswith(f"{NAMES[1]}: failed")


async def test_an_old_alert_does_not_hide_a_new_fault_of_the_same_kind(world):
    async with inbox() as box:
        many(world, box)
        for name, reply in [("job00", Fail(401)), ("job01", DONE), ("job01", Fail(401))]:
            world.script(reply)
            await world.run(name)
        await world.sleep("2d")
        await world.run("job02")
    assert [text.partition(":")[0] for text in box.texts()] == ["job00", "job01", "job02"]


async def test_different_faults_are_each_told(world):
    async with inbox() as box:
        many(world, box)
        for name, status in zip(NAMES, (401, 404), strict=False):
            world.script(Fail(status))
            await world.run(name)
    assert len(box.texts()) == 2


async def test_a_fleets_separate_failures_do_not_flood(world):
    members = ", ".join(f"{{ name = {number} }}" for number in range(MOST_FLEET_ALERTS + 1))
    async with inbox() as box:
        world.configure(f'[runtime]\nnotify = ["{box.url}/ops"]')
        world.schedule(f"for_each = [{members}]", when='cron = "1 * * * *"')
        world.script(Say(finish("No access.", "failed")))
        async with world.daemon():
            await world.sleep("5m")
    assert len(box.texts()) == MOST_FLEET_ALERTS
    assert sum("only logged" in text for text in box.texts()) == 1


async def test_one_refusing_target_is_one_alert_and_one_recovery(world):
    async with inbox() as box:
        many(world, box, f'deliver = ["{box.url}/team"]')
        box.refusing = {"/team": 404}
        async with world.daemon():
            await world.sleep("130m")
            box.refusing = {}
            await world.sleep("1h")
    alert, recovery = box.texts()
    assert "was not delivered" in alert
    assert names_all(recovery)


async def test_the_times_that_all_schedules_missed_are_one_alert(world):
    async with inbox() as box:
        many(world, box)
        for _ in range(2):
            async with world.daemon():
                await world.sleep("5m")
            await world.sleep("3h")
    (alert,) = box.texts()
    assert "missed 2 due times" in alert
    assert names_all(alert)


async def test_a_dead_source_is_one_alert_and_stays_in_sight_beside_news(world):
    async with inbox() as box:
        many(world, box, 'sources = ["file://config.toml", "file://absent.log"]')
        ended = [await world.run(name) for name in NAMES[:2]]
    assert ([each.status for each in ended], len(box.texts())) == (["succeeded"] * 2, 1)
    config = world.catalog().config
    found = world.store.query(lambda tx: concerns(overview(tx, config, config.state_dir), tx.now, str))
    assert [each.text for each in found] == [f"A source of {name} cannot be read." for name in NAMES[:2]]


@pytest.mark.parametrize(
    ("keys", "reply", "path"),
    [
        ("", DONE, "/ping?id=7"),
        ("", Say(finish("", "quiet")), "/ping?id=7"),
        ('gate = ["false"]', DONE, "/ping?id=7"),
        ("", Fail(401), "/ping/fail?id=7"),
        ("", Say(finish("No access.", "failed")), "/ping/fail?id=7"),
        ("limits.daily_usd = 0.0001", DONE, "/ping/fail?id=7"),
    ],
)
async def test_a_dead_man_monitor_can_tell_failure_from_success(world, keys, reply, path):
    async with inbox() as box:
        world.configure()
        world.schedule(f'deadman = "{box.url}/ping?id=7"\n{keys}')
        world.script(reply)
        await world.run()
    assert [where for where, _ in box.received] == [path]


@pytest.mark.parametrize("watched", ['gate = ["echo", "same"]', 'sources = ["file://config.toml"]'])
async def test_a_partial_result_is_delivered_once_while_nothing_changes(world, watched):
    world.configure()
    world.tool()
    world.schedule(
        f'{watched}\nonly_on_change = true\ntools = ["work"]\n'
        'deliver = ["file://reports"]\nlimits.model_calls = 2'
    )
    world.script(Say(tool_use("work")), Say(finish("Half of it.")))
    assert [(await world.run()).status for _ in range(3)] == ["partial", "skipped", "skipped"]
    assert len(list((world.root / "reports").glob("*.md"))) == 1
