"""What must not cost a backlog its events, or the journal its history."""

from functools import partial

import pytest

from tests.support.events import HOOK, all_ended, events_seen, hooked, sending
from tests.support.trials import by_hand, memory, remembering
from warmcron.daemon.housekeeping import housekeeping
from warmcron.scheduling import control
from warmcron.simulator.script import Fail, Say, finish, tool_use
from warmcron.web.access import published


def statuses(world, name="job"):
    return [each.status for each in world.occurrences(name)]


async def switch(world, change):
    await world.do(partial(change, schedule_id="job"))


@pytest.mark.parametrize("broken", ['gate = ["sh", "-c", "exit 127"]', 'tools = ["desk"]'])
async def test_a_broken_gate_or_server_pauses_the_schedule_before_it_uses_up_the_backlog(world, broken):
    hooked(world, broken, config='[mcp.desk]\ncommand = ["false"]')
    async with sending(world) as post:
        await switch(world, control.pause)
        for number in range(7):
            await post(str(number))
        await switch(world, control.resume)
        while "queued" in statuses(world) and len(world.events("schedule.paused")) < 2:
            await world.sleep("1s")
    assert statuses(world) == ["failed"] * 5 + ["queued"] * 2


@pytest.mark.parametrize("mended_by", ["an edit", "the provider"])
async def test_a_refused_key_uses_up_no_event_and_is_told_once(world, mended_by):
    hooked(world)
    world.schedule(when=f'cron = "30 * * * *"\n{HOOK}')
    world.script(Fail(401))
    async with sending(world) as post:
        for number in range(7):
            await post(str(number))
        await world.sleep("190m")
        assert (statuses(world).count("queued"), len(world.calls)) == (7, 2 + 3 + 3)
        world.script(Say(finish("Done.")))
        if mended_by == "an edit":
            world.running.adopt(world.catalog())
        await world.sleep("1m" if mended_by == "an edit" else "1h")
    assert [each.status for each in world.occurrences() if each.trigger == "webhook"] == ["succeeded"] * 7
    assert [each.fields["state"] == "fine" for each in world.events("alert.raised")] == [False, True]


async def test_a_held_event_finds_its_fresh_workspace_empty_at_each_try(world):
    keys = """fresh_workspace = true\ngate = ["sh", "-c", 'mkdir "$WARMCRON_WORKSPACE/clone"']"""
    hooked(world, f"{keys}\nlimits.daily_usd = 0.0001")
    async with sending(world) as post:
        await post("a")
        while not world.events("occurrence.held"):
            await world.sleep("1s")
        world.schedule(keys, when=HOOK)
        world.running.adopt(world.catalog())
        await all_ended(world)
    assert (statuses(world), events_seen(world.sim)) == (["succeeded"], ["a"])


async def test_an_old_backlog_outlasts_a_short_absence_of_its_file(world):
    hooked(world, config='[runtime]\nretention = "2h"')
    async with sending(world) as post:
        await switch(world, control.pause)
        await post("old")
        await world.sleep("3h")
        await post("new")
        (world.root / "schedules/job.toml").unlink()
        world.running.adopt(world.catalog())
        await world.sleep("30m")
        world.schedule(when=HOOK)
        world.running.adopt(world.catalog())
        await switch(world, control.resume)
        await world.sleep("1m")
    assert events_seen(world.sim) == ["old", "new"]


async def test_waiting_events_cannot_crowd_the_history_out_of_the_journal(world):
    if world.database_url:
        pytest.skip("PostgreSQL has no limit of size")
    hooked(world, config="[runtime]\nmax_journal_mb = 4")
    world.schedule(name="other", when='cron = "0 0 29 2 *"')
    async with sending(world, housekeeping) as post:
        await world.run("other")
        await switch(world, control.pause)
        for letter in "abcde":
            await post(letter * 900_000, status=202 if letter in "ab" else 503)
        await world.sleep("2h")
        assert not world.occurrences("other")[0].pruned
        await switch(world, control.resume)
        await all_ended(world)
        await post("c" * 900_000)


async def test_cancel_by_name_stops_the_run_in_flight_before_any_event_that_waits(world):
    hooked(world, 'tools = ["work"]')
    world.tool()
    world.script(Say(tool_use("work", seconds=50)), Say(finish("Done.")))
    async with sending(world) as post:
        operator = {"Authorization": f"Bearer {published(world.store.state_dir).token}"}
        await post("a")
        await post("b")
        await world.sleep("10s")
        await post(b"", operator, "/api/occurrences/job/cancel", 200)
        await world.sleep("5m")
    assert statuses(world) == ["cancelled", "succeeded"]


async def test_a_rerun_keeps_the_memory_of_an_earlier_event_that_ran_later(world):
    hooked(world, 'tools = ["remember"]')
    async with sending(world) as post:
        await switch(world, control.pause)
        await post("a")
        world.script(remembering("Older."))
        overtaking = await world.run()
        await world.sleep("1m")
        world.script(remembering("Newer."))
        await switch(world, control.resume)
        await all_ended(world)
        world.script(remembering("Older, again."))
        await by_hand(world, overtaking)
    assert memory(world) == "Newer."


async def test_an_event_whose_gate_a_shutdown_stopped_runs_however_late_the_restart(world):
    gate = 'gate = ["sh", "-c", "test -e begun || { touch begun; sleep 30; }"]'
    hooked(world, gate, config='[runtime]\nshutdown_grace = "0s"')
    async with sending(world) as post:
        await post("a")
        while not (world.root / "begun").exists():
            await world.sleep("1s")
    await world.sleep("1d")
    async with world.daemon():
        await all_ended(world)
    assert (statuses(world), events_seen(world.sim)) == (["succeeded"], ["a"])


async def test_an_event_outwaits_its_run_time_for_money_that_another_run_has_reserved(world):
    hooked(world, 'limits.run_time = "1m"', config="[budget]\ndaily_usd = 0.1")
    world.schedule(name="other", when='cron = "0 0 29 2 *"')
    world.script(Say(finish("Done."), seconds=200))
    async with sending(world) as post:
        await world.start("other")
        await world.sleep("5s")
        world.script(Say(finish("Done.")))
        await post("a")
        await world.sleep("10m")
    assert [each.fields["on"] for each in world.events("run.parked")] == ["budget"]
    assert statuses(world) == ["succeeded"]
