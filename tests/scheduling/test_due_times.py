from datetime import UTC, datetime, timedelta

import pytest

from warmcron.scheduling import control
from warmcron.scheduling.due_times import STORED_MISSES
from warmcron.simulator.script import Say

NO_PINGS = '\n[cache]\npolicy = "fixed"'


@pytest.fixture(autouse=True)
def a_config(world):
    world.configure()


def story(world, name=None):
    return [(f"{each.scheduled_for:%H:%M}", each.status) for each in world.occurrences(name)]


def jump_to(world, *moment):
    world.time.step(datetime(*moment, tzinfo=UTC) - world.clock.now())


async def be_seen_once(world):
    async with world.daemon():
        pass


async def test_cron_every_and_at_fire_on_time_each_in_its_zone(world):
    world.schedule('timezone = "Asia/Tokyo"', "cron", 'cron = "10 9 * * 1-5"')
    world.schedule("", "every", 'every = "25m"')
    world.schedule('timezone = "Europe/Berlin"', "at", "at = 2027-01-04T01:20:00")
    async with world.daemon():
        await world.sleep("1h")

    assert story(world, "cron") == [("00:10", "succeeded")]
    assert story(world, "at") == [("00:20", "succeeded")]
    assert [each.scheduled_for.timestamp() % 1500 for each in world.occurrences("every")] in (
        [0, 0],
        [0, 0, 0],
    )
    assert all(each.started_at - each.scheduled_for < timedelta(seconds=1) for each in world.occurrences())


@pytest.mark.parametrize(
    ("cron", "day", "utc"), [("30 2 * * *", (3, 14), "07:00"), ("30 1 * * *", (11, 7), "05:30")]
)
async def test_a_daily_job_runs_once_on_the_nights_that_the_clocks_change(world, cron, day, utc):
    jump_to(world, 2027, *day, 3)
    world.schedule('timezone = "America/New_York"', when=f'cron = "{cron}"')
    async with world.daemon():
        await world.sleep("6h")
    assert story(world) == [(utc, "succeeded")]


async def test_the_prompt_names_the_day_in_the_schedules_zone(world):
    jump_to(world, 2027, 1, 3, 20)
    world.schedule('timezone = "Asia/Singapore"', when='cron = "10 4 * * 1-5"')
    async with world.daemon():
        await world.sleep("1h")
    assert "Monday 4 January 2027, 04:10" in world.calls[0].asked.first_text


async def test_nothing_is_owed_from_before_the_daemon_saw_the_schedule(world):
    world.schedule(when='every = "1h"')  # last due 30 seconds ago
    await world.run()
    await world.sleep("61m")
    await be_seen_once(world)
    assert [each.trigger for each in world.occurrences()] == ["manual"]


@pytest.mark.parametrize(
    ("at", "status"), [("2027-01-03T23:00:00Z", "succeeded"), ("2027-01-01T00:00:00Z", "missed")]
)
async def test_a_past_at_time_is_owed_once(world, at, status):
    world.schedule(when=f"at = {at}")
    for _ in range(2):
        async with world.daemon():
            await world.sleep("1m")
    assert [each.status for each in world.occurrences()] == [status]


@pytest.mark.parametrize(
    ("setting", "down", "status"),
    [
        ("", "60m", "succeeded"),
        ("", "95m", "missed"),
        ('catch_up = "50m"', "95m", "succeeded"),
        ('catch_up = "off"', "60m", "missed"),
    ],
)
async def test_a_time_that_passed_during_a_restart_runs_late_or_is_stored_as_missed(
    world, setting, down, status
):
    world.schedule(setting, when='every = "1h"')
    await be_seen_once(world)
    await world.sleep(down)
    async with world.daemon():
        await world.sleep("1m")
    assert story(world) == [("01:00", status)]


async def test_a_finished_time_is_not_repeated_by_a_restart(world):
    world.schedule('catch_up = "12h"', when='cron = "0 1 * * *"')
    for _ in range(3):
        async with world.daemon():
            await world.sleep("2h")
    assert len(world.calls) == 1


async def test_after_an_outage_each_job_runs_once_a_few_at_a_time(world):
    world.configure("[runtime]\nmax_concurrent_runs = 2")
    for n in range(10):
        world.schedule(name=f"job{n}", when='every = "15m"')
    world.schedule('catch_up = "2h"', "briefing", 'cron = "0 7 * * *"')
    world.script(Say("Done.", seconds=10))
    await be_seen_once(world)
    await world.sleep("12h")
    async with world.daemon():
        await world.sleep("5m")

    assert [status for _, status in story(world, "job0")] == ["missed"] * 47 + ["succeeded"]
    assert story(world, "briefing") == [("07:00", "missed")]
    assert len(world.calls) == 10
    runs = [each for each in world.occurrences() if each.started_at]
    assert len({run.started_at for run in runs}) == 5
    assert (
        max(sum(other.started_at <= run.started_at < other.ended_at for other in runs) for run in runs) == 2
    )
    assert (len(world.events("alert.raised")), len(world.events("alert.joined"))) == (1, 10)


async def test_a_suspend_is_noticed_within_a_tick(world):
    world.schedule(when='cron = "0 9 * * *"')
    async with world.daemon():
        jump_to(world, 2027, 1, 4, 9, 30)
        await world.sleep("17m")
    assert story(world) == [("09:00", "succeeded")]


async def test_a_small_step_back_repeats_nothing(world):
    world.schedule(NO_PINGS, when='every = "15m"')
    async with world.daemon():
        await world.sleep("16m")
        world.time.step(timedelta(minutes=-5))
        await world.sleep("25m")
    assert story(world) == [("00:15", "succeeded"), ("00:30", "succeeded")]


async def test_a_year_ahead_and_back_costs_a_catch_up_and_then_goes_on(world):
    world.schedule(NO_PINGS, when='every = "15m"')
    async with world.daemon():
        await world.sleep("14m")
        world.time.step(timedelta(days=365))
        await world.sleep("1m")
        (counted,) = world.events("schedule.missed")
        assert counted.fields["count"] + STORED_MISSES == 365 * 96
        assert len(world.calls) == 1

        world.time.step(timedelta(days=-365))
        await world.sleep("65m")
    assert story(world)[-3:-1] == [("01:00", "succeeded"), ("01:15", "succeeded")]
    assert len(world.events("clock.corrected")) == 1


@pytest.mark.parametrize(
    ("overlap", "statuses"),
    [
        ("skip", ["succeeded", "skipped", "skipped"]),
        ("queue", ["succeeded", "running", "queued"]),
        ("replace", ["cancelled", "cancelled", "running"]),
    ],
)
async def test_an_overlapping_time_follows_the_schedules_rule(world, overlap, statuses):
    world.schedule(f'overlap = "{overlap}"', when='every = "1m"')
    world.script(Say("Slow.", seconds=140))
    async with world.daemon():
        await world.sleep("175s")
        assert [each.status for each in world.occurrences()] == statuses


async def test_a_slow_schedule_holds_up_no_other(world):
    world.schedule("", "slow", 'every = "5m"')
    world.schedule("", "quick", 'every = "1m"')
    world.sim.model = lambda asked: Say("Done.", seconds=250 * 3 if "slow" in asked.first_text else 1)
    async with world.daemon():
        await world.sleep("18m")
    assert {status for _, status in story(world, "quick")} == {"succeeded"}
    assert [each.reason for each in world.occurrences("slow")] == [None, "overlap", "overlap"]


async def test_a_manual_run_obeys_the_overlap_rule(world):
    world.schedule(when='every = "1m"')
    world.script(Say("Slow.", seconds=150))
    async with world.daemon():
        await world.sleep("40s")
        assert (await world.run()).reason == "overlap"


async def test_paused_times_are_recorded_and_disabled_ones_are_not_owed(world):
    world.schedule(when='every = "1h"')
    async with world.daemon() as daemon:
        await world.do(lambda tx: control.pause(tx, "job"))
        await world.sleep("1h")
        await world.do(lambda tx: control.resume(tx, "job"))
        for enabled in ("false", "true"):
            world.schedule(f"enabled = {enabled}", when='every = "1h"')
            daemon.adopt(world.catalog())
            await world.sleep("1h")
    assert story(world) == [("01:00", "skipped"), ("03:00", "succeeded")]


async def test_a_fire_that_the_event_loop_delays_is_not_dropped(world):
    world.schedule(when="at = 2027-01-04T00:01:00Z")
    async with world.daemon():
        await world.sleep("10s")
        world.time.step(timedelta(seconds=20))  # the timer is now that much late
        await world.sleep("1m")
    assert story(world) == [("00:01", "succeeded")]
