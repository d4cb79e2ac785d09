"""What reaches the operator, and how often. The senders have tests of their own."""

import pytest

from warmcron.simulator.script import Say, finish, in_order, tool_use

REPORT, QUIET, BLOCKED = (Say(finish("Text.", status)) for status in ("report", "quiet", "failed"))


@pytest.fixture(autouse=True)
def two_folders(world):
    world.configure('[runtime]\nnotify = ["file://alerts"]')
    world.schedule('deliver = ["file://reports"]')


def texts(world, folder):
    return [path.read_text() for path in (world.root / folder).rglob("*.*")]


@pytest.mark.parametrize("text", ["NO_REPLY", "quiet", "[SILENT]"])
async def test_the_text_of_a_report_never_controls_its_delivery(world, text):
    world.script(Say(finish(text)))
    await world.run()
    assert [each.strip() for each in texts(world, "reports")] == [text]


async def test_a_quiet_run_sends_nothing_whatever_else_it_says(world):
    world.script(Say("Nothing new, by the way.", finish("Still fine.", "quiet")))
    assert (await world.run()).status == "quiet"
    assert texts(world, "reports") == texts(world, "alerts") == []


async def test_trouble_is_told_once_per_change_of_state(world):
    world.sim.model = in_order(BLOCKED, BLOCKED, BLOCKED, QUIET, QUIET, BLOCKED)
    for _ in range(6):
        await world.run()
    assert [event.fields["state"] for event in world.events("alert.raised")] == [
        "failed: agent_failed",
        "fine",
        "failed: agent_failed",
    ]
    assert (len(texts(world, "alerts")), texts(world, "reports")) == (3, [])


async def test_without_notify_trouble_goes_to_the_schedules_own_targets(world):
    world.configure()
    world.script(BLOCKED)
    await world.run()
    (alert,) = texts(world, "reports")
    assert "agent_failed" in alert


async def test_a_partial_result_is_delivered_and_its_limit_told(world):
    world.schedule('deliver = ["file://reports"]\n[limits]\nmodel_calls = 1')
    world.script(REPORT)
    await world.run()
    assert [each.strip() for each in texts(world, "reports")] == ["Text."]
    assert "model_calls" in texts(world, "alerts")[0]


async def test_a_cap_that_is_mostly_spent_is_told_once_a_period(world):
    world.schedule("max_tokens = 4000\n[limits]\ndaily_usd = 1")
    world.script(Say("Done.", output_tokens=4000))
    for _ in range(22):
        await world.run()
    (warning,) = texts(world, "alerts")
    assert "of daily_usd = $1.00" in warning


async def test_an_approval_request_says_how_to_answer_it(world):
    world.tool("push", approval="true")
    world.schedule('tools = ["push"]')
    world.script(Say(tool_use("push", n=1)), REPORT)
    async with world.daemon():
        await world.start()
        await world.sleep("1s")
        (request,) = texts(world, "alerts")
        assert f"warmcron approve {(await world.answer()).id}" in request
