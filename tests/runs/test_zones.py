"""Days and months under the caps, when their zone is changed."""

from decimal import Decimal

import pytest

from warmcron.budget import tracker
from warmcron.simulator.script import Say, finish
from warmcron.store.states import Reason, Status

WEST, EAST, FAR_WEST, FAR_EAST = "America/Los_Angeles", "Asia/Bangkok", "Etc/GMT+12", "Pacific/Kiritimati"
DEAR = Say(finish("Done."), usage={"input_tokens": 500_000})  # a dollar


def set_zone(world, cap, zone):
    table, key = cap.split(".")
    world.configure(f'[budget]\ntimezone = "{zone}"\n{key} = 1' * (table == "budget"))
    world.schedule(f'timezone = "{zone}"\n{cap} = 1' * (table == "limits"))
    world.script(DEAR)


@pytest.mark.parametrize(
    ("cap", "old", "new", "wait"),
    [
        ("budget.daily_usd", WEST, EAST, "1s"),
        ("budget.daily_usd", EAST, WEST, "1s"),
        ("budget.daily_usd", FAR_WEST, FAR_EAST, "11h"),
        ("limits.daily_usd", WEST, EAST, "1s"),
        ("budget.monthly_usd", WEST, EAST, "28d"),
        ("limits.monthly_usd", EAST, WEST, "28d"),
    ],
)
async def test_a_change_of_zone_frees_no_cap(world, cap, old, new, wait):
    await world.sleep(wait)
    set_zone(world, cap, old)
    first = await world.run()
    set_zone(world, cap, new)
    assert (await world.run()).reason == Reason(cap.removeprefix("limits."))
    config = world.catalog().config
    caps = tracker.period_caps(config.schedules["job"], config.settings.budget, world.clock.now())
    assert set(world.store.query(lambda tx: tracker.spent_under(tx, caps)).values()) == {first.cost_usd}
    assert first.cost_usd >= Decimal(1)


async def test_a_new_zone_begins_when_the_old_zones_day_ends(world):
    set_zone(world, "budget.daily_usd", WEST)
    await world.run()  # at 16:00 there
    set_zone(world, "budget.daily_usd", EAST)
    outcomes = []
    for wait in ("7h", "1h", "8h", "1h"):  # to midnight there, and then to midnight in the new zone
        await world.sleep(wait)
        outcomes.append((await world.run()).status)
    assert outcomes == [Status.SKIPPED, Status.SUCCEEDED, Status.SKIPPED, Status.SUCCEEDED]
