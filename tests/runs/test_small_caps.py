"""A cap stops only a job that is really too dear."""

import random
from decimal import Decimal

import anyio
import pytest

from warmcron.simulator.script import Broken, Say, finish, in_order, thinking, tool_use, turns
from warmcron.simulator.server import Prices
from warmcron.simulator.tokens import text_of
from warmcron.store.records import Attempt

OPUS = Prices(*map(Decimal, ("4", "20", "0.2", "5", "8")))


def spread(dice, least, most):
    """As likely to be tiny as large."""
    return round(least * (most / least) ** dice.random())


def random_job(dice, waits):
    """Its replies, each of whose tool calls names the size of its result and its time."""
    most_output, most_result = dice.choice([60, 1000, 12_000]), dice.choice([30, 2000, 7900])

    def calls():
        count = dice.choice([1, 1, 2, 4, 9])
        return [
            tool_use("work", n=spread(dice, 5, most_result), seconds=dice.choice(waits)) for _ in range(count)
        ]

    def said():
        return dice.choice([str, thinking])(text_of(spread(dice, 5, most_output)))

    replies = [Say(said(), *calls()) for _ in range(dice.choice([0, 1, 2, 3, 6, 12]))]
    return [*replies, Say(finish(text_of(spread(dice, 5, most_output))))]


async def sized_result(n, seconds=0):
    await anyio.sleep(seconds)
    return text_of(n)


def conversation(calls):
    return [([result.text for result in call.asked.results], call.billed.output) for call in calls]


@pytest.mark.parametrize("seed", range(40))
async def test_a_job_that_costs_40_percent_of_its_cap_is_never_cut(world, seed):
    dice = random.Random(seed)
    gate = dice.choice(["", "", 'gate = ["cat", "found"]'])
    # While a real process lives, virtual time passes at its real pace.
    world.script(*random_job(dice, waits=[0] if gate else [0] * 8 + [200, 900]))
    system, found = dice.choice([0, 300, spread(dice, 500, 60_000)]), spread(dice, 1, 7000)
    policy, model = dice.choice(["auto", "auto", "fixed", "off"]), dice.choice(["sonnet", "opus"])
    world.prices = OPUS if model == "opus" else world.prices
    (world.root / "found").write_text(text_of(found))

    kind = dice.choice(["cost_usd", "cost_usd", "daily_usd"])

    async def from_a_cold_cache(name, cap):
        world.configure("[budget]\ndaily_usd = 1000\nmonthly_usd = 1000", system_tokens=system)
        world.tool(function=sized_result, description=f'"For {name}."', timeout='"1h"', read_only="true")
        keys = f'tools = ["work"]\nmodel = "claude-{model}-5-5"\ncache.policy = "{policy}"\n{gate}'
        world.schedule(f"{keys}\nlimits.{kind} = {cap}", name, when='every = "15m"')
        before = len(world.calls)
        return await world.run(name), world.calls[before:]

    free, uncut = await from_a_cold_cache("one", 400)
    (world.root / "schedules/one.toml").unlink()
    await world.sleep("2d")
    capped, calls = await from_a_cold_cache("two", free.cost_usd * Decimal("2.5"))

    assert (capped.status, capped.result) == ("succeeded", free.result), capped.detail
    assert conversation(calls) == conversation(uncut)
    assert all(each.cost_usd <= each.reserved_usd for each in world.all(Attempt))


async def test_an_index_and_four_long_pages_in_one_turn_finish_under_fifty_cents(world):
    world.configure()
    world.tool(function=sized_result, read_only="true")
    world.schedule('tools = ["work"]\nlimits.cost_usd = 0.50')
    world.script(
        Say(tool_use("work", n=3000)), Say(*[tool_use("work", n=8000)] * 4), Say(finish(text_of(600)))
    )
    assert (await world.run()).status == "succeeded"
    assert [result.text for result in world.calls[2].asked.results] == [text_of(8000)] * 4


async def test_a_roomy_cap_asks_for_no_count(world):
    world.configure(system_tokens=5000)
    world.tool(function=sized_result)
    world.schedule('tools = ["work"]')
    world.script(Say(tool_use("work", n=8000)), Say("Done."))
    await world.run()
    assert world.sim.counts == 0


async def test_the_cap_holds_where_the_provider_gives_no_count(world):
    world.sim.offers_counts = False
    world.configure()
    world.tool(function=sized_result, read_only="true")
    world.schedule('tools = ["work"]\nlimits.cost_usd = 0.30')
    world.script(Say(*[tool_use("work", n=8000)] * 4), Say(finish("So far.")))
    occurrence = await world.run()
    assert (occurrence.status, occurrence.reason, occurrence.result) == ("partial", "cost_usd", "So far.")
    assert all("[Cut at" in result.text for result in world.calls[1].asked.results)
    assert world.sim.counts == 1


async def test_one_child_may_do_most_of_a_cheap_job(world):
    world.configure()
    world.tool(function=sized_result, read_only="true")
    world.schedule('tools = ["work", "delegate"]\nlimits.cost_usd = 0.50')
    tasks = [{"objective": objective} for objective in ("Large", *["Small"] * 5)]
    parent = turns(Say(tool_use("delegate", tasks=tasks)), Say("All in."))
    large = turns(*[Say(*[tool_use("work", n=7900 + n)] * 2) for n in range(4)], Say("Read."))

    def model(asked):
        if "child agent" not in asked.first_text:
            return parent(asked)
        return large(asked) if asked.first_text.endswith("Large") else Say("Nothing.")

    world.sim.model = model
    occurrence = await world.run()
    assert Decimal("0.16") < occurrence.cost_usd <= Decimal("0.20")
    assert world.calls[-1].asked.results[0].text.count("succeeded") == 6


@pytest.mark.parametrize(("runs", "pages"), [(16, 1), (16, 3), (40, 1)])
async def test_other_runs_reservations_only_ever_delay_a_run(world, runs, pages):
    world.prices = OPUS
    world.configure(f"[budget]\ndaily_usd = 10\n[runtime]\nmax_concurrent_runs = {runs}", system_tokens=3000)
    world.tool(function=sized_result, read_only="true")
    for n in range(runs):
        world.schedule('tools = ["work"]\nmodel = "claude-opus-5-5"', f"job{n}", 'cron = "5 0 * * *"')
    reads = [Say(*[tool_use("work", n=7000 + n, seconds=5)] * pages, seconds=20) for n in range(3)]
    world.script(*reads, Say(finish(text_of(500)), seconds=20))
    async with world.daemon():
        await world.sleep("2h")

    assert [each.status for each in world.occurrences()] == ["succeeded"] * runs
    assert {call.asked.body["max_tokens"] for call in world.calls} == {16_000}


@pytest.mark.parametrize("children", [1, 2])
async def test_children_work_where_the_shared_prefix_is_most_of_the_cost(world, children):
    world.configure(system_tokens=20_000)
    world.tool(function=sized_result)
    world.schedule('tools = ["work", "delegate"]\nlimits.cost_usd = 0.235')
    parent = turns(Say(tool_use("delegate", tasks=[{"objective": "Look."}] * children)), Say("All in."))
    child = turns(Say(tool_use("work", n=50)), Say("Seen."))
    world.sim.model = lambda asked: (child if "child agent" in asked.first_text else parent)(asked)
    occurrence = await world.run()
    assert (occurrence.status, occurrence.cost_usd > Decimal("0.085")) == ("succeeded", True)
    assert world.calls[-1].asked.results[0].text.count("succeeded") == children


async def test_a_run_that_waits_for_a_person_does_not_keep_another_from_starting(world):
    world.configure("[budget]\ndaily_usd = 0.30")
    world.tool(approval="true")
    world.schedule('tools = ["work"]')
    world.schedule(name="other")
    world.sim.model = lambda asked: Say("Done." if "other" in asked.first_text else tool_use("work"))
    async with world.daemon():
        await world.start()
        await world.sleep("1s")
        await world.start("other")
        await world.sleep("2m")
    assert [each.status for each in world.occurrences()] == ["waiting", "succeeded"]


async def test_a_run_that_loses_its_wrap_up_keeps_its_notes(world):
    world.configure()
    world.tool(function=sized_result, read_only="true")
    world.schedule('tools = ["work"]\nlimits.cost_usd = 0.20')
    reads = Say("Found the first.", *[tool_use("work", n=7000)] * 6)
    world.sim.model = in_order(reads, Broken(Say("Lost."), "disconnect"))
    occurrence = await world.run()
    assert (occurrence.status, occurrence.reason, occurrence.result) == (
        "partial",
        "cost_usd",
        "Found the first.",
    )
    assert occurrence.cost_usd <= Decimal("0.20")
