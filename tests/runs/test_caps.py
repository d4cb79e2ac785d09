import random
from collections import Counter
from decimal import Decimal

import pytest

from warmcron.simulator.script import Broken, Fail, Say, finish, in_order, tool_use, turns
from warmcron.simulator.tokens import text_of
from warmcron.store.records import Account, Attempt, Session
from warmcron.store.states import LIVE

TEN_CENTS = Say("Done.", output_tokens=10_000)


async def test_a_spent_day_skips_the_schedule_until_its_own_midnight(world):
    world.configure()
    world.schedule('timezone = "Asia/Tokyo"\n[limits]\ndaily_usd = 0.25', when='every = "1h"')
    world.script(TEN_CENTS)
    async with world.daemon():
        await world.sleep("8h")
    async with world.daemon():  # the day's total survives a restart
        await world.sleep("7h 30m")

    *today, tomorrow = world.occurrences()
    assert tomorrow.scheduled_for.hour == 15
    assert tomorrow.status == "succeeded"
    assert sum(each.cost_usd for each in today) <= Decimal("0.25")
    assert (today[-1].status, today[-1].reason, today[-1].cost_usd) == ("skipped", "daily_usd", 0)


@pytest.mark.parametrize("key", ["daily_usd", "monthly_usd"])
async def test_the_daemons_cap_holds_across_schedules_that_start_together(world, key):
    world.configure(f"[budget]\n{key} = 1")
    for n in range(20):
        world.schedule(name=f"job{n}", when='every = "1h"')
    world.script(Say("Done.", output_tokens=10_000, seconds=30))
    async with world.daemon():
        await world.sleep("90m")

    assert Decimal("0.8") < world.sim.bill(world.prices) <= 1
    assert not [each for each in world.occurrences() if each.status in LIVE]
    assert f"budget.{key}" in {each.reason for each in world.occurrences()}


async def test_reservations_in_the_way_are_waited_for_and_shrink_nothing(world):
    world.configure("[budget]\ndaily_usd = 1")
    for n in range(10):
        world.schedule(name=f"job{n}", when='every = "1h"')
    world.script(Say("Cheap.", seconds=30))
    async with world.daemon():
        await world.sleep("90m")

    assert {each.status for each in world.occurrences()} == {"succeeded"}
    assert {call.asked.body["max_tokens"] for call in world.calls} == {16000}
    assert len({call.started_at for call in world.calls}) > 2


async def test_a_reply_without_usage_is_charged_its_reservation_and_flagged(world):
    world.schedule()
    world.script(Broken(Say("Done."), "no_usage"))
    assert (await world.run()).status == "succeeded"
    (attempt,) = world.all(Attempt)
    assert attempt.estimated
    assert attempt.cost_usd == attempt.reserved_usd > 0


async def test_one_hour_is_not_asked_for_where_it_has_no_price(world):
    prices = "input_per_mtok = 2\noutput_per_mtok = 10\ncache_read_per_mtok = 0.1\ncache_write_per_mtok = 2.5"
    world.configure(f"[models.mine]\n{prices}", system_tokens=3000)
    world.schedule('model = "mine"')
    assert (await world.run()).status == "succeeded"
    assert b'"ttl"' not in world.calls[0].asked.raw

    world.prices = None
    split = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 900}
    world.script(Say("Done.", usage={"cache_creation_input_tokens": 900, "cache_creation": split}))
    occurrence = await world.run()
    assert (occurrence.status, occurrence.reason) == ("failed", "unpriced")
    assert occurrence.cost_usd > 0


async def test_a_run_keeps_the_prices_that_it_started_with(world):
    world.configure()
    world.tool()
    world.schedule('tools = ["work"]')
    world.script(Say(tool_use("work", seconds=100)), TEN_CENTS)
    async with world.daemon() as daemon:
        await world.start()
        await world.sleep("10s")
        with (world.root / "config.toml").open("a") as config:
            config.write("[models.claude-sonnet-5-5]\noutput_per_mtok = 1000\n")
        daemon.adopt(world.catalog())
        await world.sleep("5m")
    assert world.occurrences()[0].status == "succeeded"
    assert {each.registry for each in world.all(Attempt)} != {world.catalog().registry.version}


async def test_a_retry_is_an_attempt_and_not_a_model_call(world):
    world.schedule()
    world.sim.model = in_order(Broken(Say("Hal" * 50), "disconnect"), Fail(529), Say("Whole."))
    occurrence = await world.run()
    assert occurrence.model_calls == 1
    assert [(each.cost_usd > 0, each.estimated) for each in world.all(Attempt)] == [
        (True, True),
        (False, False),
        (True, False),
    ]
    assert occurrence.cost_usd == sum(each.cost_usd for each in world.all(Attempt))


@pytest.mark.parametrize("seed", range(5))
async def test_no_mix_of_children_retries_pings_and_restarts_bills_past_a_cap(world, seed):
    dice = random.Random(seed)
    run_cap, day_cap, all_cap = (
        Decimal(dice.randint(*span)) / 100 for span in ((20, 150), (50, 250), (80, 400))
    )
    world.configure(
        f'[budget]\ndaily_usd = {all_cap}\ntimezone = "UTC"', system_tokens=dice.choice([0, 9000])
    )
    world.tool(timeout='"1h"')
    for name in "abc":
        limits = f"[limits]\ncost_usd = {run_cap}\ndaily_usd = {day_cap}"
        world.schedule(f'tools = ["work", "delegate"]\nmax_tokens = 6000\n{limits}', name, 'every = "20m"')

    def model(asked):
        tasks = [{"objective": text_of(dice.randint(5, 500))} for _ in range(dice.randint(1, 8))]
        block = dice.choice(
            [
                tool_use("work", n=dice.randint(0, 999), seconds=dice.choice([0, 5, 700])),
                tool_use("delegate", tasks=tasks),
                tool_use("work", n=dice.randint(0, 999)),
                finish("Done."),
            ]
        )
        output = dice.choice([None, asked.body["max_tokens"]])
        say = Say(block, output_tokens=output, seconds=dice.choice([1, 60]))
        return dice.choice([say] * 7 + [Fail(529), Broken(say, "disconnect"), Broken(say, "error_event")])

    world.sim.model = model
    for _ in range(4):
        async with world.daemon():
            await world.sleep(f"{dice.randint(600, 2400)}s")

    spent = Counter()
    for attempt in world.all(Attempt):
        assert attempt.cost_usd <= attempt.reserved_usd
        spent.update(dict.fromkeys(attempt.accounts, attempt.cost_usd))
    assert spent == Counter({account.id: account.spent for account in world.all(Account)})
    caps = {f"session/{session.id}": session.cap_usd for session in world.all(Session)}
    caps |= {f"schedule/{name}/2027-01-04": day_cap for name in "abc"} | {"all/2027-01-04": all_cap}
    assert not {account: cap for account, cap in caps.items() if spent[account] > cap}
    assert world.sim.bill(world.prices) > run_cap / 4


async def test_a_wrap_up_that_is_out_of_time_waits_for_nobodys_money(world):
    world.configure("[budget]\ndaily_usd = 0.77")
    world.tool()
    world.schedule('tools = ["work"]\n[limits]\nrun_time = "100s"')
    world.schedule("max_tokens = 30000", name="slow")
    work = turns(Say(tool_use("work", seconds=200)), Say("So far."))
    world.sim.model = lambda asked: Say("Slow.", seconds=1200) if "slow" in asked.first_text else work(asked)
    async with world.daemon():
        await world.start()
        await world.sleep("5s")
        await world.start("slow")
        await world.sleep("95s")
        assert world.occurrences("job")[0].result == "So far."


@pytest.mark.parametrize("cap", ["0.25", "0.5"])
async def test_a_long_prefix_works_under_a_cap_of_a_few_times_its_real_price(world, cap):
    world.configure(system_tokens=14_000)
    world.tool()
    world.schedule(f'tools = ["work"]\n[limits]\ncost_usd = {cap}')
    world.script(Say(tool_use("work")), Say("Done."))
    assert (await world.run()).status == "succeeded"
