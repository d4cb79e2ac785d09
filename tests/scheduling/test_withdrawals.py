"""What a pause, a removal or an outage does to the work that waits."""

import pytest

from tests.support.events import events_seen, hooked, sending
from warmcron.scheduling import by_hand, control, fleets
from warmcron.simulator.script import Fail, Say, finish
from warmcron.store.records import Delivery, Occurrence
from warmcron.views.attention import concerns
from warmcron.views.overview import overview

NOTIFY = '[runtime]\nnotify = ["file://alerts"]\n'


def statuses(world, name="job"):
    return [each.status for each in world.occurrences(name)]


def alerts(world):
    return [each.body for each in sorted(world.all(Delivery), key=lambda each: each.created_at)]


def shown(world):
    config = world.catalog().config
    return world.store.query(lambda tx: overview(tx, config, config.state_dir))


def remove(world):
    (world.root / "schedules/job.toml").unlink()
    if world.running:
        world.running.adopt(world.catalog())


async def queue(world, count):
    for _ in range(count):
        await world.start()
    await world.sleep("1s")


@pytest.fixture(autouse=True)
def a_slow_job(world):
    world.configure(NOTIFY)
    world.schedule('overlap = "queue"')
    world.script(Say(finish("Done."), seconds=60))


@pytest.mark.parametrize("how", ["pause", "remove", "disable"])
async def test_no_queued_run_starts_after_a_pause_or_a_removal(world, how):
    async with world.daemon() as daemon:
        await queue(world, 11)
        if how == "pause":
            await world.do(lambda tx: control.pause(tx, "job"))
        elif how == "remove":
            remove(world)
        else:
            world.schedule("enabled = false")
            daemon.adopt(world.catalog())
        await world.sleep("1h")
    assert statuses(world) == ["succeeded"] + ["cancelled"] * 10
    assert (len(world.calls), alerts(world)) == (1, [])


async def test_no_queued_run_starts_if_its_file_was_removed_while_the_daemon_was_down(world):
    async with world.daemon():
        await queue(world, 4)
    remove(world)
    async with world.daemon():
        await world.sleep("1h")
    assert statuses(world)[1:] == ["cancelled"] * 3


async def test_an_automatic_pause_stops_the_queue_too(world):
    world.script(Fail(404))
    catalog = world.catalog()
    for _ in range(8):
        await world.sleep("1s")
        await world.do(lambda tx: by_hand.start(tx, catalog, catalog.config.schedule("job")))
    async with world.daemon():
        await world.sleep("1m")
    assert statuses(world) == ["failed"] * 5 + ["cancelled"] * 3


async def test_a_removed_schedules_run_in_flight_is_shown_and_can_be_cancelled(world):
    async with world.daemon():
        await queue(world, 1)
        remove(world)
        await world.sleep("1s")
        (row,) = shown(world).schedules
        assert (row.state, [each.status for each in row.live]) == ("removed", ["running"])
        await world.do(lambda tx: control.cancel(tx, tx.get(Occurrence, row.live[0].occurrence_id)))
        await world.sleep("5m")
    assert (statuses(world), shown(world).schedules) == (["cancelled"], [])


async def test_a_stranded_backlog_is_told_of_and_can_be_cancelled_at_once(world):
    hooked(world, config=NOTIFY)
    async with sending(world) as post:
        for number in range(4):
            await post(str(number))
        await world.sleep("1s")
        remove(world)
        await world.sleep("5m")
        (alert,) = alerts(world)
        assert "job has left the config, with events still waiting: 3." in alert
        assert [each.command for each in concerns(shown(world), world.clock.now(), str)] == [
            "cancel job --all"
        ]
        await fleets.cancel_all(world.do, "job")
    assert statuses(world) == ["succeeded"] + ["cancelled"] * 3


async def test_an_event_whose_turn_had_just_come_waits_through_a_pause(world):
    hooked(world, config="[runtime]\nmax_concurrent_runs = 1")
    world.schedule(name="other")
    async with sending(world) as post:
        await world.start("other")
        await world.sleep("1s")
        await post("a")
        await world.sleep("1s")
        assert world.occurrences("job")[0].session_id
        await world.do(lambda tx: control.pause(tx, "job"))
        await world.sleep("10m")
        assert statuses(world) == ["queued"]
        await world.do(lambda tx: control.resume(tx, "job"))
        await world.sleep("10m")
    assert (statuses(world), events_seen(world.sim)) == (["succeeded"], ["a"])


@pytest.mark.parametrize("run_time", ["10m", "3h"])
async def test_a_backlog_waits_out_a_long_outage_with_one_alert_and_one_recovery(world, run_time):
    hooked(world, f'limits.run_time = "{run_time}"', config=NOTIFY)
    world.script(Fail(529))
    async with sending(world) as post:
        for name in "abc":
            await post(name)
        await world.sleep("3h")
        assert "failed" not in statuses(world)
        world.script(Say(finish("Done.")))
        await world.sleep("30m")
    assert statuses(world) == ["succeeded"] * 3
    held, recovered = alerts(world)
    assert "holds its events until the provider answers again" in held
    assert recovered == "job works again."


async def test_a_renamed_task_that_never_started_is_still_owed(world):
    world.schedule(when="at = 2027-01-04T00:10:00Z")
    async with world.daemon() as daemon:
        await world.do(lambda tx: control.pause(tx, "job"))
        await world.sleep("20m")
        (world.root / "schedules/job.toml").rename(world.root / "schedules/new.toml")
        daemon.adopt(world.catalog())
        await world.sleep("5m")
    assert (statuses(world), statuses(world, "new")) == (["skipped"], ["succeeded"])
