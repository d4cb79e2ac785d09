from datetime import timedelta

import pytest

from warmcron.errors import WarmcronError
from warmcron.runs.tools import waits
from warmcron.scheduling import control
from warmcron.simulator.script import Say, tool_use
from warmcron.store.records import Wait
from warmcron.store.states import WaitState


@pytest.fixture
def pushes(world):
    pushed = []
    world.configure("[runtime]\nmax_concurrent_runs = 1")
    world.tool("push", lambda n: pushed.append(n) or "pushed", approval="true")
    world.tool("phone", device="true")
    world.schedule('tools = ["push", "phone"]')
    world.script(Say(tool_use("push", n=1)), Say("Done."))
    return pushed


def result(world):
    return world.calls[-1].asked.results[0]


async def test_an_approved_call_runs_once_even_after_a_restart(world, pushes):
    async with world.daemon():
        await world.start()
        await world.sleep("10m")
    assert (world.occurrences()[0].status, pushes) == ("waiting", [])

    await world.answer()
    async with world.daemon():
        await world.sleep("1m")
    assert (world.occurrences()[0].status, pushes) == ("succeeded", [1])


async def test_a_waiting_run_leaves_its_worker_to_others(world, pushes):
    world.schedule(name="other")
    async with world.daemon():
        await world.start()
        await world.sleep("1s")
        assert (await world.run("other")).status == "succeeded"


async def test_a_denial_reaches_the_model_with_its_reason(world, pushes):
    async with world.daemon():
        await world.start()
        await world.sleep("1s")
        await world.answer(WaitState.DENIED, "Not on a Monday.")
        await world.sleep("1s")
    assert result(world).is_error
    assert "Not on a Monday." in result(world).text
    assert not pushes


@pytest.mark.parametrize(
    ("when", "limits", "lasts"),
    [
        ('every = "15m"', "", timedelta(hours=1)),
        ('every = "6h"', "", timedelta(hours=6, seconds=-30)),
        ('every = "7d"', 'run_time = "2h"', timedelta(hours=2, minutes=-10)),
        ('every = "6h"', 'approval_wait = "90s"', timedelta(seconds=90)),
    ],
)
async def test_an_unanswered_approval_expires_into_a_denial(world, pushes, when, limits, lasts):
    world.schedule(f'tools = ["push"]\n[limits]\n{limits}', when=when)
    await world.run()

    (wait,) = world.all(Wait)
    assert abs(wait.expires_at - wait.opened_at - lasts) < timedelta(seconds=1)
    assert "expired" in result(world).text
    assert not pushes
    with pytest.raises(WarmcronError, match="it is expired"):
        await world.do(lambda tx: waits.answer(tx, wait, WaitState.APPROVED))


async def test_an_approval_cannot_be_given_late_while_the_daemon_is_down(world, pushes):
    async with world.daemon():
        await world.start()
        await world.sleep("1s")
    await world.sleep("2d")
    with pytest.raises(WarmcronError, match="it is expired"):
        await world.answer()


async def test_a_device_call_is_answered_from_outside(world, pushes):
    world.script(Say(tool_use("phone")), Say("Done."))
    async with world.daemon():
        await world.start()
        await world.sleep("200s")
        with pytest.raises(WarmcronError, match="warmcron reply"):
            await world.answer(WaitState.APPROVED)
        await world.answer(WaitState.REPLIED, "Battery 80%")
        await world.sleep("1s")
    assert (result(world).text, result(world).is_error) == ("Battery 80%", False)


async def test_a_device_has_300_seconds(world, pushes):
    world.script(Say(tool_use("phone")), Say("Done."))
    await world.run()
    assert result(world).is_error
    assert (world.calls[1].started_at - world.calls[0].started_at).seconds == 300


async def test_cancelling_withdraws_the_request(world, pushes):
    async with world.daemon():
        await world.start()
        await world.sleep("1s")
    await world.do(lambda tx: control.cancel(tx, world.occurrences()[0]))
    assert world.occurrences()[0].status == "cancelled"
    assert world.all(Wait)[0].state == "withdrawn"


async def test_an_approval_that_expires_at_the_next_due_time_does_not_cost_that_time(world, pushes):
    world.schedule('tools = ["push"]', when='every = "6h"')
    async with world.daemon():
        await world.sleep("19h")
    assert [each.status for each in world.occurrences()] == ["succeeded", "succeeded", "waiting"]


async def test_a_run_whose_time_passed_in_an_outage_does_not_cost_todays(world, pushes):
    world.schedule('tools = ["push"]\n[limits]\napproval_wait = "2h"', when='cron = "0 7 * * *"')
    async with world.daemon():
        await world.sleep("8h")
    await world.sleep("24h")
    async with world.daemon():
        await world.sleep("1m")
    assert [each.status for each in world.occurrences()] == ["partial", "waiting"]
