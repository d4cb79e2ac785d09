from collections import Counter
from datetime import timedelta

import pytest

from tests.support.sinks import closed_port
from tests.support.world import START
from warmcron.scheduling import control
from warmcron.simulator.script import Broken, Fail, Say, in_order, tool_use
from warmcron.store.records import ScheduleState

FINE = Say("A whole answer, long enough to be broken in two.")


@pytest.fixture(autouse=True)
def a_schedule(world):
    world.expects_rejections = True
    world.configure()
    world.schedule()


@pytest.mark.parametrize(
    "fault",
    [
        *map(Fail, (408, 429, 500, 502, 504, 529)),
        *(Broken(FINE, how) for how in ("error_event", "early_end", "disconnect", "hang")),
    ],
    ids=lambda fault: str(getattr(fault, "status", None) or fault.how),
)
async def test_a_passing_fault_is_retried_with_the_same_bytes(world, fault):
    world.sim.model = in_order(fault, FINE)
    assert (await world.run()).status == "succeeded"
    first, second = world.calls
    assert first.asked.raw == second.asked.raw


async def test_retry_after_is_obeyed_by_every_run(world):
    world.schedule(name="other")
    world.sim.model = in_order(Fail(429, retry_after=120), FINE)
    async with world.daemon():
        await world.start()
        await world.sleep("1s")
        await world.run("other")
        await world.sleep("10s")
    first, *later = world.calls
    assert [120 <= (call.started_at - first.started_at).seconds < 130 for call in later] == [True, True]


async def test_unknown_events_are_ignored(world):
    world.script(Broken(FINE, "unknown_events"))
    assert (await world.run()).status == "succeeded"


@pytest.mark.parametrize(
    ("fault", "reason", "advice"),
    [
        (Fail(400), "provider_error", "400"),
        (Fail(401), "provider_error", "ANTHROPIC_API_KEY"),
        (Fail(404, message="model: claude-old"), "provider_error", "retired"),
        (Fail(402), "spend_limit", "402"),
        (Fail(429, error_code="enforced_spend_limit_reached"), "spend_limit", "429"),
        (Fail(400, message="You have reached your specified API usage limits."), "spend_limit", "limits"),
    ],
)
async def test_a_lasting_fault_gets_one_attempt_and_an_alert(world, fault, reason, advice):
    world.script(fault)
    occurrence = await world.run()
    assert (occurrence.status, occurrence.reason, len(world.calls)) == ("failed", reason, 1)
    assert advice in occurrence.detail
    assert len(world.events("alert.raised")) == 1


async def test_a_gateway_without_diagnostics_is_asked_without_them(world):
    refused = Fail(400, message="diagnostics: Extra inputs are not permitted")
    world.sim.model = lambda asked: refused if "diagnostics" in asked.body else FINE
    assert (await world.run()).status == "succeeded"


async def test_an_endless_outage_gets_a_bounded_number_of_attempts(world):
    world.script(Fail(529))
    occurrence = await world.run()
    assert (occurrence.status, occurrence.reason, occurrence.cost_usd) == ("failed", "provider_outage", 0)
    assert len(world.calls) <= 41


async def test_a_provider_that_cannot_be_reached_costs_nothing(world):
    world.schedule('[limits]\nrun_time = "20s"')
    with closed_port() as address:
        world.environ["ANTHROPIC_BASE_URL"] = f"http://{address}"
        occurrence = await world.run()
    assert (occurrence.status, occurrence.cost_usd) == ("failed", 0)
    assert "connection" in occurrence.detail


async def test_many_runs_ride_out_an_hours_outage_without_a_stampede(world):
    for n in range(30):
        world.schedule(name=f"job{n}", when='cron = "5 0 * * *"')
    back = START + timedelta(minutes=65)
    world.sim.model = lambda asked: FINE if world.clock.now() >= back else Fail(529)
    async with world.daemon():
        await world.sleep("80m")

    assert [each.status for each in world.occurrences()] == ["succeeded"] * 30
    refused = Counter(
        call.started_at.replace(second=0, microsecond=0) for call in world.calls if call.status != 200
    )
    assert max(list(refused.values())[2:]) <= 2


async def test_repeated_lasting_failures_pause_the_schedule_until_it_is_resumed(world):
    world.schedule(when='every = "10m"')
    world.script(Fail(404))
    async with world.daemon():
        await world.sleep("2h")
        assert len(world.calls) == 5
        assert [event.fields["topic"] for event in world.events("alert.raised")] == ["outcome", "pause"]

        world.script(FINE)
        await world.do(lambda tx: control.resume(tx, "job"))
        await world.sleep("10m")
    assert [each.status for each in world.occurrences()][-2:] == ["skipped", "succeeded"]


@pytest.mark.parametrize("fault", [Fail(402), Fail(529)])
async def test_outages_and_spend_limits_never_pause_it(world, fault):
    world.schedule(when='every = "2h"')
    world.script(fault)
    async with world.daemon():
        await world.sleep("16h")
    assert len([each for each in world.occurrences() if each.status == "failed"]) > 5
    assert world.all(ScheduleState)[0].paused is None


async def test_a_prompt_that_outgrows_the_window_keeps_its_work(world):
    world.tool()
    world.schedule('tools = ["work"]')
    world.script(
        Say("Found A.", tool_use("work")), Fail(400, message="prompt is too long: 9 tokens > 8 maximum")
    )
    occurrence = await world.run()
    assert (occurrence.status, occurrence.reason, occurrence.result) == (
        "partial",
        "context_window",
        "Found A.",
    )


async def test_an_hour_of_errors_in_mid_stream_does_not_eat_the_cap(world):
    back = START + timedelta(hours=1)
    world.sim.model = lambda asked: FINE if world.clock.now() >= back else Broken(FINE, "error_event")
    occurrence = await world.run()
    assert occurrence.status == "succeeded"
    assert occurrence.cost_usd < 0.25


async def test_the_wrap_up_is_retried_while_its_time_lasts(world):
    world.tool(timeout='"2h"')
    world.schedule('tools = ["work"]\n[limits]\nrun_time = "1h"')
    world.sim.model = in_order(Say(tool_use("work", seconds=7000)), Fail(529), Say("So far."))
    assert (await world.run()).result == "So far."
