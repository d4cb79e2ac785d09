from collections import Counter
from decimal import Decimal

import pytest

from tests.keepalive.support import attempts_from, cold_pings, misses, seconds_between, written
from warmcron.errors import WarmcronError
from warmcron.runs.cache import keepalive_service, prefixes
from warmcron.scheduling import control
from warmcron.simulator.cache import PromptCache
from warmcron.simulator.script import Say, in_order, tool_use, turns
from warmcron.simulator.tokens import text_of
from warmcron.store.records import Account
from warmcron.tools.gate import GateResult
from warmcron.tools.toolbox import Toolbox

EVERY_4H = 'every = "4h"'


@pytest.fixture(autouse=True)
def long_prefix(world):
    world.configure(system_tokens=12_000)
    world.schedule(when=EVERY_4H)


async def test_the_prefix_is_kept_for_the_next_occurrence_at_the_schedules_expense(world):
    async with world.daemon():
        await world.sleep("8h")

    first, second = world.calls
    assert [seconds_between(first, ping) for ping in world.pings] == [3570, 7140, 10_710, 14_280]
    assert second.billed.cache_read == first.billed.cache_write_1h
    assert not cold_pings(world)
    pings = attempts_from(world, "keepalive_prefix")
    assert {(ping.schedule_id, ping.occurrence_id) for ping in pings} == {("job", None)}
    (day,) = (each for each in world.all(Account) if each.id == "schedule/job/2027-01-04")
    runs = sum(occurrence.cost_usd for occurrence in world.occurrences())
    assert day.spent == runs + sum(ping.cost_usd for ping in pings)


@pytest.mark.parametrize(
    ("read_price", "tokens", "hours", "pinged"),
    [
        ("0.1", 12_000, 11, True),
        ("0.1", 12_000, 19, False),
        ("0.2", 12_000, 11, False),
        ("0.1", 900, 5, False),
    ],
)
async def test_pings_must_save_a_fifth_at_the_registrys_prices(world, read_price, tokens, hours, pinged):
    world.prices = None
    world.configure(f"[models.claude-sonnet-5-5]\ncache_read_per_mtok = {read_price}", system_tokens=tokens)
    world.schedule(when=f'cron = "0 {hours} * * *"')
    async with world.daemon():
        await world.start()
        await world.sleep("2h")
    assert bool(world.pings) == pinged


async def test_schedules_that_share_a_prefix_share_its_pings_and_take_turns_to_pay(world):
    names = ["job", "b", "c", "d"]
    for name in names:
        world.schedule(f'system = "{text_of(100, name)}"', name, EVERY_4H)
    async with world.daemon():
        await world.sleep("8h")

    assert Counter(ping.schedule_id for ping in attempts_from(world, "keepalive_prefix")) == Counter(names)
    assert all(call.billed.cache_read > 12_000 for call in world.calls[4:])
    assert not cold_pings(world)


async def test_the_short_texts_of_a_fleet_are_not_each_kept_through_the_night(world):
    for name in ["job", *"bcdefgh"]:
        world.schedule(f'system = "{text_of(100, name)}"', name, 'cron = "1,31 0,10 * * *"')
    async with world.daemon():
        await world.sleep("601m")
    assert len(world.calls) == 24
    assert len(world.pings) < 12


async def test_a_decision_looks_at_only_a_few_of_the_schedules_on_a_cold_prefix(world, monkeypatch):
    fleet, looked_up, newest = 60, [], prefixes.newest_occurrences
    monkeypatch.setattr(keepalive_service, "_BATCH", 1)  # as when their timers are spread over the hour
    monkeypatch.setattr(prefixes, "newest_occurrences", lambda *key: looked_up.append(key) or newest(*key))
    world.configure("[budget]\ndaily_usd = 1000", system_tokens=1000)
    for name in ["job", *map("job{}".format, range(1, fleet))]:
        world.schedule(f'system = "{text_of(3000, name)}"', name, 'cron = "1,51 0,3 * * *"')
    async with world.daemon():
        await world.sleep("100m")
        looked_up.clear()
        await world.sleep("20m")
    assert len(world.pings) == fleet
    assert len(looked_up) < fleet * 20


async def test_pings_that_do_not_all_fit_under_a_cap_at_once_follow_each_other(world):
    async def slowly(asked):
        await world.sleep("1s")

    world.sim.on_ping = slowly
    world.configure("[budget]\ndaily_usd = 1.3")
    for name in ["job", *"bcdef"]:
        world.schedule(f'system = "{text_of(12_000, name)}"\nmax_tokens = 1000', name, EVERY_4H)
    async with world.daemon():
        await world.sleep("310m")
    assert len(world.pings) == 6
    assert not cold_pings(world)


async def pause(world):
    await world.do(lambda tx: control.pause(tx, "job"))


async def edit(world):
    world.schedule('system = "New words."', when=EVERY_4H)


async def disable(world):
    world.schedule("enabled = false", when=EVERY_4H)


async def remove(world):
    (world.root / "schedules" / "job.toml").unlink()


async def lower_the_budget(world):
    world.configure("[budget]\ndaily_usd = 0.3", system_tokens=12_000)


@pytest.mark.parametrize("change", [pause, edit, disable, remove, lower_the_budget])
async def test_pings_stop_when_the_next_occurrence_will_not_read_them(world, change):
    async with world.daemon() as daemon:
        await world.sleep("5h")
        assert len(world.pings) == 1
        await change(world)
        daemon.adopt(world.catalog())
        await world.sleep("179m")
    assert len(world.pings) == 1


async def test_a_one_time_schedule_is_not_kept_warm(world):
    world.schedule(when="at = 2027-01-04T00:10:00")
    async with world.daemon():
        await world.sleep("3h")
    assert (len(world.calls), world.pings) == (1, [])


async def test_pings_stop_when_one_reads_nothing(world):
    async with world.daemon():
        await world.sleep("5h")
        world.sim._cache = PromptCache(world.rules)  # the provider has lost it
        await world.sleep("179m")
    assert [bool(ping.billed.cache_read) for ping in world.pings] == [True, False]


@pytest.mark.parametrize(("downtime", "pings"), [("30m", 2), ("61m", 0)])
async def test_the_timer_survives_a_restart_but_an_expired_prefix_is_never_pinged(world, downtime, pings):
    async with world.daemon():
        await world.sleep("4h")
    await world.sleep(downtime)
    async with world.daemon():
        await world.sleep("100m")
    assert len(world.pings) == pings


async def test_a_first_call_that_is_sent_again_reads_its_own_entry_and_renews_no_prefix(world):
    world.schedule(when='cron = "1,31 0,4 * * *"')
    world.sim.model = in_order(Say("Done."), Say("Done.", seconds=200), Say("Done."))
    async with world.daemon():
        await world.sleep("31m")
    await world.sleep("2m")
    async with world.daemon():
        await world.sleep("2h")
    assert [written(call) > 0 for call in world.calls] == [True, True, False]
    assert not cold_pings(world)


async def test_a_write_that_is_not_on_record_is_not_taken_for_a_read_of_the_shared_text(world):
    world.schedule(f'system = "{text_of(500)}"', when='cron = "1,31 0 * * *"')
    world.schedule(name="other", when='cron = "0 0,4 * * *"')
    world.sim.model = in_order(Say("Done."), Say("Done.", seconds=900), Say("Done."))
    async with world.daemon():
        await world.run("other")
        await world.sleep("1m")
        await world.do(lambda tx: control.cancel(tx, world.occurrences("job")[0]))
        await world.sleep("2h")
    assert world.pings
    assert not cold_pings(world)


@pytest.mark.parametrize(("passes_one_in", "pinged"), [(1, True), (2, True), (12, False)])
async def test_a_gate_that_usually_skips_the_model_stops_the_pings(world, monkeypatch, passes_one_in, pinged):
    async def gate(
        self, toolset, variables, stdin, output
    ):  # a real process would hold virtual time to the real pace
        return GateResult(int(bool((len(world.occurrences()) - 1) % passes_one_in)), "")

    monkeypatch.setattr(Toolbox, "run_gate", gate)
    world.schedule('gate = ["true"]', when='every = "2h"')
    async with world.daemon():
        await world.sleep("28h")
    assert len(world.calls) >= 2
    assert bool(world.pings) == pinged
    assert not cold_pings(world)


async def test_a_dead_source_does_not_keep_a_schedule_with_rare_news_pinged(world):
    world.schedule(
        'sources = ["file://a.log", "file://dead.log"]\nonly_on_change = true', when='every = "2h"'
    )
    async with world.daemon():
        for day in range(3):
            (world.root / "a.log").write_text(f"day {day}\n")
            await world.sleep("24h")
    assert (len(world.calls), len(world.pings)) == (3, 0)


@pytest.mark.parametrize("keys", ['gate = ["true"]', ""], ids=["gate", "tools"])
async def test_pings_end_when_occurrences_keep_failing_before_the_model(world, monkeypatch, keys):
    async def gate(self, toolset, variables, stdin, output):
        return GateResult(0 if len(world.calls) < 2 else 2, "")

    async def describe(self, toolset):
        if len(world.calls) == 2:
            raise WarmcronError("The tool server is down.")
        return []

    monkeypatch.setattr(Toolbox, "run_gate", gate)
    monkeypatch.setattr(Toolbox, "describe", describe)
    world.schedule(keys, when=EVERY_4H)
    async with world.daemon():
        await world.sleep("72h")
    assert world.occurrences()[-1].status == "failed"
    writer, last = world.calls
    wasted = sum(ping.billed.cost(world.prices) for ping in world.pings if ping.started_at > last.started_at)
    assert 0 < wasted < writer.billed.cost(world.prices)


async def test_the_prefix_is_kept_for_children_that_came_late_before_at_the_runs_expense(world):
    world.tool(timeout='"1h"')
    world.schedule('tools = ["work", "delegate"]', when='cron = "1 0 * * *"')
    delegate = tool_use("delegate", tasks=[{"objective": "Dig."}])
    parent = turns(
        Say(text_of(7000), tool_use("work")), Say(tool_use("work", seconds=700)), Say(delegate), Say("Done.")
    )
    world.sim.model = lambda asked: Say("Dug.") if "Dig." in asked.first_text else parent(asked)
    async with world.daemon():
        await world.sleep("25h")

    children = [call for call in world.calls if "Dig." in call.asked.first_text]
    assert [written(child) < 1000 for child in children] == [True, True]
    assert not attempts_from(world, "keepalive_prefix")
    assert sum(occurrence.cost_usd for occurrence in world.occurrences()) == world.sim.bill(world.prices)
    assert not cold_pings(world)


async def test_a_waiting_run_with_a_short_history_keeps_only_its_prefix(world):
    world.tool(timeout='"12h"')
    world.schedule('tools = ["work"]')
    world.script(Say(tool_use("work", seconds=5000)), Say("Done."))
    async with world.daemon():
        occurrence = await world.run()

    (ping,), (miss,) = world.pings, misses(world)
    assert seconds_between(world.calls[0], ping) == 3570
    assert Decimal(miss["miss_usd"]) < Decimal("0.001")
    assert occurrence.cost_usd == world.sim.bill(world.prices)


async def test_a_run_that_gives_up_on_its_history_still_has_its_prefix(world):
    world.tool(timeout='"12h"')
    world.schedule('tools = ["work"]')
    world.script(Say(text_of(30_000), tool_use("work")), Say(tool_use("work", seconds=14_400)), Say("Done."))
    async with world.daemon():
        await world.run()
    assert world.calls[-1].billed.cache_read == world.calls[0].billed.cache_write_1h
    assert not cold_pings(world)


async def test_a_prefix_that_a_run_reads_after_a_wait_is_kept_from_then_on(world):
    world.tool(timeout='"12h"')
    world.schedule('tools = ["work"]', when='every = "2h"')
    world.script(Say(tool_use("work", seconds=3000)), Say("Done."))
    async with world.daemon():
        await world.sleep("4h")
    (ping,) = world.pings
    assert seconds_between(world.calls[1], ping) == 3570
    assert world.calls[2].billed.cache_read == world.calls[0].billed.cache_write_1h


async def test_a_prefix_that_a_run_writes_again_after_a_wait_is_kept_from_then_on(world):
    world.tool("push", approval="true")
    world.schedule('tools = ["push"]', when=EVERY_4H)
    world.script(Say(tool_use("push")), Say("Done."))
    async with world.daemon():
        await world.sleep("4h")
    await world.sleep("90m")
    async with world.daemon():
        await world.answer()
        await world.sleep("150m")
    assert [call.billed.cache_read > 12_000 for call in world.calls] == [False, False, True]
    assert not cold_pings(world)


async def test_a_waiting_run_keeps_only_the_longest_entry_of_its_prefix(world):
    world.tool(timeout='"12h"')
    world.schedule(f'tools = ["work"]\nsystem = "{text_of(6000, "own")}"', when='cron = "1,31 0 * * *"')
    world.sim.model = in_order(Say("Done."), Say(tool_use("work", seconds=10_000)), Say("Done."))
    async with world.daemon():
        await world.sleep("4h")
    assert [ping.billed.cache_read for ping in world.pings] == [world.calls[0].billed.cache_write_1h] * 2
