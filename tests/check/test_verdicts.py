"""`check --live` against the simulator, with each assumption broken in turn."""

from decimal import Decimal

import anyio
import pytest

from tests.check.support import check, detail, model, standing, with_verdict
from tests.support.world import KEY, SONNET
from warmcron.daemon import live_check
from warmcron.errors import UsageError
from warmcron.simulator.batches import NEVER
from warmcron.simulator.flaws import Flaw
from warmcron.simulator.script import Broken, Fail, Say, tool_use
from warmcron.simulator.server import ModelFacts, Rules
from warmcron.store.records import Account, Attempt
from warmcron.store.states import Assumption
from warmcron.views.costs import costs
from warmcron.views.occurrences import Selection

BATCHING = 'ready_within = "6h"'
WITH_A_WAIT = {"one_hour_lasts", "ping_renews"}
both_databases = pytest.mark.parametrize("database_url", ["sqlite", "postgres"], indirect=True)


@both_databases
async def test_a_sound_endpoint_passes_at_the_stated_price_and_the_ledger_has_it(world):
    world.schedule(BATCHING)
    (scope,) = live_check.scopes(world.catalog(), waits=True)
    report = await check(world, waits=True)

    assert with_verdict(report, "held") == set(Assumption)
    assert not standing(world)
    assert report.cost_usd == world.sim.bill(SONNET) < Decimal("0.06")
    assert abs(scope.likely_usd / report.cost_usd - 1) < 0.25
    assert {each.spent for each in world.all(Account)} == {report.cost_usd}  # the day's and the month's
    (shown,) = world.store.query(lambda tx: costs(tx, Selection()))
    assert (shown.schedule_id, shown.cost_usd) == ("(check)", report.cost_usd)
    assert [(each.cache_source, each.attempts) for each in shown.sources] == [
        ("check", len(world.sim.exchanges))
    ]


async def test_before_any_schedule_it_tests_the_default_model_for_a_cent_or_two(world):
    world.configure('[defaults]\nmodel = "claude-sonnet-5-6"')
    report = await check(world)
    assert {each.model for each in world.sim.exchanges} == {"claude-sonnet-5-6"}
    assert with_verdict(report, "not_tested") == {"batches", *WITH_A_WAIT}
    assert not with_verdict(report, "failed")
    assert report.cost_usd < Decimal("0.02")


@pytest.fixture
def two_models(world):
    world.prices = None
    world.models = {"claude-sonnet-5-5": ModelFacts(), "claude-haiku-4-5": ModelFacts(4096)}


async def test_each_configured_model_has_its_own_verdicts(world, two_models):
    world.configure('[models."claude-opus-5-5"]\ninput_per_mtok = 3')
    world.schedule('tools = ["delegate"]\nchild_model = "claude-haiku-4-5"')
    world.schedule('enabled = false\nmodel = "claude-fable-5-1"', name="off")
    results = (await check(world)).results
    assert {each.model for each in results} == {"claude-opus-5-5", *world.models}
    assert [(each.model, each.assumption) for each in results if each.verdict == "failed"] == [
        ("claude-opus-5-5", "model")
    ]
    assert {each.model for each in results if (each.assumption, each.verdict) == ("ping", "held")} == {
        *world.models
    }


@pytest.mark.parametrize(
    ("flaw", "failed"),
    [
        (Flaw.DROPS_TOOLS, {"tool_round_trip"}),
        (Flaw.UNDERCOUNTS, {"token_counting"}),
        (Flaw.REFUSES_MARKERS, {"cache_write", "cache_read"}),
        (Flaw.IGNORES_MARKERS, {"cache_write"}),
        (Flaw.REFUSES_THE_HOUR, {"one_hour_write"}),
        (Flaw.IGNORES_THE_HOUR, {"one_hour_write"}),
        (Flaw.HOUR_IS_SHORT, {"one_hour_lasts"}),
        (Flaw.REFUSES_PINGS, {"ping"}),
        (Flaw.PINGS_MISS, {"ping"}),
        (Flaw.PINGS_DO_NOT_RENEW, {"ping_renews"}),
    ],
)
async def test_a_flaw_fails_only_its_own_assumption_until_a_later_pass(world, flaw, failed):
    world.expects_rejections = True
    world.sim.flaws.present = {flaw}
    report = await check(world, waits=True)
    assert with_verdict(report, "failed") == standing(world) == failed
    assert all(bool(each.consequence) == (each.verdict == "failed") for each in report.results)

    world.sim.flaws.present = set()
    await check(world)
    assert standing(world) == failed & WITH_A_WAIT
    await check(world, waits=True)
    assert not standing(world)


async def test_requests_have_the_thinking_and_effort_of_a_schedule(world):
    world.schedule(name="a-plain-one")
    world.schedule('thinking = "adaptive"\neffort = "low"')
    world.expects_rejections = True
    world.sim.on_ping = lambda asked: Fail(400) if "thinking" in asked.body else None
    assert with_verdict(await check(world), "failed") == {"ping"}
    for each in world.sim.exchanges:
        assert each.asked.body["thinking"] == {"type": "adaptive"}
        assert each.asked.body["output_config"] == {"effort": "low"}


async def test_a_budget_for_thinking_is_left_out(world):
    world.prices = None
    world.schedule('model = "claude-sonnet-4-6"\nthinking = 8000\neffort = "low"')
    assert not with_verdict(await check(world), "failed")
    assert {("thinking" in each.asked.body, "output_config" in each.asked.body) for each in world.pings} == {
        (False, True)
    }


async def test_a_cache_that_is_paid_for_and_never_read_fails(world):
    world.sim.flaws.hit_rate = 0
    report = await check(world, waits=True)
    assert with_verdict(report, "failed") == {"cache_read"}
    assert detail(report, "ping") == "It needs cache_read to hold."


async def test_missing_routes_fail_counting_and_batches(world):
    world.schedule(BATCHING)
    world.sim.offers_counts = world.sim.batching.offered = False
    report = await check(world)
    assert with_verdict(report, "failed") == {"token_counting", "batches"}
    assert detail(report, "token_counting") == "The endpoint answered 404 to a count."
    assert detail(report, "batches") == "The endpoint answered 404 to a batch."


async def test_a_wrong_key_fails_the_key_and_spends_nothing(world):
    world.environ["ANTHROPIC_API_KEY"] = "another-dummy-key"
    report = await check(world)
    assert (with_verdict(report, "failed"), with_verdict(report, "held")) == ({"key"}, set())
    assert (report.cost_usd, len(world.sim.exchanges)) == (0, 1)


async def test_without_a_key_nothing_is_sent(world):
    del world.environ["ANTHROPIC_API_KEY"]
    with pytest.raises(UsageError, match="ANTHROPIC_API_KEY is not set"):
        await check(world)


async def test_replies_without_usage_fail_only_that_and_are_charged_their_worst_case(world):
    sound = model()
    world.sim.model = lambda asked: Broken(sound(asked), "no_usage")
    report = await check(world)
    assert with_verdict(report, "failed") == {"usage"}
    assert all(each.cost_usd == each.reserved_usd for each in world.all(Attempt))


async def test_a_tool_result_that_does_not_reach_the_model_fails(world):
    sound = model()
    world.sim.model = lambda asked: Say("I cannot tell.") if asked.results else sound(asked)
    assert with_verdict(await check(world), "failed") == {"tool_round_trip"}


async def test_a_finding_belongs_to_its_endpoint(world):
    world.sim.offers_counts = False
    await check(world)
    address = world.environ["ANTHROPIC_BASE_URL"]
    world.environ["ANTHROPIC_BASE_URL"] = f"{address}/other"
    assert not standing(world)
    world.environ["ANTHROPIC_BASE_URL"] = f"{address}/"
    assert standing(world) == {"token_counting"}


async def test_no_secret_is_in_a_result_even_if_the_endpoint_echoes_it(world):
    address = world.environ["ANTHROPIC_BASE_URL"]
    world.environ["ANTHROPIC_BASE_URL"] = address.replace("//", "//user:dummy-password@")
    world.sim._api_key = None  # the login takes the key's place in the header
    world.sim.model = lambda asked: Fail(403, message=f"No {KEY} with dummy-password.")
    report = await check(world)
    assert {each.endpoint for each in report.results} == {address}
    assert "No [secret] with [secret]." in detail(report, "key")


# What may pass is never a failure.


@pytest.mark.parametrize(
    "trouble",
    [Fail(529), Fail(429, retry_after=3600), Fail(500), Fail(402), Broken(Say("OK."), "hang")],
    ids=["overload", "rate limit", "server error", "no credit", "timeout"],
)
@pytest.mark.parametrize("after", [0, 2, 4])
async def test_a_passing_error_is_not_tested(world, trouble, after):
    sound = model()
    world.sim.model = lambda asked: trouble if len(world.sim.exchanges) > after else sound(asked)
    world.sim.on_ping = lambda asked: Fail(529)
    report = await check(world, waits=True)
    assert {"ping", "one_hour_write"} <= with_verdict(report, "not_tested")
    assert not with_verdict(report, "failed")
    assert not standing(world)


async def test_one_overload_is_tried_again(world):
    sound = model()
    world.sim.model = lambda asked: Fail(529) if len(world.sim.exchanges) % 2 else sound(asked)
    assert with_verdict(await check(world), "not_tested") == {"batches", *WITH_A_WAIT}


async def test_what_is_not_tested_keeps_its_earlier_finding(world):
    world.sim.flaws.present = {Flaw.PINGS_MISS}
    await check(world)
    world.sim.on_ping = lambda asked: Fail(529)
    await check(world)
    assert standing(world) == {"ping"}


async def test_chance_misses_fail_nothing(world):
    world.sim.flaws.hit_rate = 0.85
    for _ in range(8):
        assert not with_verdict(await check(world, waits=True), "failed")


@pytest.fixture
def lingering(world):
    world.rules = Rules(never_expire=True)


async def test_entries_that_linger_anyway_prove_neither_pings_nor_the_hour(world, lingering):
    assert with_verdict(await check(world, waits=True), "not_tested") == {"batches", *WITH_A_WAIT}


@pytest.mark.parametrize(("cancel_seconds", "is_estimated"), [(0, False), (600, True)])
async def test_a_slow_batch_is_cancelled_and_not_tested(world, cancel_seconds, is_estimated):
    world.schedule(BATCHING)
    world.sim.batching.latency, world.sim.batching.cancel_seconds = NEVER, cancel_seconds
    report = await check(world)
    assert with_verdict(report, "not_tested") == {"batches", *WITH_A_WAIT}
    (batched,) = (each for each in world.all(Attempt) if each.batch_id)
    assert (batched.estimated, batched.cost_usd) == (is_estimated, batched.reserved_usd * is_estimated)


@both_databases
@pytest.mark.parametrize("cap", ["0.001", "0.02"])
async def test_it_stays_under_the_caps(world, cap):
    world.configure(f"[budget]\ndaily_usd = {cap}")
    report = await check(world, waits=True)
    assert report.cost_usd <= Decimal(cap)
    assert any("budget.daily_usd has no room" in each.detail for each in report.results)
    assert not with_verdict(report, "failed")


@both_databases
async def test_a_stop_charges_what_is_in_flight_cancels_the_batch_and_keeps_what_was_found(world):
    world.schedule(BATCHING)
    world.sim.offers_counts = False
    sound, stop = model(), anyio.Event()

    def answer(asked):
        if "once more" not in asked.last_text:
            return sound(asked)
        stop.set()
        return Say(tool_use("open_locker", locker="red"), seconds=60)

    world.sim.model = answer
    report = await check(world, stop=stop)
    await world.sleep("10m")
    assert detail(report, "cache_read") == "The check was stopped."
    assert standing(world) == {"token_counting"}
    assert len(world.sim.batches) == 1
    assert not any(each.is_batched for each in world.sim.exchanges)
    assert report.cost_usd == sum(each.cost_usd for each in world.all(Attempt))
