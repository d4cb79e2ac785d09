"""Runs with `ready_within`. The world checks after each test that the ledger equals the provider's bill."""

from datetime import timedelta
from decimal import Decimal

import anyio
import pytest

from tests.support.prefixes import markers
from tests.support.world import SONNET
from warmcron.cache.counterfactual import Baseline
from warmcron.scheduling import control
from warmcron.simulator.batches import NEVER, Batching
from warmcron.simulator.script import Fail, Say, finish, in_order, tool_use
from warmcron.simulator.tokens import text_of
from warmcron.store import retention
from warmcron.store.records import Account, Attempt, Batch, BatchStats, Occurrence, Session
from warmcron.store.states import AttemptState, Reason, Status, WaitKind
from warmcron.views.conversations import request_body
from warmcron.views.costs import costs
from warmcron.views.occurrences import Selection
from warmcron.views.outlook import outlooks

DAILY = 'cron = "1 0 * * *"'  # half a minute after the world starts
HOUR = timedelta(hours=1)


def set_up(world, calls=4, toml="", within="6h", when=DAILY, output=1000):
    world.configure(system_tokens=4000)
    world.tool(function=lambda n=0, seconds=0: text_of(500, str(n)))
    tools = "" if "tools" in toml else 'tools = ["work"]\n'
    world.schedule(f'ready_within = "{within}"\n{tools}{toml}', when=when)
    steps = [Say(tool_use("work", n=n), output_tokens=output, seconds=10) for n in range(calls - 1)]
    world.script(*steps, Say(finish("Done."), output_tokens=output, seconds=10))


async def play(world, duration="7h"):
    async with world.daemon():
        await world.sleep(duration)
    return world.occurrences()[0]


def routes(world):
    return [event.fields["route"] for event in world.events("batch.planned")]


def batched(world):
    return [call.is_batched for call in world.calls]


def took(occurrence):
    return occurrence.ended_at - occurrence.scheduled_for


async def cancel(world):
    await world.do(lambda tx: control.cancel(tx, tx.get(Occurrence, world.occurrences()[0].id)))


async def test_a_run_that_can_wait_pays_half_and_holds_no_worker(world):
    set_up(world)
    async with world.daemon():
        await world.sleep("2m")
        (session,), (attempt,) = world.all(Session), world.all(Attempt)
        assert (session.status, session.waits_for, session.wake_at) == (Status.WAITING, WaitKind.BATCH, None)
        assert (attempt.state, attempt.owner, attempt.batch_id) == (
            AttemptState.OPEN,
            None,
            *world.sim.batches,
        )
        assert {each.reserved for each in world.all(Account)} == {attempt.reserved_usd}
        await world.sleep("1h")

    (done,) = world.occurrences()
    assert (done.status, done.result, done.model_calls) == (Status.SUCCEEDED, "Done.", 4)
    assert batched(world) == [True] * 4
    assert done.cost_usd == world.sim.billed.cost(SONNET) / 2
    assert all(call.billed.cache_read > 4000 for call in world.calls[1:])
    assert {ttl for call in world.calls for _, ttl in markers(call)} == {"5m"}
    assert not world.pings
    assert not world.all(Batch)
    assert world.store.query(lambda tx: request_body(tx, done.id, 2)) == world.calls[1].asked.raw


async def test_the_ttl_follows_the_measured_latency_for_every_schedule_of_the_model(world):
    set_up(world, calls=12)
    world.schedule('ready_within = "6h"\ntools = ["work"]', "later", 'cron = "0 8 * * *"')
    world.sim.batching.latency = 600
    await play(world, "15h")

    first, *rest = ({ttl for _, ttl in markers(call)} for call in world.calls)
    assert all(batched(world))
    assert (first, rest) == ({"5m"}, [{"1h"}] * 23)
    assert [call.billed.cache_read > 0 for call in world.calls[12:]] == [False] + [True] * 11
    assert all(each.cost_usd <= each.reserved_usd for each in world.all(Attempt))


@pytest.mark.parametrize("switches", [{"latency": NEVER}, {"latency": NEVER, "expiry": 3600}])
async def test_a_batch_that_never_runs_is_free_and_the_result_is_on_time(world, switches):
    set_up(world)
    vars(world.sim.batching).update(switches)
    done = await play(world, "25h")

    assert done.status is Status.SUCCEEDED
    assert HOUR < took(done) < 6 * HOUR
    assert routes(world)[1] == "batch_late"
    assert not any(batched(world))
    assert not any(each.estimated for each in world.all(Attempt))


async def test_a_run_goes_live_part_way_where_its_batches_would_make_it_late(world):
    set_up(world, calls=40, within="1h", output=300)
    done = await play(world, "2h")

    assert done.status is Status.SUCCEEDED
    assert took(done) < HOUR
    assert batched(world) == sorted(batched(world), reverse=True)
    assert len(set(batched(world))) == 2
    assert [event.fields["cause"] for event in world.events("cache.miss")] == ["batch"]


@pytest.mark.parametrize(
    ("toml", "when"), [('limits.run_time = "2h"', DAILY), ("", 'cron = "1 */2 * * *"')], ids=["time", "next"]
)
async def test_batches_cost_a_run_neither_its_run_time_nor_its_next_due_time(world, toml, when):
    set_up(world, toml=toml, when=when, output=3000)
    world.sim.batching.latency = NEVER
    done = await play(world, "5h")

    assert world.sim.batches
    assert took(done) < 2 * HOUR
    assert {each.status for each in world.occurrences()} == {Status.SUCCEEDED}


async def test_a_late_batch_whose_cancel_loses_the_race_is_used_and_not_bought_again(world):
    set_up(world, calls=1)
    vars(world.sim.batching).update(latency=NEVER, cancel_loses=True)
    done = await play(world)

    assert (done.status, batched(world)) == (Status.SUCCEEDED, [True])
    assert world.events("batch.cancelled")


async def test_a_batch_that_is_slow_to_cancel_delays_no_result_and_is_charged_when_it_ends(world):
    set_up(world, calls=1)
    vars(world.sim.batching).update(latency=NEVER, cancel_loses=True, cancel_seconds=3 * 3600)
    async with world.daemon():
        await world.sleep("6h")
        (before,) = world.occurrences()
        assert (before.status, batched(world)) == (Status.SUCCEEDED, [False])
        assert await world.do(lambda tx: retention.prune_runs(tx, tx.now)) == 0
        await world.sleep("4h")

    assert batched(world) == [False, True]
    assert world.occurrences()[0].cost_usd == world.sim.bill(SONNET) > before.cost_usd
    (report,) = world.store.query(lambda tx: costs(tx, Selection()))
    assert report.comparison.baseline_usd[Baseline.ALL_5M] == pytest.approx(
        before.cost_usd, rel=Decimal("0.02")
    )


async def test_a_batch_that_the_provider_has_lost_is_in_the_end_charged_as_an_estimate(world):
    set_up(world, calls=1, when="at = 2027-01-04T00:01:00")
    world.sim.batching.latency = NEVER
    async with world.daemon():
        await world.sleep("2m")
        world.sim.batches.clear()
        await world.sleep("32h")

    lost, live = sorted(world.all(Attempt), key=lambda each: each.id)
    assert took(world.occurrences()[0]) < 6 * HOUR
    assert (lost.estimated, lost.cost_usd, live.estimated) == (True, lost.reserved_usd, False)
    assert "404" in world.events("batch.left")[0].fields["detail"]
    (told,) = world.events("batch.poll.failed")
    assert "404" in told.fields["detail"]
    assert told.timestamp < lost.started_at + timedelta(minutes=5)


async def test_a_run_that_is_cancelled_while_it_tries_batches_gives_up_its_turn(world):
    set_up(world, calls=10, output=200)
    world.configure(system_tokens=20_000)
    world.tool()
    world.schedule('ready_within = "6h"\ntools = ["work", "remember"]', "later", when='cron = "30 0 * * *"')
    world.sim.batching.latency = NEVER
    async with world.daemon():
        await world.sleep("2m")
        await cancel(world)
        await world.sleep("30m")
    assert routes(world) == ["learning", "learning"]


@pytest.mark.parametrize("loses", [False, True])
async def test_a_cancelled_run_cancels_its_batch_and_pays_what_the_provider_bills(world, loses):
    set_up(world)
    vars(world.sim.batching).update(cancel_loses=loses, cancel_seconds=20)
    async with world.daemon():
        await world.sleep("1m")
        await cancel(world)
        await world.sleep("1m")

    (done,), (batch,) = world.occurrences(), world.sim.batches.values()
    assert batch.cancelled_at
    assert (done.status, done.cost_usd > 0) == (Status.CANCELLED, loses)
    assert done.cost_usd == world.sim.bill(SONNET)
    assert not world.all(Batch)


async def test_a_cancel_during_the_submission_waits_for_the_id_and_cancels_the_batch(world):
    set_up(world)
    world.sim.batching.confirm_seconds = 40
    async with world.daemon():
        await world.sleep("40s")
        await cancel(world)
        await world.sleep("5m")

    assert [(each.status, each.cost_usd) for each in world.occurrences()] == [(Status.CANCELLED, 0)]
    assert not world.calls


async def test_a_batch_whose_id_never_came_is_charged_as_an_estimate(world):
    set_up(world, calls=1)
    world.sim.batching.confirm_seconds = 3600
    async with world.daemon():
        await world.sleep("1m")
        world.sim.batching.confirm_seconds = 0
        await world.sleep("10m")

    unknown, answered = sorted(world.all(Attempt), key=lambda each: each.id)
    assert (unknown.estimated, unknown.cost_usd, answered.estimated) == (True, unknown.reserved_usd, False)
    assert world.occurrences()[0].status is Status.SUCCEEDED


async def test_a_cancel_while_no_daemon_runs_reaches_the_batch_at_the_next_start(world):
    set_up(world)
    world.sim.batching.latency = NEVER
    await play(world, "1m")
    await cancel(world)
    done = await play(world, "1m")

    assert (done.status, done.cost_usd) == (Status.CANCELLED, 0)
    assert all(each.ended_at for each in world.sim.batches.values())


async def test_a_batch_that_ended_while_no_daemon_ran_is_collected_however_late(world):
    set_up(world)
    await play(world, "1m")
    await world.sleep("8h")
    done = await play(world, "10m")

    assert done.status is Status.SUCCEEDED
    assert batched(world) == [True, False, False, False]
    assert world.all(BatchStats)[0].latencies == (pytest.approx(130, abs=1),)


async def test_an_endpoint_without_batches_is_asked_once_a_day_and_its_runs_go_live(world):
    set_up(world, when='cron = "1 */8 * * *"')
    world.sim.batching.offered = False
    await play(world, "23h")

    assert [each.status for each in world.occurrences()] == [Status.SUCCEEDED] * 3
    assert routes(world)[1:] == ["not_offered"] * 3
    assert [event.fields["cost_usd"] for event in world.events("model.attempt.failed")] == ["0"]
    assert [event.fields["assumption"] for event in world.events("endpoint.failed")] == ["batches"]


@pytest.mark.parametrize(
    ("errors", "sent"),
    [([Fail(529)], [True] * 2), ([Fail(529)] * 3, [True] * 3 + [False]), ([Fail(400)], [True, False])],
)
async def test_a_batch_that_fails_is_tried_again_and_then_sent_live(world, errors, sent):
    set_up(world)
    world.expects_rejections = True
    world.sim.model = in_order(*errors, Say(finish("Done.")))
    done = await play(world)

    assert (done.status, batched(world)) == (Status.SUCCEEDED, sent)


async def test_searches_are_not_discounted_and_their_passes_are_not_taken_for_context(world):
    set_up(world, toml='tools = ["work", "web_search"]\nlimits.cost_usd = 20')
    search = {
        "type": "server_tool_use",
        "id": "srvtoolu_1",
        "name": "web_search",
        "input": {"query": "tides"},
    }
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    usage = {"cache_read_input_tokens": 900_000, "server_tool_use": {"web_search_requests": 5}}
    world.script(Say(search, found, tool_use("work"), usage=usage), Say(finish("Done.")))
    done = await play(world)

    assert (done.status, batched(world)) == (Status.SUCCEEDED, [True, True])
    assert done.cost_usd == world.sim.bill(SONNET)
    assert world.sim.billed.web_searches == 5
    assert all(each.cost_usd <= each.reserved_usd for each in world.all(Attempt))
    assert not world.events("context.rewritten")


async def test_a_model_whose_api_has_no_batches_is_never_sent_one(world):
    set_up(world, toml='model = "local"')
    table = 'provider = "openai"\nbase_url = "http://127.0.0.1:9/v1"\ninput_per_mtok = 1\noutput_per_mtok = 1'
    world.configure(f"[models.local]\n{table}")
    world.tool()
    catalog = world.catalog()
    (outlook,) = world.store.query(lambda tx: outlooks(tx, catalog, {"job": []}, world.clock.now()))

    assert outlook.batch_plan == "Calls go live: the model's endpoint has no batches."


async def test_a_wrap_up_is_batched_too(world):
    set_up(world, calls=9, toml="limits.model_calls = 5")
    done = await play(world)

    assert (done.status, done.reason) == (Status.PARTIAL, Reason.MODEL_CALLS)
    assert batched(world) == [True] * 5
    assert world.calls[-1].billed.cache_read > 4000


async def test_a_cap_holds_and_a_wrap_up_whose_batch_is_late_can_still_go_live(world):
    set_up(world, calls=60, toml="limits.cost_usd = 0.2", within="12h")
    scripted = world.sim.model

    async def stall_the_wrap_up():
        while not any(each.progress.wrap_up for each in world.all(Session)):  # noqa: ASYNC110
            await anyio.sleep(60)
        (batch,) = (each for each in world.sim.batches.values() if not each.ended_at)
        batch.cancel(world.clock.now())

    world.sim.model = lambda asked: (
        Say(finish("So far.")) if "cost_usd" in asked.last_text else scripted(asked)
    )
    async with world.daemon():
        await stall_the_wrap_up()
        await world.sleep("1h")

    (done,) = world.occurrences()
    assert (done.reason, done.result) == (Reason.COST_USD, "So far.")
    assert done.cost_usd <= Decimal("0.2")
    assert batched(world)[-2:] == [True, False]


async def test_batches_leave_room_under_a_shared_cap_for_other_runs(world):
    names = [f"job{n}" for n in range(8)]
    world.sim.batching.latency = NEVER
    for name in names:
        world.schedule('ready_within = "6h"', name, DAILY)
    world.configure("[budget]\ndaily_usd = 1")
    world.script(Say(finish("Done.")))
    async with world.daemon():
        await world.sleep("30m")
        assert 0 < len(world.sim.batches) < 8
        assert sum(each.status is Status.SUCCEEDED for each in world.occurrences()) == 8 - len(
            world.sim.batches
        )


async def test_children_questions_and_runs_by_hand_are_live(world):
    set_up(world, toml='tools = ["delegate"]')

    def model(asked):
        delegates = asked.turn == 0 and "child agent" not in asked.first_text
        return Say(tool_use("delegate", tasks=[{"objective": "Look."}]) if delegates else finish("Done."))

    world.sim.model = model
    done = await play(world)
    await world.ask(done, "Why?")
    await world.run()

    assert batched(world) == [True, False, True, False, False, False, False]
    assert routes(world)[-1] == "by_hand"


async def test_a_job_whose_prefix_stays_warm_live_is_not_batched(world):
    set_up(world, calls=2, within="1h", when='cron = "1 * * * *"', output=100)
    world.configure(system_tokens=60_000)
    world.tool()
    await play(world, "4h")

    assert routes(world) == ["dearer"] * 4


async def test_a_frequent_job_reads_its_prefix_from_batch_to_batch_and_measures_that(world):
    set_up(world, calls=1, toml="tools = []", within="20m", when='cron = "1/20 * * * *"', output=3000)
    world.configure(system_tokens=1000)
    await play(world, "2h")

    assert batched(world) == [True] * 6
    assert [call.billed.cache_read > 0 for call in world.calls] == [False] + [True] * 5
    assert round(world.all(BatchStats)[0].reads) == 5


async def test_a_bad_hit_rate_is_learnt_by_one_run_for_all(world):
    set_up(world, calls=10, output=200)
    world.configure(system_tokens=20_000)
    world.tool()
    for n in range(4):
        world.schedule(
            f'ready_within = "6h"\ntools = ["work"]\nsystem = "{text_of(2000, str(n))}"', f"job{n}", DAILY
        )
    world.sim.batching.hit_rate = 0
    await play(world, "31h")

    assert [each.status for each in world.occurrences()] == [Status.SUCCEEDED] * 10
    assert sum(batched(world)) <= 3


@pytest.mark.parametrize("latency", [120, 600])
async def test_costs_compares_with_what_live_calls_would_have_cost_without_the_waits(world, latency):
    set_up(world, calls=12)
    world.sim.batching.latency = latency
    done = await play(world)
    (report,) = world.store.query(lambda tx: costs(tx, Selection()))
    assert report.comparison.actual_usd == done.cost_usd

    world.schedule('tools = ["work"]\ncache.policy = "fixed"', when=DAILY)
    live = await world.run()
    assert report.comparison.baseline_usd[Baseline.FIXED] == pytest.approx(live.cost_usd, rel=Decimal("0.01"))


async def test_a_batch_that_is_slow_to_cancel_delays_no_result_under_a_tight_cap(world):
    set_up(world, calls=1, toml="limits.cost_usd = 0.2")
    vars(world.sim.batching).update(latency=NEVER, cancel_seconds=3 * 3600)
    done = await play(world, "10h")

    assert done.status is Status.SUCCEEDED
    assert took(done) < 6 * HOUR


async def test_a_live_run_does_not_wait_for_another_schedules_batch_to_free_its_money(world):
    set_up(world, calls=1)
    world.configure("[budget]\ndaily_usd = 0.3", system_tokens=4000)
    world.tool()
    world.schedule(name="live", when='cron = "10 0 * * *"')
    world.sim.batching.latency = 3 * 3600
    await play(world, "4h")

    (live,) = world.occurrences("live")
    assert live.status is Status.SUCCEEDED
    assert took(live) < HOUR / 10


async def test_the_wait_for_a_late_batch_is_not_taken_for_a_tools_time(world):
    set_up(world, calls=2)
    async with world.daemon():
        await world.sleep("1m")
        world.sim.batching = Batching(latency=NEVER)
        await world.sleep("7h")
        world.sim.batching = Batching()
        await world.sleep("66h")  # until that latency is forgotten

    assert routes(world)[1] == "batch_late"
    assert batched(world)[-2:] == [True, True]


async def test_a_question_is_not_held_against_batches(world):
    set_up(world)
    done = await play(world, "1h")
    (before,) = world.all(BatchStats)
    await world.ask(done, "Why?")

    assert world.all(BatchStats)[0].credit_usd == before.credit_usd


async def test_news_from_a_source_is_batched_once_and_a_day_without_any_is_free(world):
    set_up(world, toml='sources = ["file://app.log"]\nonly_on_change = true')
    (world.root / "app.log").write_text("first day\n")
    async with world.daemon():
        await world.sleep("30h")
        (world.root / "app.log").write_text("first day\nthird day\n")
        await world.sleep("24h")

    assert [each.reason or each.status for each in world.occurrences()] == [
        "succeeded",
        "unchanged",
        "succeeded",
    ]
    assert batched(world) == [True] * 8
    shown = world.calls[-1].asked.first_text
    assert ("first day" in shown, "third day" in shown) == (False, True)
