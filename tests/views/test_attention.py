"""The one rule for what needs attention, which `status` and the web page share."""

from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support.world import START
from warmcron.daemon.reload import reloading
from warmcron.simulator.script import Fail, Say, finish
from warmcron.store.records import Occurrence
from warmcron.store.states import Reason, Status
from warmcron.views.attention import concerns
from warmcron.views.overview import NodeView, overview

pytestmark = pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)


def told(world, config=None, **changes):
    config = config or world.catalog().config

    def read(tx):
        shown = replace(overview(tx, config, world.store.state_dir), **changes)
        return [each.text for each in concerns(shown, tx.now, tx.mask)]

    return world.store.query(read)


def ended(minute, status, reason=None):
    due = START + timedelta(minutes=minute)
    return Occurrence(
        id=f"{minute:016x}", schedule_id="job", scheduled_for=due, status=status, reason=reason, ended_at=due
    )


FAILED = (Status.FAILED, Reason.AGENT_FAILED)
GATED = (Status.SKIPPED, Reason.GATE)


@pytest.mark.parametrize(
    ("endings", "expected"),
    [
        ([FAILED, GATED, GATED], ["job: failed (agent_failed)."]),
        (
            [FAILED, (Status.SKIPPED, Reason.OVERLAP)],
            ["job: failed (agent_failed).", "job: skipped (overlap)."],
        ),
        ([FAILED, (Status.QUIET, None), GATED], []),
        ([(Status.FAILED, Reason.GATE_FAILED), GATED], []),
        ([GATED], []),
    ],
)
async def test_a_failure_needs_attention_until_a_run_goes_well(world, endings, expected):
    world.configure()
    world.schedule()
    async with world.daemon():
        await world.do(lambda tx: tx.add_all([ended(at, *each) for at, each in enumerate(endings)]))
    assert told(world) == expected


async def test_a_long_cause_is_cut_to_one_short_line(world):
    world.configure()
    world.schedule()
    world.script(Say(finish("It broke.\nAnd then " * 500, "failed")))
    await world.run()
    (text,) = told(world)
    assert "It broke. And then" in text
    assert len(text) < 250


async def test_a_message_needs_attention_only_while_it_is_stuck(world):
    world.configure()
    world.schedule('deliver = ["file://reports/daily"]')
    (world.root / "reports").write_text("a file, where the folder belongs")
    async with world.daemon():
        await world.run()
        await world.sleep("5s")
        assert told(world) == ["The outbox has 1 message that did not go out in time."]
        (world.root / "reports").unlink()
        await world.sleep("1h")
        assert told(world) == []


async def test_an_alert_that_is_lost_needs_attention_for_a_while(world):
    world.configure('[runtime]\nnotify = ["file://alerts/all"]')
    world.schedule()
    world.script(Fail(401))
    (world.root / "alerts").write_text("a file, where the folder belongs")
    async with world.daemon():
        await world.run()
        await world.sleep("25h")
        assert "1 alert could not be delivered." in told(world)
        await world.sleep("2d")
        assert "1 alert could not be delivered." not in told(world)


async def test_an_edit_that_the_daemon_did_not_take_up_needs_attention(world):
    world.configure()
    world.schedule()
    config = world.catalog().config
    async with world.daemon(reloading(world.environ)):
        world.schedule('tools = ["no_such_tool"]')
        await world.sleep("1h")
        assert told(world, config) == [
            "The daemon refused an edit to the config, and runs the last good one."
        ]
        world.schedule()
        world.configure("[web]\nenabled = false")
        await world.sleep("1h")
        assert told(world, config) == ["A change to web needs a restart."]
    assert told(world, config) == []


async def test_a_cap_and_a_node_that_differs_are_named(world):
    world.configure()
    world.schedule("[limits]\nmonthly_usd = 0")
    assert told(world, nodes=[NodeView("north", True, START, config_differs=True)]) == [
        "The config on north differs from that on the oldest daemon.",
        "job has spent $0.00 of $0 this month.",
    ]
