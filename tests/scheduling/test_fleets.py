"""One file with `for_each`, on the real daemon."""

import re
from decimal import Decimal

import pytest

from tests.sources.support import alerts
from tests.support.world import SONNET
from tests.web.support import FREE_PORT, visiting
from warmcron.daemon.reload import reloading
from warmcron.scheduling import control, fleets
from warmcron.scheduling.by_hand import Options
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.simulator.tokens import text_of
from warmcron.store.records import Attempt
from warmcron.tools.sandbox import kernel

HOURLY = 'every = "1h"'


def members(count):
    return f"for_each = {[f'm{number}' for number in range(count)]}\n"


def name_in(asked):
    return re.search(r'"name": "(\w+)"', asked.first_text)[1]


async def test_each_member_has_its_own_memory_sources_workspace_and_history(world):
    world.configure()
    world.schedule(
        """
        inputs.days = 7
        for_each = ["acme", { name = "globex", days = 30 }]
        tools = ["remember", "write_file"]
        sources = ["file://logs/{name}.log", { url = "file://all.log", match = "^{name}:" }]
        only_on_change = true
        deliver = "file://reports/{name}"
        """,
        when=HOURLY,
    )
    (world.root / "logs").mkdir()
    (world.root / "all.log").write_text("acme: shared 1\nglobex: shared 2\n")
    for name in ("acme", "globex"):
        (world.root / f"logs/{name}.log").write_text(f"old of {name}\n")

    def model(asked):
        name = name_in(asked)
        if not asked.turn:
            return Say(tool_use("write_file", path="who.txt", content=name))
        return Say(tool_use("remember", text=f"I serve {name}."), finish(f"For {name}."))

    world.sim.model = model
    async with world.daemon():
        await world.sleep("70m")
        with (world.root / "logs/globex.log").open("a") as log:
            log.write("new of globex\n")
        await world.sleep("1h")
    *firsts, later = (each.asked for each in world.calls if not each.asked.turn)
    for asked in firsts:
        assert ("acme" in asked.first_text) != ("globex" in asked.first_text)
        assert f"{name_in(asked)}: shared" in asked.first_text
    assert "I serve globex." in later.first_text
    assert re.findall(r"\w+ of globex", later.first_text) == ["new of globex"]
    assert [each.status for each in world.occurrences("job.acme")] == ["succeeded", "skipped"]
    assert [each.inputs for each in world.occurrences("job.globex")] == [{"days": 30, "name": "globex"}] * 2
    for name in ("acme", "globex"):
        assert (world.root / f"workspaces/job.{name}/who.txt").read_text() == name
        assert {each.read_text() for each in world.root.glob(f"reports/{name}/*")} == {f"For {name}."}


@pytest.mark.parametrize("sandbox", ["false", "true"])
async def test_members_due_at_one_instant_write_their_prefix_once(world, sandbox):
    if sandbox == "true" and kernel.obstacle():
        pytest.skip(f"this machine cannot enforce a sandbox: {kernel.obstacle()}")
    world.configure(system_tokens=3000)
    world.tool()
    (world.root / "skill").mkdir()
    (world.root / "skill/SKILL.md").write_text("---\ndescription: A skill.\n---\nDo it.")
    keys = f'tools = ["shell", "read_file", "write_file", "work"]\nskills = "skill"\nsandbox = {sandbox}\n'
    world.schedule(keys, name="other", when='cron = "0 0 29 2 *"')
    (world.root / "schedules/job.toml").write_text(
        f'every = "1m"\nsystem = "{text_of(500)}"\nprompt = "{text_of(2000)}"\n{keys}{members(24)}'
    )
    world.script(Say(finish("Done."), first_token_seconds=0.3))
    async with world.daemon():
        await world.sleep("30s")
        while sum(bool(each.ended_at) for each in world.occurrences()) < 24:
            await world.sleep("0.2s")  # time is real once the sandbox's process has started
    writer, *readers = world.calls
    assert sorted(map(name_in, (each.asked for each in world.calls))) == sorted(f"m{n}" for n in range(24))
    assert not writer.billed.cache_read
    assert min(each.billed.cache_read for each in readers) > 5500  # the prompt too
    assert len({repr((each.asked.body["tools"], each.asked.system_text)) for each in world.calls}) == 1


@pytest.mark.parametrize("cap", ["daily_usd", "monthly_usd"])
async def test_one_cap_covers_all_members_and_its_alerts_do_not_flood(world, cap):
    world.configure('runtime.notify = "file://alerts"')
    world.schedule(f"{members(30)}max_tokens = 1000\nlimits.{cap} = 0.1", when=HOURLY)
    world.script(Say(finish("Done."), output_tokens=900, seconds=1))
    async with world.daemon():
        await world.sleep("90m")
    reasons = [each.reason for each in world.occurrences()]
    assert (len(reasons), set(reasons)) == (30, {None, cap})
    assert Decimal("0.07") < world.sim.bill(SONNET) <= Decimal("0.1")
    assert len([each for each in alerts(world) if each.startswith("job has spent")]) <= 1
    skips = [each for each in alerts(world) if "skipped" in each]
    assert len(skips) == 1 < reasons.count(cap)
    assert f"has struck {reasons.count(cap)} schedules" in skips[0]


async def test_a_pause_of_the_fleet_holds_a_member_that_is_added_later(world):
    world.configure()
    world.schedule(members(2), when=HOURLY)
    world.schedule(name="jobs", when=HOURLY)
    await world.do(lambda tx: control.pause(tx, "job"))
    async with world.daemon(reloading(world.environ)):
        world.schedule(members(3), when=HOURLY)
        await world.sleep("70m")
        await world.do(lambda tx: control.resume(tx, "job.m1"))
        await world.sleep("1h")
        await world.do(lambda tx: control.resume(tx, "job"))
        await world.sleep("1h")
    reasons = {
        name: [each.reason for each in world.occurrences(name)] for name in world.catalog().config.schedules
    }
    assert reasons == {
        "job.m0": ["paused", "paused", None],
        "job.m1": ["paused", None, None],
        "job.m2": ["paused", "paused", None],
        "jobs": [None, None, None],
    }


async def test_a_member_that_replaces_another_is_no_rename(world):
    world.configure()
    for name in ("acme", "globex"):
        world.schedule(f'for_each = ["{name}"]', when="at = 2027-01-04T00:00:00")
        async with world.daemon():
            await world.sleep("1m")
    assert [name_in(each.asked) for each in world.calls] == ["acme", "globex"]


async def test_the_api_runs_cancels_pauses_lists_and_prices_a_fleet_by_its_name(world):
    world.configure(FREE_PORT)
    world.schedule(f"inputs.days = 7\n{members(3)}")
    world.schedule(name="job_2")
    async with visiting(world) as client:

        async def post(path, status=200, **options):
            await world.sleep("1s")
            answer = await client.post(f"/api/{path}", **options)
            assert answer.status_code == status, answer.text
            return answer.json()

        async def get(path):
            return (await client.get(f"/api/{path}")).raise_for_status().json()

        await post("schedules/job_2/run", 202)
        started = await post("schedules/job/run", 202, json={"inputs": {"days": 1}})
        assert [each["inputs"] for each in started] == [{"days": 1, "name": f"m{n}"} for n in range(3)]
        assert (await post("schedules/job.m1/run", 202))["schedule_id"] == "job.m1"
        assert (
            "cannot be overridden"
            in (await post("schedules/job/run", 400, json={"inputs": {"name": "m0"}}))["error"]
        )

        shown = await get("status")
        spent = {each["schedule_id"]: each["today"] for each in shown["schedules"] if each["fleet"] == "job"}
        for name, today in spent.items():
            own = sum(each.cost_usd for each in world.all(Attempt) if each.schedule_id == name)
            assert (Decimal(today["spent_usd"]), today["cap_usd"]) == (own, None)
        (fleet,) = shown["fleets"]
        assert (fleet["members"], Decimal(fleet["today"]["cap_usd"])) == (3, 10)
        assert Decimal(fleet["today"]["spent_usd"]) == sum(
            Decimal(each["spent_usd"]) for each in spent.values()
        )
        assert len(await get("occurrences?schedule=job")) == 4
        assert len(await get("occurrences?schedule=job.m1")) == 2
        assert (await get("occurrences/job"))["schedule_id"] == "job.m1"
        for page in ("/?fleet=job", "/spend?schedule=job", "/spend?schedule=job.m1", "/history?schedule=job"):
            assert "job.m1" in (await client.get(page)).raise_for_status().text
        assert 'warmcron_fleet_cap_usd{fleet="job",period="day"} 10' in (await client.get("/metrics")).text

        world.script(Say(finish("Done."), seconds=100))
        await post("schedules/job/run", 202)
        await post("schedules/job_2/run", 202)
        assert len(await post("occurrences/job/cancel")) == 3
        await post("occurrences/job/cancel", 409)
        await post("schedules/job/pause")
        states = {each["schedule_id"]: each["state"] for each in (await get("status"))["schedules"]}
        assert states == {**dict.fromkeys(spent, "paused"), "job_2": "active"}
        await world.sleep("2m")
    assert [each.status for each in world.occurrences()[-4:]] == ["cancelled"] * 3 + ["succeeded"]


@pytest.mark.parametrize("change", [fleets.cancel_all, fleets.pause_all])
async def test_a_large_fleet_is_stopped_a_few_members_to_a_transaction(world, change):
    world.configure()
    world.schedule(members(120))
    catalog, ended = world.catalog(), []
    await fleets.start_all(world.do, catalog, catalog.config.named("job"), Options())

    async def write(work):
        result = await world.do(work)
        ended.append(sum(each.status == "cancelled" for each in world.occurrences()))
        return result

    await change(write, "job")
    assert [each for each in ended if each] == [50, 100, 120]
    assert len(world.events("schedule.paused")) == (change is fleets.pause_all)
