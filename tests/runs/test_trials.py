"""A trial spends money under the caps, and changes nothing else."""

import anyio
import pytest

from tests.support.results import objections, report, stored_files
from tests.support.trials import last_opening, memory, remembering, trial
from warmcron.errors import UsageError
from warmcron.runs.batches.estimates import History
from warmcron.runs.lifecycle.on_finished import FAILURES_BEFORE_PAUSE
from warmcron.simulator.script import Fail, Say, finish, tool_use
from warmcron.store.records import (
    Alert,
    BatchStats,
    Delivery,
    Prefix,
    PrefixUser,
    ScheduleState,
    SourceState,
)
from warmcron.views.advice.report import advise
from warmcron.views.costs import costs
from warmcron.views.details import details
from warmcron.views.occurrences import Selection
from warmcron.views.overview import overview

LOUD = 'deliver = ["file://reports"]\ndeadman = "http://127.0.0.1:9/ping"\n'
HAIKU = "claude-haiku-5-5"


def lasting(world):
    """All that a schedule keeps from run to run, and all that it sends."""
    return [world.all(kind) for kind in (ScheduleState, SourceState, Alert, Delivery, PrefixUser, BatchStats)]


async def test_it_sees_what_a_real_run_would_and_leaves_memory_and_news_for_that_run(world):
    world.configure()
    world.schedule(
        'deliver = ["file://reports"]\ntools = ["remember"]\nsources = ["file://app.log"]\n'
        'gate = ["cat", "state"]\nonly_on_change = true\nready_within = "6h"'
    )
    log, state = world.root / "app.log", world.root / "state"
    log.write_text("old line\n")
    state.write_text("calm\n")
    world.script(remembering("first note"))
    await world.run()
    log.write_text("old line\nnew line\n")
    state.write_text("stormy\n")
    before = lasting(world)

    world.script(remembering("trial note"))
    tried = await trial(world)
    opening = last_opening(world)
    assert (tried.status, tried.result, tried.trial, objections(world)) == ("succeeded", "Done.", True, [])
    assert all(each in opening for each in ("first note", "new line", "stormy"))
    assert tried.cost_usd > 0
    assert lasting(world) == before

    await world.run()
    assert last_opening(world) == opening
    assert world.calls[-1].asked.tool_names == world.calls[-2].asked.tool_names
    assert memory(world) == "trial note"  # now from a real run of the same script


@pytest.mark.parametrize(
    ("toml", "reply", "status"),
    [
        ("", Say(finish("Done.")), "succeeded"),
        ("", Fail(401), "failed"),
        ("[limits]\nmodel_calls = 1", Say("So far."), "partial"),
        ('gate = ["sh", "-c", "exit 3"]', Say("Unused."), "failed"),
        ('sources = ["file://missing.txt"]', Say("No source."), "succeeded"),
    ],
)
async def test_however_it_ends_nobody_is_told_and_nothing_is_paused(world, toml, reply, status):
    world.configure()
    world.schedule(LOUD + toml)
    world.script(reply)
    for _ in range(FAILURES_BEFORE_PAUSE):
        assert (await trial(world)).status == status
    (state,), *rest = lasting(world)
    assert (state.failures, state.paused, rest) == (0, None, [[]] * len(rest))


async def test_its_success_clears_neither_failures_nor_an_alert_nor_the_status(world):
    world.configure()
    world.schedule('deliver = ["file://reports"]')
    world.script(Fail(401))
    failed = await world.run()
    before = lasting(world)
    world.script(Say("Fine."))
    await trial(world)
    await trial(world, failed)
    assert lasting(world) == before
    (shown,) = world.store.query(lambda tx: overview(tx, world.catalog().config, world.root)).schedules
    assert shown.last.occurrence_id == shown.last_run.occurrence_id == failed.id
    assert shown.today.spent_usd > 0


async def test_it_counts_against_the_caps_and_leaves_the_warning_to_a_real_run(world):
    world.configure()
    world.schedule(f"{LOUD}max_tokens = 1000\n[limits]\ncost_usd = 0.1\ndaily_usd = 0.1")
    world.script(Say("Done.", output_tokens=900))
    ended = [await trial(world) for _ in range(14)]
    assert (ended[0].status, ended[-1].status, ended[-1].reason) == ("succeeded", "skipped", "daily_usd")
    assert 0.08 < sum(each.cost_usd for each in ended) <= 0.1
    assert not world.all(Delivery)


async def test_it_and_its_children_may_read_and_nothing_more(world):
    world.configure()
    called = []
    world.tool("look", lambda: called.append("look") or "seen", read_only="true")
    world.tool("push", lambda: called.append("push") or "pushed", approval="true")
    world.tool("valve", device="true")
    world.schedule('tools = ["look", "push", "valve", "write_file", "shell", "delegate"]\nworkspace = "w"')
    calls = [tool_use(name) for name in ("look", "push", "valve")]
    calls += [tool_use("write_file", path="a", content="b"), tool_use("shell", command="touch b")]

    def model(asked):
        if asked.turn == 1 and "child agent" not in asked.first_text:
            return Say(tool_use("delegate", tasks=[{"objective": "Try."}]))
        return Say("Done.") if asked.turn else Say(*calls)

    world.sim.model = model
    assert (await trial(world)).status == "succeeded"
    assert called == ["look", "look"]
    assert ["is a trial" in each for each in objections(world)] == [True] * 8
    assert not [
        *world.root.glob("w/*"),
        *world.events("approval.requested"),
        *world.events("device.requested"),
    ]


async def test_a_read_that_needs_approval_waits_for_it_without_an_alert(world):
    world.configure()
    world.tool("look", read_only="true", approval="true")
    world.schedule(f'{LOUD}tools = ["look"]')
    world.script(Say(tool_use("look")), Say("Done."))
    async with anyio.create_task_group() as group:
        group.start_soon(trial, world)
        await world.sleep("1m")
        await world.answer()
    assert world.calls[-1].asked.results[0].text == "result 0"
    assert not world.all(Delivery)


async def test_its_files_and_data_are_kept_with_it_and_sent_nowhere(world):
    world.configure()
    world.schedule(f'{LOUD}workspace = "w"\nresult_schema = {{}}')
    (world.root / "w").mkdir()
    (world.root / "w/chart.csv").write_text("1,2")
    world.script(report(data={"n": 1}, files=["chart.csv"]))
    tried = await trial(world)
    assert (tried.data, stored_files(world.store, tried)) == ({"n": 1}, {"chart.csv": b"1,2"})
    assert not world.all(Delivery)


async def test_it_says_that_a_file_which_it_could_not_write_is_not_its_own(world):
    world.configure()
    world.schedule('tools = ["write_file"]')
    world.script(Say(tool_use("write_file", path="chart.csv", content="1,2")), report(files=["chart.csv"]))
    assert (await world.run()).detail is None
    assert (await trial(world)).detail.endswith("perhaps from an earlier run: chart.csv.")


async def test_a_gate_is_told_of_it_and_it_is_never_the_last_success(world):
    world.configure()
    world.schedule("""gate = ["sh", "-c", 'echo "trial=$WARMCRON_TRIAL last=$WARMCRON_LAST_SUCCESS."']""")
    await trial(world)
    assert "trial=1 last=." in last_opening(world)
    await world.run()
    assert "trial= last=." in last_opening(world)


@pytest.mark.parametrize("overlap", ["skip", "queue", "replace"])
async def test_it_neither_waits_for_real_runs_nor_holds_them_up(world, overlap):
    world.configure("[runtime]\nmax_concurrent_runs = 1", system_tokens=3000)
    world.schedule(f'overlap = "{overlap}"', when='every = "5m"')
    world.script(Say("Done.", seconds=120, first_token_seconds=15))
    async with world.daemon():
        await world.sleep("265s")
        before = await trial(world)  # from 5 seconds before a due time, on the same cold prefix
        during = await trial(world)  # while that due time's run ends
        await world.sleep("70s")
        beside = await trial(world)
        await world.sleep("1m")
    real = [each for each in world.occurrences() if not each.trial]
    assert [each.status for each in (before, during, beside, *real)] == ["succeeded"] * 5
    for each in (before, during, beside, *real):
        assert round((each.ended_at - each.scheduled_for).total_seconds()) == 120


async def test_the_planners_the_advice_and_the_reports_learn_nothing_from_it(world):
    world.prices = None
    world.configure(system_tokens=3000)
    world.tool("look", read_only="true")
    world.schedule('tools = ["look"]\nready_within = "6h"')
    for _ in range(6):
        await world.run()

    def learnt(tx):
        (spent,) = costs(tx, Selection())
        prefixes = [(each.id, each.ttl, each.uses) for each in tx.where(Prefix) if each.uses]
        advice = advise(tx, world.catalog())
        return History.of(tx, "job"), prefixes, advice, spent.occurrences, spent.calls_per_occurrence

    before = world.store.query(learnt), lasting(world)
    world.script(Say(tool_use("look")), Say(tool_use("look", n=1)), Say("Done."))
    for options in ({}, {"model": HAIKU}, {"effort": "low"}) * 3:
        await world.sleep("11m")
        await trial(world, **options)
    assert (world.store.query(learnt), lasting(world)) == before
    (spent,) = world.store.query(lambda tx: costs(tx, Selection()))
    assert {each.cache_source: each.attempts for each in spent.sources} == {"scheduled": 6, "trial": 27}
    real = await world.run()
    assert world.store.query(lambda tx: details(tx, real.id)).usual.occurrences == 6


async def test_it_does_not_stop_the_pings_that_keep_the_real_prefix_warm(world):
    world.prices = None
    world.configure(system_tokens=20_000)
    world.schedule(when='every = "3h"')
    async with world.daemon():
        await world.sleep("13h")
        await trial(world, model=HAIKU)
        tried = world.calls[-1]
        await world.sleep("3h")
    assert tried.billed.cache_write_5m > tried.billed.cache_write_1h == 0
    assert {each.asked.body["model"] for each in world.pings} == {"claude-sonnet-5-5"}
    assert world.calls[-1].billed.cache_read > 20_000


async def test_it_takes_another_model_and_effort_and_drops_thinking_that_the_model_refuses(world):
    world.prices = None
    world.configure()
    world.schedule('thinking = "between_tools"\neffort = "high"')
    await trial(world, effort="low")
    await trial(world, model=HAIKU)
    await world.run()
    bodies = [each.asked.body for each in world.calls]
    assert [(each["model"], each["output_config"]["effort"], "thinking" in each) for each in bodies] == [
        ("claude-sonnet-5-5", "low", True),
        (HAIKU, "high", False),
        ("claude-sonnet-5-5", "high", True),
    ]
    with pytest.raises(UsageError, match=f"--model: .* has no price.*{HAIKU}"):
        await trial(world, model="claude-haiku-55")


async def test_a_question_about_it_is_answered_and_changes_nothing_either(world):
    world.configure()
    world.schedule(f'{LOUD}tools = ["remember"]')
    tried = await trial(world)
    before = lasting(world)
    world.script(Say("Unused."), Say(tool_use("remember", text="x")), Say("Because."))
    assert (await world.ask(tried, "Why?")).outcome.result == "Because."
    assert lasting(world) == before
