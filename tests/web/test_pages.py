"""What the pages say, on both databases and on virtual time."""

import html
import re
from dataclasses import replace
from datetime import timedelta

import pytest

from tests.support.world import START
from tests.web.support import FREE_PORT, on_both_databases, visiting
from warmcron.money import dollars
from warmcron.scheduling import control
from warmcron.store.records import Alert, Attempt, Occurrence
from warmcron.store.states import Reason, Status
from warmcron.views.costs import costs
from warmcron.views.occurrences import Selection
from warmcron.web.pages import SCHEDULES_A_PAGE


async def page(client, path):
    response = await client.get(path, follow_redirects=True)
    assert response.status_code == 200, response.text
    return response.text


def skipped(number, schedule_id, due):
    return Occurrence(
        id=f"{number:016x}", schedule_id=schedule_id, scheduled_for=due, status=Status.SKIPPED, ended_at=START
    )


@on_both_databases
async def test_spend_is_shown_by_local_day_with_the_terminals_comparison(world):
    world.configure(f'{FREE_PORT}[budget]\ntimezone = "Asia/Tokyo"\ndaily_usd = 0.5', system_tokens=9000)
    world.schedule(when='every = "8h"')
    async with visiting(world) as client:
        await world.sleep("2d")
        shown = await page(client, "/spend")
        for path in ("/", "/history", "/spend?schedule=job&days=90", "/metrics"):
            await page(client, path)
        assert shown.count("saved") + shown.count("lost") + shown.count(">the same<") == 4
        assert "One-hour write" in await page(client, "/occurrences/job")
    fifth = [each for each in world.all(Attempt) if (each.started_at + timedelta(hours=9)).day == 5]
    assert f"Tue 05 Jan: {dollars(sum(each.cost_usd for each in fifth))}" in shown
    (report,) = world.store.query(lambda tx: costs(tx, Selection()))
    for policy, usd in report.comparison.baseline_usd.items():
        assert dollars(usd) in shown.partition(f'id="policy-{policy}"')[2].partition("</div>")[0]


@pytest.mark.parametrize(
    ("reason", "headline"),
    [(Reason.DAILY_USD, "1 thing needs your attention"), (Reason.GATE, "Nothing needs your attention")],
)
async def test_a_skip_needs_attention_unless_it_was_asked_for(world, reason, headline):
    world.configure(FREE_PORT)
    world.schedule()
    async with visiting(world) as client:
        await world.store.write(lambda tx: tx.add(replace(skipped(1, "job", START), reason=reason)))
        assert headline in await page(client, "/")


async def test_the_headline_counts_what_status_reports(world):
    world.configure(f"{FREE_PORT}[budget]\ndaily_usd = 0")
    world.schedule()
    async with visiting(world) as client:
        await world.do(lambda tx: tx.add(Alert(id="/config", state="refused")))
        shown = await page(client, "/")
    assert "2 things need your attention" in shown
    assert "spent $0.00 of $0 today" in shown


async def test_the_head_of_the_overview_covers_the_schedules_of_every_page(world):
    world.configure(FREE_PORT)
    for number in range(SCHEDULES_A_PAGE):
        world.schedule(name=f"job{number}")
    world.schedule(name="last", when='every = "1h"')
    failed = replace(skipped(1, "last", START), status=Status.FAILED, reason=Reason.AGENT_FAILED)
    async with visiting(world) as client:
        await world.do(lambda tx: tx.add(failed))
        shown = await page(client, "/")
    assert "1 thing needs your attention" in shown
    assert "<b>Mon 01:00</b><small>last</small>" in shown


async def test_a_flood_of_concerns_is_counted_and_cut_short(world):
    world.configure(FREE_PORT)
    for number in range(23):
        world.schedule(name=f"job{number}")
    async with visiting(world) as client:
        await world.do(lambda tx: [control.pause(tx, f"job{number}") for number in range(23)])
        shown = await page(client, "/")
    assert "23 things need" in shown
    assert "And 3 more" in shown
    assert shown.count("warmcron resume") == 20


@pytest.mark.parametrize(
    ("at", "told"),
    [("2027-01-06", "Wed 09:00"), ("2027-01-11", "11 Jan 09:00"), ("2028-01-06", "06 Jan 2028")],
)
async def test_a_distant_due_time_is_named_by_its_date(world, at, told):
    world.configure(FREE_PORT)
    world.schedule(when=f"at = {at}T09:00:00")
    async with visiting(world) as client:
        assert f"<b>{told}</b>" in await page(client, "/")


async def test_a_daemon_with_no_schedule_and_no_budget_has_all_its_pages(world):
    world.configure(f"{FREE_PORT}[budget]\ndaily_usd = 0")
    async with visiting(world) as client:
        assert "no schedule yet" in await page(client, "/")
        assert "No occurrence matches" in await page(client, "/history")
        assert "no request to compare" in await page(client, "/spend")


@on_both_databases
async def test_paging_through_history_shows_each_occurrence_once_though_times_tie(world):
    world.configure(FREE_PORT)
    rows = [
        skipped(hour * 10 + each, f"job{each}", START - timedelta(hours=hour))
        for hour, tied in enumerate((2, 2, 7, 1, 3))
        for each in range(tied)
    ]
    world.store.transact(lambda tx: tx.add_all(rows))
    seen, onward = [], ["/history?limit=3"]
    async with visiting(world) as client:
        while onward:
            shown = await page(client, html.unescape(onward[0]))
            seen += re.findall(r'id="occurrence-(\w+)"', shown)
            onward = re.findall(r'href="([^"]+)">Older', shown)
    assert sorted(seen) == sorted(each.id for each in rows)


async def test_many_schedules_are_spread_over_pages_and_a_busy_one_is_thinned(world):
    world.configure(FREE_PORT)
    for number in range(SCHEDULES_A_PAGE):
        world.schedule(name=f"job{number}")
    world.schedule(name="often", when='every = "1s"')
    async with visiting(world) as client:
        first, second = await page(client, "/"), await page(client, "/?page=2")
    assert (first.count('id="schedule-'), second.count('id="schedule-')) == (SCHEDULES_A_PAGE, 1)
    assert second.count('class="due"') == 24 * 6


async def test_no_page_walks_through_a_long_history(world, steps):
    world.configure(FREE_PORT)
    world.schedule()
    old = [skipped(each, "job", START - timedelta(days=10, minutes=each)) for each in range(30_000)]
    world.store.transact(lambda tx: tx.add_all(old))
    await world.run()
    filtered = ("/history?schedule=job&status=failed", "/history?status=skipped", "/spend?schedule=job")
    async with visiting(world) as client:
        for path in ("/", "/history", "/spend", "/occurrences/job", "/metrics", *filtered):
            steps.clear()
            await page(client, path)
            assert len(steps) * 1000 < len(old), path
