"""Reruns, trials, resends and fleets through the API and on the overview. On virtual time."""

from datetime import timedelta

import pytest

from tests.support.inbox import inbox
from tests.support.world import START
from tests.web.support import FREE_PORT, on_both_databases, visiting
from tests.web.test_pages import skipped
from warmcron.daemon.loading import callable_part, sound_part
from warmcron.simulator.script import Say, finish, tool_use


async def post(client, path, status=200, **body):
    response = await client.post(f"/api/{path}", json=body)
    assert response.status_code == status, response.text
    return response.json()


@on_both_databases
async def test_a_rerun_and_a_trial_repeat_an_occurrence_and_can_be_compared(world):
    world.prices = None
    world.configure(FREE_PORT)
    world.schedule('inputs = { days = 7 }\ndeliver = "file://out"')
    async with visiting(world) as client:
        first = await post(client, "schedules/job/run", 202, inputs={"days": "30"})
        await world.sleep("1m")
        trial = await post(client, "occurrences/job/rerun", 202, trial=True, model="claude-haiku-5-5")
        await world.sleep("1m")
        again = await post(client, f"occurrences/{first['occurrence_id']}/rerun", 202)
        await world.sleep("1m")
        compared = (await client.get(f"/api/compare?first={trial['occurrence_id']}")).json()
    assert (
        trial["repeats"] == again["repeats"] == compared["first"]["occurrence_id"] == first["occurrence_id"]
    )
    assert [(each.status, each.inputs) for each in world.occurrences()] == [("succeeded", {"days": 30})] * 3
    assert [each.asked.body["model"].split("-")[1] for each in world.calls] == ["sonnet", "haiku", "sonnet"]
    assert compared["second"]["delivery"] is None


async def test_a_trial_takes_no_real_runs_slot_and_ends_with_the_daemon(world):
    world.configure(f"{FREE_PORT}[runtime]\nmax_concurrent_runs = 1")
    world.tool(read_only="true", timeout='"1h"')
    world.schedule('tools = ["work"]')
    world.schedule(name="other")
    world.sim.model = lambda asked: Say(
        tool_use("work", seconds=900) if "work" in asked.tool_names else finish("Done.")
    )
    async with visiting(world) as client:
        await post(client, "schedules/job/run", 202, trial=True)
        await world.sleep("1s")
        await post(client, "schedules/other/run", 202)
        await world.sleep("1m")
        assert [each.status for each in world.occurrences()] == ["running", "succeeded"]
    await world.run("other")
    assert world.occurrences("job")[0].status == "cancelled"


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("job", {"model": "claude-haiku-5-5"}, "Only a trial"),
        ("job", {"trial": True, "model": "claude-haiku-55"}, "claude-haiku-55"),
        ("job", {"trial": "yes"}, "boolean"),
        ("job", {"inputs": {"dayz": 1}}, "no input named"),
        ("shops", {"trial": True}, "such as shops.a"),
    ],
)
async def test_a_start_that_cannot_be_given_is_refused_with_its_cause(world, path, body, cause):
    world.configure(FREE_PORT)
    world.schedule()
    world.schedule('for_each = ["a", "b"]', "shops")
    async with visiting(world) as client:
        assert cause in (await post(client, f"schedules/{path}/run", 400, **body))["error"]
    assert not world.occurrences()


@on_both_databases
async def test_an_undelivered_result_is_resent_or_dismissed_with_no_model_call(world):
    async with inbox() as box:
        world.configure(FREE_PORT)
        world.schedule(f'deliver = "{box.url}/team"')
        box.refusing["/team"] = 404
        async with visiting(world) as client:
            for _ in range(2):
                await world.start()
                await world.sleep("1m")
            first, second = (each.id for each in world.occurrences())
            assert (await client.get("/")).text.count(">Resend<") == 2
            box.refusing.clear()
            assert (await post(client, f"occurrences/{first}/dismiss"))["delivery"] == "dismissed"
            assert [each["occurrence_id"] for each in await post(client, "occurrences/job/resend")] == [
                second
            ]
            await world.sleep("1m")
            assert (await post(client, f"occurrences/{second}/resend"))["targets"] == []
            assert "Nothing needs your attention" in (await client.get("/")).text
    assert [each["occurrence_id"] for each in box.at("/team")] == [first, second, second]
    assert len(world.calls) == 2


@on_both_databases
async def test_a_fleet_is_one_row_that_leads_to_its_members(world):
    world.configure(FREE_PORT)
    world.schedule(f"for_each = {[f'm{number:02}' for number in range(60)]}", "shops")
    world.schedule(name="zebra")
    world.sim.model = lambda asked: Say(finish("Said.", "failed" if "m07" in str(asked.body) else "report"))
    async with visiting(world) as client:

        async def rows(query):
            return (await client.get(f"/?{query}")).text.count('id="schedule-')

        for member in ("m06", "m07", "m08"):
            await post(client, f"schedules/shops.{member}/run", 202)
        await post(client, "schedules/shops.m00/pause")
        await world.sleep("1m")
        shown = (await client.get("/")).text
        for fact in ("60 members", "2 succeeded", "1 failed", "1 paused", "Pause: shops", "Resume: shops"):
            assert fact in shown
        queries = ("", "fleet=shops", "fleet=shops&page=2", "fleet=shops&status=failed", "find=+M5")
        assert [await rows(each) for each in queries] == [2, 1 + 50, 1 + 10, 1 + 1, 10]
        assert (await client.get("/?fleet=zebra")).status_code == 404


async def test_a_backlog_of_events_is_counted_on_its_schedules_row(world):
    world.configure(FREE_PORT)
    world.schedule()
    world.schedule(name="next", when='after = "job"')
    async with visiting(world) as client:
        await post(client, "schedules/next/pause")
        for _ in range(2):
            await world.start()
            await world.sleep("1m")
        assert "2 in the backlog" in (await client.get("/")).text


async def test_a_removed_schedules_run_is_shown_and_can_be_cancelled(world):
    world.configure(FREE_PORT)
    world.tool(approval="true")
    world.schedule('tools = ["work"]')
    world.script(Say(tool_use("work")))
    async with world.daemon():
        run = await world.start()
        await world.sleep("1s")
    (world.root / "schedules/job.toml").unlink()
    async with visiting(world) as client:
        shown = (await client.get("/")).text
        assert ">removed<" in shown
        assert (f"/api/occurrences/{run.id}/cancel" in shown, "Run now" in shown) == (True, False)
        assert (await post(client, f"occurrences/{run.id}/cancel"))["status"] == "cancelled"


async def test_probes_pass_under_any_name_and_all_else_under_a_listed_one(world):
    world.configure(f'{FREE_PORT}public_url = "https://Agents.example.com"\nallowed_hosts = "warmcron"')
    async with visiting(world) as client:
        for host, status in (("warmcron:8477", 200), ("agents.example.com", 200), ("other.example", 403)):
            assert (await client.get("/metrics", headers={"Host": host})).status_code == status
            assert "store_writable" in (await client.get("/healthz", headers={"Host": host})).json()
        through_a_proxy = {"Origin": "https://agents.example.com"}
        token = client.headers.pop("Authorization").split()[1]
        signed_in = await client.post(
            "/history?status=failed", data={"token": token}, headers=through_a_proxy
        )
    assert (signed_in.status_code, signed_in.headers["location"]) == (303, "/history?status=failed")
    assert "Secure" in signed_in.headers["set-cookie"]


async def test_a_broken_schedule_has_a_row_and_a_note_but_no_button_to_run_it(world):
    world.configure(FREE_PORT)
    world.schedule()
    world.schedule("promt = 1", "typo")
    world.catalog = lambda: callable_part(sound_part(world.root / "config.toml", world.environ))
    async with visiting(world) as client:
        shown = (await client.get("/")).text
    for fact in (">broken<", "promt", "Run now: job"):
        assert fact in shown
    assert "Run now: typo" not in shown


async def test_the_overview_does_not_walk_through_the_skips_since_the_last_run(world, steps):
    world.configure(FREE_PORT)
    world.schedule()
    world.script(Say(finish("It broke.", "failed")))
    await world.run()
    skips = [skipped(each, "job", START + timedelta(seconds=1 + each)) for each in range(20_000)]
    world.store.transact(lambda tx: tx.add_all(skips))
    async with visiting(world) as client:
        steps.clear()
        assert "It broke." in (await client.get("/")).text
        assert len(steps) * 1000 < len(skips)
