"""The planner does without what has failed, whether a check or ordinary traffic has shown it."""

import pytest

from tests.check.support import check, model, standing
from tests.support.prefixes import markers
from tests.support.world import SONNET
from warmcron.simulator.flaws import Flaw
from warmcron.simulator.script import Fail, Say, finish, tool_use
from warmcron.simulator.tokens import text_of
from warmcron.store.records import Finding
from warmcron.store.states import Status

both_databases = pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)


def often(world, period="20m", toml=""):
    """A schedule whose prefix is kept between runs: by the hour, and past an hour by pings."""
    world.configure(system_tokens=10_000)
    world.schedule(toml, when=f'every = "{period}"')


def with_a_wait(world, period="1h"):
    """A schedule whose history is pinged through a wait of 12 minutes."""
    world.tool(timeout='"15m"')
    world.schedule('tools = ["work"]', when=f'every = "{period}"')
    world.sim.model = model(
        Say(text_of(7000), tool_use("work")),
        Say(tool_use("work", seconds=720)),
        Say(finish("Done.")),
    )


async def bill_of(world, duration):
    """What the coming time costs. Each `duration` is a whole number of periods."""
    before = world.sim.bill(SONNET)
    await world.sleep(duration)
    return world.sim.bill(SONNET) - before


def saving(before, after):
    """In percent."""
    return float(100 * (1 - after / before))


def ttls_since(world, start):
    return {ttl for each in world.sim.exchanges[start:] for _, ttl in markers(each)}


@pytest.mark.parametrize(
    ("flaw", "scene", "percent"),
    [
        (Flaw.HOUR_IS_SHORT, often, 80),
        (Flaw.IGNORES_THE_HOUR, often, 68),
        (Flaw.PINGS_MISS, with_a_wait, 18),
        (Flaw.PINGS_DO_NOT_RENEW, with_a_wait, 5),  # only the pings, since the history is lost either way
        (None, often, 49),  # writes are billed, and nothing is read
    ],
)
async def test_a_running_daemon_pays_less_after_a_check(world, flaw, scene, percent):
    world.sim.flaws.present, world.sim.flaws.hit_rate = {flaw}, 1 if flaw else 0
    scene(world)
    period = 20 if scene is often else 60
    async with world.daemon():
        await world.sleep(f"{2 * period - 2}m")
        before = await bill_of(world, f"{period}m")
        assert not standing(world)
        await check(world, waits=True)
        await world.sleep(f"{2 * period - 7}m")
        after = await bill_of(world, f"{period}m")
    assert saving(before, after) == pytest.approx(percent, abs=2)
    assert {each.status for each in world.occurrences()} == {Status.SUCCEEDED}


@both_databases
async def test_pings_stop_in_a_run_that_is_already_waiting(world):
    with_a_wait(world, "1d")
    world.expects_rejections = True
    async with world.daemon():
        await world.start()
        await world.sleep("5m")
        assert len(world.pings) == 1
        world.sim.flaws.present = {Flaw.REFUSES_PINGS}
        await check(world)
        await world.sleep("10m")
    assert len(world.pings) == 2  # with the check's own
    assert world.events("cache.keepalive.stopped")[0].fields["detail"].startswith("Pings do not work")


@pytest.mark.parametrize("policy", ["auto", "fixed"])
@pytest.mark.parametrize(("flaw", "ttls"), [(Flaw.REFUSES_THE_HOUR, {"5m"}), (Flaw.REFUSES_MARKERS, set())])
async def test_runs_that_the_endpoint_refused_succeed_after_a_check(world, flaw, ttls, policy):
    world.expects_rejections, world.sim.flaws.present = True, {flaw}
    often(world, toml=f'cache.policy = "{policy}"')
    assert (await world.run()).status is Status.FAILED
    await check(world)
    start = len(world.sim.exchanges)
    assert (await world.run()).status is Status.SUCCEEDED
    assert ttls_since(world, start) == ttls


async def test_tokens_are_not_counted_after_counting_has_failed(world):
    world.configure(system_tokens=10_000)
    world.schedule("limits.cost_usd = 0.2")
    await world.run()
    assert world.sim.counts
    world.sim.flaws.present = {Flaw.UNDERCOUNTS}
    await check(world)
    world.sim.counts = 0
    assert (await world.run()).status is Status.SUCCEEDED
    assert not world.sim.counts


async def test_no_batch_is_tried_until_a_later_check_passes(world):
    world.schedule('ready_within = "3h"\nlimits.run_time = "3h"', when='every = "4h"')
    world.sim.batching.offered, world.sim.batching.latency = False, 30
    await check(world)
    world.sim.batching.offered = True
    async with world.daemon():
        await world.sleep("5h")
        assert [each.fields["route"] for each in world.events("batch.planned")] == ["not_offered"]
        await check(world)
        await world.sleep("4h")
    assert len(world.sim.batches) == 2  # the check's, and the second run's


# Ordinary traffic


@pytest.mark.parametrize(
    ("flaw", "scene", "period", "failed", "percent"),
    [
        (Flaw.HOUR_IS_SHORT, often, 20, "one_hour_lasts", 80),
        (Flaw.HOUR_IS_SHORT, often, 120, "one_hour_lasts", 68),
        (Flaw.IGNORES_THE_HOUR, often, 20, "one_hour_write", 68),
        (Flaw.PINGS_DO_NOT_RENEW, often, 180, "ping_renews", 69),
        (Flaw.PINGS_DO_NOT_RENEW, with_a_wait, 60, "ping_renews", 5),
        (Flaw.PINGS_MISS, with_a_wait, 60, "ping", 18),
    ],
)
async def test_traffic_shows_what_buys_nothing_and_the_bill_falls(
    world, flaw, scene, period, failed, percent
):
    world.sim.flaws.present = {flaw}
    scene(world, f"{period}m")
    async with world.daemon():
        await world.sleep(f"{2 * period - 2}m")
        before = await bill_of(world, f"{period}m")
        await world.sleep(f"{6 * period}m")
        after = await bill_of(world, f"{period}m")
    assert standing(world) == {failed}
    assert saving(before, after) == pytest.approx(percent, abs=2)


async def test_pings_that_are_always_refused_end(world):
    world.expects_rejections, world.sim.flaws.present = True, {Flaw.REFUSES_PINGS}
    with_a_wait(world)
    async with world.daemon():
        await world.sleep("7h30m")
    assert (standing(world), len(world.pings)) == ({"ping"}, 6)


async def test_one_ping_that_is_answered_at_length_is_the_last(world):
    world.sim.on_ping = lambda asked: Say("OK.", usage={"output_tokens": 300})
    with_a_wait(world)
    await world.run()
    assert (standing(world), len(world.pings)) == ({"ping"}, 1)


@both_databases
async def test_a_conclusion_from_traffic_lapses_and_comes_back_only_if_it_is_still_true(world):
    world.sim.flaws.present = {Flaw.PINGS_DO_NOT_RENEW}
    often(world, "6h")
    async with world.daemon():
        await world.sleep("2d")
        assert standing(world) == {"ping_renews"}
        await world.sleep("4d")
        assert len(world.events("endpoint.failed")) == 2
        world.sim.flaws.present = set()
        await world.sleep("4d")
    assert not standing(world)
    assert world.calls[-1].billed.cache_read > 10_000
    assert len(world.events("endpoint.failed")) == 2


async def test_a_check_clears_a_conclusion_from_traffic(world):
    world.sim.flaws.present = {Flaw.HOUR_IS_SHORT}
    often(world)
    async with world.daemon():
        await world.sleep("3h")
        assert standing(world) == {"one_hour_lasts"}
        world.sim.flaws.present = set()
        await check(world, waits=True)
        await world.sleep("2h")
    assert ttls_since(world, -1) >= {"1h"}


@pytest.mark.parametrize(("scene", "period"), [(often, "20m"), (often, "2h"), (with_a_wait, "1h")])
async def test_chance_misses_condemn_nothing(world, scene, period):
    world.sim.flaws.hit_rate = 0.75
    scene(world, period)
    async with world.daemon():
        for _ in range(50):
            await world.sleep(period)
    assert len(world.events("cache.miss")) > 8
    assert not world.events("endpoint.failed")


async def test_a_cache_that_is_emptied_once_counts_once(world):
    for number in range(10):
        world.schedule(f'system = "{text_of(3000, str(number))}"', name=f"job{number}", when='every = "20m"')
    async with world.daemon():
        await world.sleep("30m")
        world.sim.flaws.hit_rate = 0
        await world.sleep("20m")
    assert len(world.events("cache.miss")) == 10
    assert max(each.doubt for each in world.all(Finding)) == 1


async def test_edits_and_passing_errors_are_no_evidence(world):
    world.sim.on_ping = lambda asked: Fail(529)
    with_a_wait(world)
    for number in range(8):
        world.schedule(f'tools = ["work"]\nsystem = "{text_of(3000, str(number))}"')
        await world.run()
        await world.sleep("10m")
    assert len(world.events("cache.miss")) > 8
    assert not any(each.doubt > 0 for each in world.all(Finding))
