from decimal import Decimal

import aiohttp
import anyio
import pytest

from tests.support.world import SONNET
from warmcron.cache.counterfactual import Baseline
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.simulator.server import Simulator
from warmcron.simulator.tokens import text_of
from warmcron.store.states import Source, Status
from warmcron.views.costs import costs
from warmcron.views.occurrences import Selection

SHORT, LONG = b'"cache_control":{"type":"ephemeral"}', b'"cache_control":{"type":"ephemeral","ttl":"1h"}'


def busy_model(asked):
    if "child agent" in asked.first_text:
        return Say(tool_use("work", seconds=30)) if asked.turn == 0 else Say(finish(text_of(300)))
    occasion = asked.first_text[-26:]
    tasks = [{"objective": f"Part {part} of {occasion}"} for part in "ab"]
    steps = [tool_use("work", seconds=20), tool_use("work", seconds=700), tool_use("delegate", tasks=tasks)]
    return Say(steps[asked.turn], seconds=5) if asked.turn < len(steps) else Say(finish("Done."))


async def play(world, period, policy="auto", occurrences=4):
    async def work(n=0, seconds=0):
        await anyio.sleep(seconds)
        return text_of(2000, str(seconds))

    world.configure(system_tokens=6000)
    world.tool(function=work, timeout='"1h"')
    world.schedule(f'tools = ["work", "delegate"]\n[cache]\npolicy = "{policy}"', when=f'every = "{period}m"')
    world.sim.model = busy_model
    async with world.daemon():
        await world.sleep(f"{period * occurrences + 15}m")
    (report,) = world.store.query(lambda tx: costs(tx, Selection()))
    return report


async def really_sent(world, change):
    """The bill of a fresh simulator for the same calls at the same distances, with other markers."""
    sim = Simulator(busy_model, clock=world.clock)
    shift = world.clock.now() - world.calls[0].started_at
    async with sim.serve() as url, aiohttp.ClientSession() as client:
        for call in world.calls:
            await anyio.sleep(max(world.clock.seconds_until(call.started_at + shift), 0))
            headers = {"content-type": "application/json", "anthropic-version": "2023-06-01"}
            async with client.post(f"{url}/v1/messages", data=change(call), headers=headers) as response:
                assert response.status == 200, await response.text()
                await response.read()
    return sim.bill(SONNET)


def all_5m(call):
    return call.asked.raw.replace(LONG, SHORT)


def all_1h(call):
    return call.asked.raw.replace(SHORT, LONG)


def fixed(call):
    head, _, rest = all_5m(call).partition(b'"messages":')
    is_child = "child agent" in call.asked.first_text
    return (head if is_child else head.replace(SHORT, LONG)) + b'"messages":' + rest


def off(call):
    return all_5m(call).replace(b"," + SHORT, b"")


@pytest.mark.parametrize("period", [20, 90, 1440])
async def test_each_baseline_is_what_the_simulator_bills_for_those_markers(world, period):
    report = await play(world, period)
    assert report.cost_usd == report.comparison.actual_usd == world.sim.bill(SONNET)
    for baseline, change in zip(Baseline, (all_5m, all_1h, fixed, off), strict=True):
        billed = await really_sent(world, change)
        assert report.comparison.baseline_usd[baseline] == pytest.approx(billed, rel=Decimal("0.01")), (
            baseline
        )


@pytest.mark.parametrize("policy", ["fixed", "off"])
async def test_a_daemon_on_a_fixed_policy_costs_what_its_own_baseline_says(world, policy):
    report = await play(world, 20, policy)
    assert report.comparison.baseline_usd[Baseline(policy)] == pytest.approx(
        report.cost_usd, rel=Decimal("0.01")
    )


async def test_the_report_splits_the_bill_by_source_and_counts_gaps(world):
    report = await play(world, 20, occurrences=2)
    sources = {each.cache_source: each for each in report.sources}
    assert sum(each.cost_usd for each in report.sources) == report.cost_usd
    assert [sources[each].attempts for each in (Source.SCHEDULED, Source.CHILD)] == [8, 8]
    assert sources[Source.RUN_KEEPALIVE].attempts == len(world.pings)
    assert report.ping_usd == sum(each.billed.cost(SONNET) for each in world.pings)
    assert (report.occurrences, report.success_rate, report.calls_per_occurrence) == (2, 1, 8)
    assert sources[Source.SCHEDULED].gaps == {"under_1m": 4, "1m_to_5m": 0, "5m_to_1h": 2, "over_1h": 0}

    first, second = world.occurrences()[:2]
    (late,) = world.store.query(lambda tx: costs(tx, Selection("job", since=second.scheduled_for)))
    assert late.cost_usd == report.cost_usd - first.cost_usd
    assert world.store.query(lambda tx: costs(tx, Selection(statuses=[Status.FAILED]))) == []
