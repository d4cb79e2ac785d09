import pytest

from tests.keepalive.support import cold_pings
from tests.support.prefixes import markers
from warmcron.simulator.script import Say, tool_use, turns
from warmcron.simulator.tokens import text_of


@pytest.fixture(autouse=True)
def long_prefix(world):
    world.configure(system_tokens=12_000)


def prefix_ttls(calls):
    """The TTL of each call's last marker on the system text."""
    return [dict(markers(call))["system"] for call in calls]


@pytest.mark.parametrize(
    ("period", "span", "settled"), [("2m", "20m", "5m"), ("15m", "150m", "1h"), ("24h", "73h", "5m")]
)
async def test_one_occurrence_settles_the_prefix_and_children_stay_on_the_default(
    world, period, span, settled
):
    world.schedule('tools = ["delegate"]', when=f'every = "{period}"')
    parent = turns(Say(tool_use("delegate", tasks=[{"objective": "Dig."}])), Say("Done."))
    world.sim.model = lambda asked: Say("Dug.") if "Dig." in asked.first_text else parent(asked)
    async with world.daemon():
        await world.sleep(span)

    first, *later = world.calls[::3]
    assert prefix_ttls([first]) == ["1h"]
    assert set(prefix_ttls(later)) == {settled}
    assert prefix_ttls(world.calls[2::3]) == prefix_ttls(world.calls[::3])  # a session keeps its plan
    assert {ttl for child in world.calls[1::3] for _, ttl in markers(child)} == {"5m"}
    assert {dict(markers(call))["messages"] for call in world.calls} == {"5m"}
    assert not world.pings


async def test_a_decision_is_logged_with_its_figures(world):
    world.schedule(when='cron = "1 0 * * *"')
    async with world.daemon():
        await world.sleep("25h")
    (decision,) = (event.fields for event in world.events("cache.ttl.decided"))
    assert (decision["previous_ttl"], decision["ttl"], decision["recorded_uses"]) == ("1h", "5m", 1)
    for replay in (decision["recorded_usd"], decision["timetable_usd"]):
        assert float(replay["5m"]) / float(replay["1h"]) == pytest.approx(1.25 / 2)


async def test_the_ttl_follows_a_change_of_timetable_there_and_back(world):
    world.schedule(when='every = "2m"')
    settled = []
    async with world.daemon() as daemon:
        for period, span in [("2m", "50m"), ("15m", "70m"), ("24h", "47h")]:
            world.schedule(when=f'every = "{period}"')
            daemon.adopt(world.catalog())
            await world.sleep(span)
            settled += prefix_ttls(world.calls[-1:])
    assert settled == ["5m", "1h", "5m"]
    assert not cold_pings(world)


async def test_cheap_reads_do_not_make_a_quarter_hourly_prefix_flap(world):
    world.prices = None
    world.configure("[models.claude-sonnet-5-5]\ncache_read_per_mtok = 0.05", system_tokens=50_000)
    world.schedule(when='every = "15m"')
    async with world.daemon():
        await world.sleep("3h")
    assert set(prefix_ttls(world.calls)) == {"1h"}


async def test_one_run_by_hand_does_not_outweigh_the_timetable(world):
    world.schedule(when='cron = "1,16,31,46 * * * *"')
    async with world.daemon():
        await world.sleep("2m")
        await world.run()
    assert prefix_ttls(world.calls) == ["1h", "1h"]


async def test_daily_schedules_that_follow_each_other_decide_together(world):
    for hour in range(6):
        world.schedule(name=f"job{hour}", when=f'cron = "1 {hour} * * *"')
    async with world.daemon():
        await world.sleep("30h")
    assert prefix_ttls(world.calls[6:]) == ["1h"] * 6
    assert all(call.billed.cache_read for call in world.calls[7:])


async def test_fixed_never_moves_and_holds_the_bytes_that_it_shares(world):
    world.schedule('cache.policy = "fixed"', "fixed", 'cron = "1 0 * * *"')
    world.schedule(when='cron = "2 0 * * *"')
    async with world.daemon():
        await world.sleep("49h")
    assert prefix_ttls(world.calls) == ["1h"] * 6
    assert not world.pings


async def test_a_prefix_that_changes_every_time_stops_paying_for_an_hour(world):
    for edition in range(4):
        world.configure(f'[context]\nsystem = "{text_of(5000, str(edition))}"')
        world.schedule()
        await world.run()
    assert prefix_ttls(world.calls) == ["1h", "1h", "5m", "5m"]


async def test_a_model_without_a_one_hour_price_is_planned_on_five_minutes(world):
    prices = "input_per_mtok = 2\noutput_per_mtok = 10\ncache_read_per_mtok = 0.1\ncache_write_per_mtok = 2.5"
    world.configure(f"[models.plain]\n{prices}", system_tokens=12_000)
    world.schedule('model = "plain"', when='every = "15m"')
    async with world.daemon():
        await world.sleep("46m")
    assert prefix_ttls(world.calls) == ["5m"] * 3
    assert all(call.billed.cache_read for call in world.calls[1:])
    assert not cold_pings(world)


@pytest.mark.parametrize(("keys", "settled"), [("", "1h"), ("thinking = 2000", "5m")])
async def test_pings_that_the_api_refuses_are_no_reason_to_pay_for_an_hour(world, keys, settled):
    world.prices = None
    world.schedule(f'model = "claude-opus-4-6"\n{keys}', when='every = "3h"')
    async with world.daemon():
        await world.sleep("10h")
    assert prefix_ttls(world.calls) == ["1h", settled, settled]


async def test_a_schedule_that_no_daemon_fires_is_planned_without_pings(world):
    world.schedule(when='every = "3h"')
    for _ in range(3):
        await world.run()
        await world.sleep("3h")
    assert prefix_ttls(world.calls) == ["1h", "5m", "5m"]
