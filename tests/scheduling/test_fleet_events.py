"""Webhooks and `after` where a schedule has inputs or is a fleet."""

import anyio

from tests.runs.test_inputs import inputs_in
from tests.sources.support import alerts
from tests.support.events import all_ended, events_seen, hooked, sending
from tests.support.trials import by_hand, last_opening, trial
from warmcron.scheduling import control
from warmcron.simulator.script import Say, finish
from warmcron.store.records import Session
from warmcron.views.occurrences import Selection, history

RARELY = 'cron = "0 0 29 2 *"'
AFTER = 'after = "collect"'
TWO = 'for_each = ["acme", "globex"]\n'


def pipeline(world, first, second):
    world.configure()
    world.schedule(first, "collect", RARELY)
    world.schedule(second, "write", AFTER)


def followers(world):
    return [each for each in world.occurrences() if each.follows]


async def test_a_member_follows_its_namesake_with_its_own_inputs(world):
    pipeline(world, f"{TWO}inputs.days = 7", f"{TWO}inputs.days = 30")
    async with world.daemon():
        first = await world.run("collect.globex")
        await all_ended(world)
    (follower,) = followers(world)
    assert (follower.schedule_id, follower.follows, follower.status) == (
        "write.globex",
        first.id,
        "succeeded",
    )
    assert follower.inputs == inputs_in(last_opening(world)) == {"days": 30, "name": "globex"}


async def test_a_plain_follower_runs_after_each_member_with_its_inputs_which_are_no_change(world):
    pipeline(
        world,
        f"{TWO}inputs.days = 7",
        'inputs = { name = "all", tone = "dry" }\ndeliver = "file://out/{name}"',
    )
    async with world.daemon():
        await world.run("collect.acme")
        await by_hand(world, name="collect.globex", inputs={"days": 90})
        await world.sleep("1m")
    assert [each.inputs for each in followers(world)] == [
        {"name": "acme", "tone": "dry", "days": 7},
        {"name": "globex", "tone": "dry", "days": 90},
    ]
    assert inputs_in(last_opening(world)) == followers(world)[1].inputs
    assert sorted(each.parent.name for each in world.root.glob("out/*/*.md")) == ["acme", "globex"]
    assert [each.changed for each in world.store.query(lambda tx: history(tx, Selection("write"), 9))] == [
        (),
        (),
    ]


async def test_a_fleet_after_a_plain_schedule_starts_every_member(world):
    pipeline(world, "inputs.days = 7", TWO)
    async with world.daemon():
        await world.run("collect")
        await all_ended(world)
    assert {each.schedule_id: (each.status, each.inputs) for each in followers(world)} == {
        f"write.{name}": ("succeeded", {"name": name}) for name in ("acme", "globex")
    }


async def test_inputs_that_do_not_fit_a_follower_skip_it_with_an_alert_and_hold_up_no_other(world):
    members = 'for_each = [{ name = "acme", folder = "../up" }, { name = "globex", folder = "g" }]'
    pipeline(world, members, 'inputs.folder = "all"\ndeliver = "file://out/{folder}"')
    for name in ("acme", "globex"):
        await world.run(f"collect.{name}")
    async with world.daemon():
        await world.sleep("1m")
        bad, good = followers(world)
        assert (bad.status, bad.reason, good.status) == ("skipped", "bad_input", "succeeded")
        world.schedule(
            'inputs.folder = "all"\nworkspace = "other/{folder}"\ndeliver = "file://out"', "write", AFTER
        )
        assert (await trial(world, bad, name="write")).reason == "bad_input"
    (alert,) = alerts(world)
    assert "write: deliver" in alert


async def test_a_start_that_a_cap_held_keeps_what_it_inherits_and_gets_the_defaults_of_its_turn(world):
    pipeline(world, TWO, 'inputs.tone = "dry"\nlimits.daily_usd = 0.0001')
    async with world.daemon():
        await world.run("collect.acme")
        await world.sleep("1h")
        assert [each.status for each in followers(world)] == ["queued"]
        pipeline(world, TWO, 'inputs.tone = "warm"')
        world.running.adopt(world.catalog())
        await world.sleep("1m")
    assert followers(world)[0].inputs == inputs_in(last_opening(world)) == {"tone": "warm", "name": "acme"}


async def test_a_paused_fleet_holds_the_start_of_a_member_that_the_journal_has_not_met(world):
    pipeline(world, "", TWO)
    await world.do(lambda tx: control.pause(tx, "write"))
    await world.run("collect")
    async with world.daemon():
        await world.sleep("1h")
        assert [each.status for each in followers(world)] == ["queued"] * 2
        await world.do(lambda tx: control.resume(tx, "write"))
        await world.sleep("1m")
    assert [each.status for each in followers(world)] == ["succeeded"] * 2


async def test_a_fleets_webhook_starts_every_member_and_a_members_only_that_one(world):
    hooked(world, TWO)
    async with sending(world) as post:
        assert [each["schedule_id"] for each in (await post(b"all")).json()] == ["job.acme", "job.globex"]
        await all_ended(world)
        assert (await post(b"one", path="/hooks/job.globex")).json()["schedule_id"] == "job.globex"
        await post(path="/hooks/job.initech", status=404)
        await all_ended(world)
    assert events_seen(world.sim) == ["all", "all", "one"]
    assert sorted(each.inputs["name"] for each in world.occurrences()) == ["acme", "globex", "globex"]


async def test_a_members_event_waits_for_the_cap_that_another_member_spent(world):
    hooked(world, TWO)
    world.script(Say("word " * 2000, finish("Done.")))
    spent = (await world.run("job.acme")).cost_usd
    hooked(world, f"{TWO}limits.daily_usd = {spent}")
    async with sending(world) as post:
        await post(path="/hooks/job.globex")
        await world.sleep("1h")
        (held,) = world.occurrences("job.globex")
        assert (held.status, held.reason) == ("queued", "daily_usd")
        hooked(world, TWO)
        world.running.adopt(world.catalog())
        await world.sleep("1m")
    assert [each.status for each in world.occurrences()] == ["succeeded"] * 2


async def test_a_rerun_has_the_event_and_the_inputs_and_its_trial_holds_up_no_event(world):
    hooked(world, TWO)
    async with sending(world) as post, anyio.create_task_group() as group:
        await post(b"first", path="/hooks/job.acme")
        await all_ended(world)
        (original,) = world.occurrences()
        assert (await by_hand(world, original, name="job.acme")).inputs == {"name": "acme"}
        world.sim.model = lambda asked: Say(finish("Done."), seconds=120 * ("\nfirst\n" in asked.first_text))
        group.start_soon(lambda: trial(world, original, name="job.acme"))
        await world.sleep("10s")
        await post(b"second", path="/hooks/job.acme")
        await world.sleep("10s")
        assert world.occurrences()[-1].status == "succeeded"
        assert [each.status for each in world.all(Session) if each.trial] == ["running"]
    assert sorted(events_seen(world.sim)) == ["first"] * 3 + ["second"]
