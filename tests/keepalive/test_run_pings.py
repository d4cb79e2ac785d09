import json
from decimal import Decimal

import pytest

from tests.keepalive.support import LONG, attempts_from, cold_pings, misses, seconds_between, wait_on
from warmcron.scheduling import control
from warmcron.simulator.cache import PromptCache
from warmcron.simulator.script import Fail, Say, tool_use, turns
from warmcron.simulator.tokens import text_of
from warmcron.store.records import KeepAlive, Session
from warmcron.store.states import WaitState


@pytest.fixture(autouse=True)
def tools(world):
    world.configure("[runtime]\nmax_concurrent_runs = 1", system_tokens=1000)
    world.tool(timeout='"12h"')
    world.tool("push", approval="true")
    world.tool("phone", device="true")
    world.schedule('tools = ["work", "push", "phone", "delegate"]')


def stayed_warm(world):
    return bool(world.pings) and not cold_pings(world) and not misses(world)


async def test_a_ping_is_the_dispatched_request_with_no_output_and_no_stream(world):
    world.script(*wait_on(tool_use("work", seconds=400)))
    await world.run()

    (ping,), call = world.pings, world.calls[1]
    assert seconds_between(call, ping) == 270
    assert ping.asked.raw == call.asked.raw.replace(b'"max_tokens":16000,"stream":true', b'"max_tokens":0')
    assert "stream" not in json.loads(ping.asked.raw)
    assert stayed_warm(world)


async def test_pings_count_in_the_cost_of_the_run_and_not_in_its_calls(world):
    world.schedule('tools = ["work"]\nlimits.model_calls = 4')
    world.script(*wait_on(tool_use("work", seconds=1500)))
    occurrence = await world.run()

    assert (occurrence.status, occurrence.model_calls) == ("succeeded", 3)
    assert occurrence.cost_usd == world.sim.bill(world.prices)
    pings = attempts_from(world, "keepalive_run")
    assert len(pings) == len(world.pings) == 5
    assert all(ping.reserved_usd > ping.cost_usd > 0 for ping in pings)
    logged = [event.fields["cache_source"] for event in world.events("model.response.completed")]
    assert logged.count("keepalive_run") == 5


async def test_a_short_wait_needs_no_ping(world):
    world.script(*wait_on(tool_use("work", seconds=260)))
    await world.run()
    assert not world.pings


@pytest.mark.parametrize("before", [(), (Say(LONG, tool_use("work")),)], ids=["first call", "later call"])
async def test_a_long_generation_is_kept_warm(world, before):
    path = world.root / "schedules" / "job.toml"
    path.write_text(path.read_text().replace("Do the job.", text_of(450)))  # so that there is a history
    world.script(*before, Say(tool_use("work", n=1), seconds=700), Say("Done."))
    await world.run()
    assert len(world.pings) == 2
    assert stayed_warm(world)


async def test_a_call_whose_response_has_not_started_is_not_pinged(world):
    world.script(Say(LONG, tool_use("work")), Say("Done.", first_token_seconds=280))
    await world.run()
    assert not world.pings


@pytest.mark.parametrize(
    ("tool", "wait", "answer"), [("push", "25m", WaitState.APPROVED), ("phone", "298s", WaitState.REPLIED)]
)
async def test_a_wait_for_a_person_or_a_device_is_kept_warm(world, tool, wait, answer):
    world.script(*wait_on(tool_use(tool)))
    async with world.daemon():
        await world.start()
        await world.sleep(wait)
        await world.answer(answer, "Yes.")
        await world.sleep("1s")
    assert world.occurrences()[0].status == "succeeded"
    assert stayed_warm(world)


async def test_a_wait_for_children_is_kept_warm(world):
    parent = turns(*wait_on(tool_use("delegate", tasks=[{"objective": "Dig."}])))
    child = turns(*(Say(tool_use("work", n=n, seconds=200)) for n in range(3)), Say("Dug."))
    world.sim.model = lambda asked: (child if "Dig." in asked.first_text else parent)(asked)
    await world.run()
    assert len(world.pings) == 2
    assert stayed_warm(world)


async def test_a_run_that_queues_for_a_worker_is_kept_warm_past_the_deadline_of_its_wait(world):
    world.schedule('tools = ["work", "push"]\nlimits.approval_wait = "280s"')
    world.schedule('tools = ["work"]\ncache.policy = "off"', name="hog")
    job, hog = turns(*wait_on(tool_use("push"))), turns(Say(tool_use("work", seconds=900)), Say("Done."))
    world.sim.model = lambda asked: (hog if "hog" in asked.first_text else job)(asked)
    async with world.daemon():
        await world.start()
        await world.run("hog")
        await world.sleep("1s")
    assert seconds_between(world.calls[1], world.calls[-1]) == 900
    assert stayed_warm(world)


async def test_a_wait_to_retry_is_kept_warm(world):
    replies = iter([*wait_on(tool_use("work", n=1))[:2], Fail(429, retry_after=600), Say("Done.")])
    world.sim.model = lambda asked: next(replies)
    await world.run()
    assert stayed_warm(world)


async def test_with_nothing_to_go_by_pings_stop_when_they_have_cost_as_much_as_the_miss(world):
    world.script(*wait_on(tool_use("work", seconds=8 * 3600)))
    await world.run()
    (miss,) = misses(world)
    spent = sum(ping.cost_usd for ping in attempts_from(world, "keepalive_run"))
    assert 0.8 < float(spent) / float(miss["miss_usd"]) < 1.05
    assert "cost more" in world.events("cache.keepalive.stopped")[0].fields["detail"]


async def test_pings_go_on_to_a_deadline_that_is_near(world):
    world.schedule('tools = ["work", "push"]\nlimits.approval_wait = "150m"')
    world.script(*wait_on(tool_use("push")))
    await world.run()
    assert len(world.pings) == 33
    assert stayed_warm(world)


async def pings_in_waits_of(world, *minutes):
    sent = []
    for each in minutes:
        world.script(*wait_on(tool_use("work", seconds=each * 60)))
        before = len(world.pings)
        await world.run()
        sent.append(len(world.pings) - before)
    return sent


async def test_a_kind_of_wait_that_has_only_ever_been_too_long_is_not_pinged_again(world):
    first, *later = await pings_in_waits_of(world, 480, 480, 480)
    assert first > 20
    assert later == [0, 0]


async def test_one_wait_that_pings_would_have_saved_brings_them_back(world):
    assert (await pings_in_waits_of(world, 480, 10, 10, 20))[1:] == [0, 2, 4]


async def test_a_lapsed_one_hour_prefix_is_at_stake_at_the_price_of_its_write(world):
    world.configure(system_tokens=12_000)
    world.tool(timeout='"12h"')
    world.schedule('tools = ["work"]')
    busy = [Say(tool_use("work", n=n, seconds=260)) for n in range(15)]
    world.script(*busy, Say(tool_use("work", seconds=8 * 3600)), Say("Done."))
    await world.run()
    (miss,) = misses(world)
    spent = sum(ping.cost_usd for ping in attempts_from(world, "keepalive_run"))
    assert 0.9 < float(spent) / float(miss["miss_usd"]) < 1.05


async def test_an_approval_that_came_too_late_counts_against_pinging_the_next(world):
    world.script(*wait_on(tool_use("push")))
    sent = []
    async with world.daemon():
        for _ in range(2):
            await world.start()
            await world.sleep("8h")
            await world.answer()
            await world.sleep("1s")
            sent.append(len(world.pings) - sum(sent))
    assert sent[0] > 2 * sent[1]


async def test_pings_stop_when_one_finds_its_entry_gone(world):
    world.script(*wait_on(tool_use("work", seconds=1500)))
    async with world.daemon():
        await world.start()
        await world.sleep("1m")
        world.sim._cache = PromptCache(world.rules)  # the provider has lost it
        await world.sleep("30m")
    assert [ping.billed.cache_read for ping in world.pings] == [0]
    assert [event.level for event in world.events("cache.keepalive.stopped")] == ["warning"]
    (ping,), miss = attempts_from(world, "keepalive_run"), misses(world)[0]
    assert (miss["attempt_id"], miss["cause"]) == (ping.id, "unexplained")
    assert 0.9 < Decimal(miss["miss_usd"]) / ping.cost_usd < 1


async def test_a_failed_ping_is_tried_again_only_while_the_entry_lives(world):
    world.sim.on_ping = lambda asked: Fail(529)
    world.script(*wait_on(tool_use("work", seconds=1500)))
    assert (await world.run()).status == "succeeded"
    assert [seconds_between(world.calls[1], ping) for ping in world.pings] == [270, 278, 286, 294]


@pytest.mark.parametrize(("downtime", "pings"), [("3m", 2), ("5m", 0)])
async def test_the_timer_survives_a_restart_but_an_expired_entry_is_never_pinged(world, downtime, pings):
    world.script(*wait_on(tool_use("push")))
    async with world.daemon():
        await world.start()
        await world.sleep("1m")
    await world.sleep(downtime)
    async with world.daemon():
        await world.sleep("6m")
    assert len(world.pings) == pings
    assert not cold_pings(world)


async def test_a_cancelled_run_is_not_pinged(world):
    world.script(*wait_on(tool_use("push")))
    async with world.daemon():
        occurrence = await world.start()
        await world.sleep("6m")
        await world.do(lambda tx: control.cancel(tx, occurrence))
        await world.sleep("20m")
    assert len(world.pings) == 1


async def test_a_ping_that_does_not_fit_under_a_cap_is_not_sent(world):
    world.script(*wait_on(tool_use("push")))
    async with world.daemon() as daemon:
        await world.start()
        await world.sleep("1m")
        with (world.root / "config.toml").open("a") as config:
            config.write("\n[budget]\ndaily_usd = 0.1\n")
        daemon.adopt(world.catalog())
        await world.sleep("10m")
    assert not world.pings
    assert "no room" in world.events("cache.keepalive.stopped")[0].fields["detail"]


async def test_a_ping_waits_for_a_reservation_that_is_in_its_way(world):
    world.configure("[budget]\ndaily_usd = 0.42", system_tokens=1000)
    world.tool(timeout='"1h"')
    world.schedule('tools = ["work"]\nmax_tokens = 4000')
    world.schedule('max_tokens = 21_000\ncache.policy = "off"', name="hog")
    job, hog = turns(*wait_on(tool_use("work", seconds=400))), turns(Say("Done.", seconds=20))
    world.sim.model = lambda asked: (hog if "hog" in asked.first_text else job)(asked)
    async with world.daemon():
        await world.start()
        await world.sleep("260s")
        await world.start("hog")
        await world.sleep("5m")
    assert stayed_warm(world)
    assert 280 <= seconds_between(world.calls[1], world.pings[0]) < 295


async def test_a_fault_in_one_ping_costs_no_other_its_timer(world):
    world.schedule('tools = ["work", "push"]', name="sound")
    world.schedule('tools = ["work", "push"]')
    world.script(*wait_on(tool_use("push")))
    async with world.daemon():
        spoilt, sound = await world.start(), await world.start("sound")
        await world.sleep("1m")

        def spoil(tx):
            due = tx.get(KeepAlive, sound.session_id).ping_at
            tx.get(Session, spoilt.session_id).registry = "lost"
            tx.get(KeepAlive, spoilt.session_id).ping_at = due

        await world.do(spoil)
        await world.sleep("5m")
    (event,) = world.events("cache.keepalive.stopped")
    assert (event.level, event.schedule_id) == ("error", "job")
    assert ["sound" in ping.asked.first_text for ping in world.pings] == [True]


@pytest.mark.parametrize(
    "keys", ['cache.policy = "fixed"', 'cache.policy = "off"', 'model = "claude-opus-4-6"\nthinking = 2000']
)
async def test_nothing_is_pinged_on_other_policies_or_with_manual_thinking(world, keys):
    world.prices = None
    world.configure(system_tokens=8000)
    world.tool(timeout='"1h"')
    world.schedule(f'tools = ["work"]\n{keys}', when='every = "2h"')
    world.script(*wait_on(tool_use("work", seconds=900)))
    async with world.daemon():
        await world.sleep("5h")
    assert len(world.calls) == 6
    assert not world.pings
