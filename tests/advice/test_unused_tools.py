from decimal import Decimal
from functools import partial

import pytest

from tests.advice import support
from tests.advice.support import LONG, by_hand, follow, monthly_bill, report
from tests.web.support import on_both_databases
from warmcron.scheduling import control
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.simulator.tokens import text_of
from warmcron.tools.tool import Output
from warmcron.views.advice import report as reports

advice = partial(support.advice, kind="unused_tools")
BOTH = 'tools = ["work", "spare"]\n'
WORKS = (Say(tool_use("work")), Say(tool_use("work", n=1)), Say(finish("Done.")))
near = partial(pytest.approx, rel=Decimal("0.1"))


def declare(world, toml="", system_tokens=3000):
    world.configure(toml, system_tokens)
    world.tool()
    world.tool("spare", description=LONG)
    world.script(*WORKS)


@pytest.mark.parametrize(
    ("period", "policy", "system_tokens"),
    [("20m", "auto", 3000), ("2h", "auto", 3000), ("1h", "off", 3000), ("20m", "auto", 0)],
)
async def test_dropping_an_unused_tool_saves_what_was_named(world, period, policy, system_tokens):
    declare(world, system_tokens=system_tokens)
    world.schedule(f'{BOTH}cache.policy = "{policy}"', when=f'every = "{period}"')
    before = await monthly_bill(world, period)
    found = advice(world)
    if not system_tokens:  # the rest is too short to cache, so the spare tool pays for itself
        assert not found
        world.schedule('tools = ["work"]', when=f'every = "{period}"')
        assert await monthly_bill(world, period) > before
        return
    (one,) = found
    (edit,) = one.edits
    assert (edit.place, edit.old, edit.new) == ("schedules/job.toml:4", BOTH.strip(), 'tools = ["work"]')
    follow(world.root, one.edits)
    assert not advice(world)
    assert one.usd_per_month == near(before - await monthly_bill(world, period))
    assert not advice(world)


async def test_schedules_that_share_a_prefix_are_changed_together(world):
    declare(world, f"[defaults]\n{BOTH}", 20_000)
    world.schedule(name="a", when='cron = "10 * * * *"')
    world.schedule(name="b", when='cron = "50 * * * *"')
    before = await monthly_bill(world, "1h")
    (one,) = advice(world)
    assert (one.schedules, [each.place for each in one.edits]) == (["a", "b"], ["config.toml:2"])
    assert advice(world, name="b") == [one]
    follow(world.root, one.edits)
    assert one.usd_per_month == near(before - await monthly_bill(world, "1h"))


def only_b_calls_spare(asked):
    return Say(tool_use("spare")) if "Do the b" in asked.first_text and not asked.turn else WORKS[asked.turn]


async def test_no_schedule_is_told_to_leave_a_prefix_that_another_keeps_warm(world):
    declare(world, f"[defaults]\n{BOTH}", 20_000)
    world.sim.model = only_b_calls_spare
    world.schedule(name="a", when='cron = "10 */2 * * *"')
    world.schedule(name="b", when='cron = "20,50 * * * *"')
    before = await monthly_bill(world, "2h")
    assert report(world).judged == 2
    assert not advice(world)
    world.schedule('tools = ["work"]', name="a", when='cron = "10 */2 * * *"')
    assert await monthly_bill(world, "2h", measured=3) > before


async def test_a_schedule_leaves_a_prefix_that_is_cold_for_it_in_any_case(world):
    declare(world, f'[defaults]\n{BOTH}cache.policy = "fixed"', 20_000)
    world.sim.model = only_b_calls_spare
    world.schedule(name="a", when='cron = "20 */3 * * *"')
    world.schedule(name="b", when='cron = "50 1-23/3 * * *"')
    before = await monthly_bill(world, "3h")
    (one,) = advice(world)
    assert [each.place for each in one.edits] == ["schedules/a.toml:1, as a new line"]
    follow(world.root, one.edits)
    assert one.usd_per_month == near(before - await monthly_bill(world, "3h", 1, 2))


async def test_due_times_that_are_skipped_do_not_count_towards_the_month(world):
    declare(world)
    world.tool("slow", timeout='"1h"')
    world.script(Say(tool_use("slow", seconds=1500)), Say(finish("Done.")))
    world.schedule('tools = ["slow", "spare"]', when='every = "10m"')
    before = await monthly_bill(world, "30m")
    (one,) = advice(world)
    follow(world.root, one.edits)
    assert one.usd_per_month == near(before - await monthly_bill(world, "30m"))


@pytest.mark.parametrize(("when", "period"), [('cron = "*/20 * * * *"', "20m"), ('cron = "0 7 * * *"', "1d")])
async def test_runs_by_hand_are_priced_as_the_timetable_would_run_them(world, when, period):
    declare(world)
    world.schedule(BOTH, when=when)
    await by_hand(world)
    (one,) = advice(world)
    before = await monthly_bill(world, period, 3, 1)
    follow(world.root, one.edits)
    assert one.usd_per_month == near(before - await monthly_bill(world, period, 3, 1))


async def test_advice_waits_for_enough_runs_and_lasts_while_the_definition_does(world):
    declare(world)
    world.schedule(BOTH, when='every = "1h"')
    await by_hand(world, 9)
    assert report(world).judged == 0
    await by_hand(world, 1)
    assert [each.runs for each in advice(world)] == [10]
    for edit, stays in [
        ('deliver = ["file://reports"]\nlimits.monthly_usd = 9', True),
        ('system = "Be brief."', False),
        ('effort = "low"', False),
        ("enabled = false", False),
        ("", True),
    ]:
        world.schedule(BOTH + edit, when='every = "1h"')
        assert bool(advice(world)) == stays, edit
    world.schedule(f'{BOTH}effort = "low"', when='every = "1h"')
    await world.run()  # an experiment, which is then undone
    world.schedule(BOTH, when='every = "1h"')
    assert [each.runs for each in advice(world)] == [10]
    await world.do(lambda tx: control.pause(tx, "job"))
    assert not advice(world)


async def test_four_weekly_runs_are_enough(world):
    declare(world)
    world.schedule(BOTH, when='every = "7d"')
    for _ in range(4):
        assert not advice(world)
        await world.run()
        await world.sleep("7d")
    assert advice(world)


@on_both_databases
async def test_one_call_long_ago_keeps_a_tool(world):
    declare(world)
    world.tool("rare", lambda: Output("\0", is_error=True), description=LONG)
    world.schedule('tools = ["rare", "work", "spare"]', when='every = "1h"')
    world.script(Say(tool_use("rare")), Say(finish("Done.")))
    await world.run()
    world.script(Say(tool_use("work"), finish("Done.")))
    await by_hand(world, 21)
    (one,) = advice(world)
    assert one.edits[0].new == 'tools = ["rare", "work"]'


async def test_a_call_under_an_earlier_definition_does_not(world):
    declare(world)
    world.schedule(f'{BOTH}system = "Use everything."', when='every = "1h"')
    world.script(Say(tool_use("spare")), Say(finish("Done.")))
    await world.run()
    world.schedule(BOTH, when='every = "1h"')
    world.script(*WORKS)
    await by_hand(world)
    assert advice(world)


async def test_runs_that_fail_before_their_work_prove_nothing(world):
    declare(world)
    world.schedule(BOTH, when='every = "1h"')
    world.script(Say(finish("The site is down.", "failed")))
    await by_hand(world)
    assert not advice(world)


async def test_tools_that_are_named_deferred_used_by_a_child_or_the_providers_own_are_kept(world):
    declare(world)
    for name in ("page_oncall", "later"):
        world.tool(name, description=LONG)
    kept = '"web_search", "delegate", "page_oncall", "later", "work"'
    world.schedule(
        f'tools = [{kept}, "spare"]\nsystem = "In a fire, use page_oncall."\noptions.deferred = ["later"]',
        when='every = "1h"',
    )

    def model(asked):
        first = (
            tool_use("work")
            if "child agent" in asked.first_text
            else tool_use("delegate", tasks=[{"objective": "Work."}])
        )
        return Say(finish("Done.") if asked.turn else first)

    world.sim.model = model
    await by_hand(world)
    assert advice(world)[0].edits[0].new == f"tools = [{kept}]"


async def test_only_the_dearest_schedules_are_read_and_the_rest_on_request(world, monkeypatch):
    monkeypatch.setattr(reports, "MOST_SCHEDULES", 1)
    declare(world)
    world.schedule(BOTH, "cheap", when='every = "1h"')
    world.schedule(f'{BOTH}effort = "high"\nsystem = "{text_of(20_000)}"', "dear", when='every = "1h"')
    for name in ("cheap", "dear"):
        await by_hand(world, name=name)
    assert ([each.schedules for each in advice(world)], report(world).unread) == ([["dear"]], 1)
    assert [each.schedules for each in advice(world, name="cheap")] == [["cheap"]]
