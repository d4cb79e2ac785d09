"""What a run did and why it cost that, as the pages and the JSON tell it on virtual time."""

import html
import json
import random
import re
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from tests.runs.test_batches import set_up as set_up_batches
from tests.support.world import START
from tests.views.test_details import eventful_occurrence
from tests.web.support import FREE_PORT, on_both_databases, visiting
from tests.web.test_pages import page, skipped
from warmcron.money import dollars
from warmcron.simulator.script import Broken, Fail, Fault, Say, finish, in_order, tool_use
from warmcron.simulator.tokens import text_of
from warmcron.store import retention
from warmcron.store.records import Attempt
from warmcron.tools.tool import Output
from warmcron.views.charges import rounded
from warmcron.views.costs import costs, total_usd
from warmcron.views.occurrences import Selection

DONE = Say(finish("Done."))
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}}
HIT = {
    "type": "web_search_result",
    "url": "https://example.org/t",
    "title": "Tides",
    "encrypted_content": "c2Vh",
}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [HIT]}
FIVE_SEARCHES = {"server_tool_use": {"web_search_requests": 5}}


def serve(world):
    config = world.root / "config.toml"
    config.write_text(FREE_PORT + config.read_text())
    return visiting(world)


def words(markup, after="<main", until="</main>"):
    part = markup.partition(after)[2].partition(until)[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", part)).split())


def prices(text):
    return [Decimal(sign + amount) for sign, amount in re.findall(r"(-?)\$(\d+\.\d{4})", text)]


async def bill(client):
    """The JSON's charges by item, once they and the page's lines are seen to add up."""
    shown = (await client.get("/api/occurrences/job")).json()
    charges = {each["item"]: Decimal(each["cost_usd"]) for each in shown["charges"]}
    assert sum(charges.values()) == Decimal(shown["cost_usd"])
    *lines, total = prices(words(await page(client, "/occurrences/job"), 'class="bill"', "</table>"))
    assert sum(lines) == total == round(Decimal(shown["cost_usd"]), 4)
    return charges


@on_both_databases
async def test_web_searches_are_listed_and_priced(world):
    world.configure()
    world.schedule('tools = ["web_search"]')
    world.script(Say(SEARCH, FOUND, "High at six.", usage=FIVE_SEARCHES))
    await world.run()
    async with serve(world) as client:
        charges = await bill(client)
        assert "call #1, 5 web searches" in words(await page(client, "/occurrences/job"))
        assert "$0.0500" in words(await page(client, "/spend"), 'id="by-schedule"', "</table>")
        said = words(await page(client, "/occurrences/job/conversation"))
    assert charges["web_search"] == Decimal("0.05")
    assert "other" not in charges
    assert "result of web_search Tides https://example.org/t" in said
    (report,) = world.store.query(lambda tx: costs(tx, Selection()))
    assert (report.web_searches, report.web_search_usd) == (5, Decimal("0.05"))


async def test_the_bill_adds_up_with_children_pings_summaries_and_a_later_question(world):
    await eventful_occurrence(world)
    async with serve(world) as client:
        assert "other" not in await bill(client)
        shown = words(await page(client, "/occurrences/job"))
    assert re.search(r"Of the total: children \S+ pings \S+ summaries ", shown)
    assert "Later questions, not in the total" in shown


async def test_a_batchs_discount_is_a_line_of_the_bill(world):
    set_up_batches(world)
    async with serve(world) as client:
        await world.sleep("40s")
        assert "Waiting for the batch with call #1" in words(await page(client, "/occurrences/job"))
        await world.sleep("7h")
        charges = await bill(client)
    assert charges["batch_discount"] == -world.occurrences()[0].cost_usd


async def test_a_premium_is_not_hidden_among_the_tokens(world):
    world.prices = None
    world.configure()
    world.schedule()
    world.script(Say(finish("Done."), usage={"inference_geo": "us"}))
    ended = await world.run()
    async with serve(world) as client:
        assert (await bill(client))["other"] == ended.cost_usd / 11


async def test_a_free_refusal_has_no_price_and_no_priced_miss(world):
    world.configure(system_tokens=9000)
    world.schedule()
    await world.run()
    await world.sleep("2h")
    world.script(Say(stop_reason="refusal", stop_details={"type": "refusal", "category": "cyber"}))
    await world.run()
    async with serve(world) as client:
        assert await bill(client) == {"free_refusal": 0}
        shown = words(await page(client, "/occurrences/job"))
    assert "refused at no charge" in shown
    assert not any(prices(shown.partition("Why it cost that")[2]))
    assert not any(each.miss_usd for each in world.all(Attempt))
    (report,) = world.store.query(lambda tx: costs(tx, Selection(since=START + timedelta(hours=1))))
    assert not any(report.comparison.baseline_usd.values())


@on_both_databases
async def test_a_broken_streams_cost_is_marked_as_an_estimate_wherever_it_stands(world):
    world.configure()
    world.schedule()
    world.sim.model = in_order(Broken(DONE, Fault.DISCONNECT), DONE)
    ended = await world.run()
    async with serve(world) as client:
        estimate = (await bill(client))["estimate"]
        for path in (
            "/occurrences/job",
            "/history",
            "/spend",
            f"/compare?first={ended.id}&second={ended.id}",
        ):
            assert f"~${ended.cost_usd:.4f}" in await page(client, path), path
        legend = words(await page(client, "/occurrences/job"), '<ul class="legend">', "</ul>")
    (report,) = world.store.query(lambda tx: costs(tx, Selection()))
    assert report.estimated_usd == estimate > 0
    (counted,) = (each for each in world.all(Attempt) if not each.estimated)
    assert report.output_tokens == counted.output_tokens
    assert legend.endswith(f"Output {counted.output_tokens}")


def test_rounded_amounts_add_up_and_each_stays_within_its_last_place():
    draw = random.Random(1)
    for _ in range(500):
        amounts = [Decimal(draw.randint(-(10**5), 10**6)) / 10**8 for _ in range(draw.randint(1, 9))]
        assert sum(rounded(amounts)) == round(sum(amounts), 4)
        assert all(abs(a - b) < Decimal("0.0001") for a, b in zip(amounts, rounded(amounts), strict=True))


@on_both_databases
async def test_the_conversation_has_children_questions_and_earlier_epochs(world):
    _, shown = await eventful_occurrence(world)
    async with serve(world) as client:
        own, child, question = [
            words(await page(client, f"/occurrences/job/conversation?session={each.session_id}"))
            for each in shown.sessions
        ]
        sent = await page(client, "/occurrences/job/requests/2")
        as_json = (await client.get("/api/occurrences/job/conversation")).json()
    before, _, after = own.partition("The context was rewritten here")
    assert "result of work result 0" in before
    assert text_of(5500) in before
    assert "A summary." in after
    assert "Its report Helped." in child
    assert "Why?" in question
    assert "result of work" not in question
    assert sent.encode() == world.sim.exchanges[1].asked.raw
    assert as_json["passages"][0]["parts"][0]["text"] == "Do the job."


@on_both_databases
async def test_a_huge_conversation_comes_in_pages_that_lose_nothing(world):
    world.configure("[budget]\ndaily_usd = 100")
    world.tool(function=lambda n=0, seconds=0: f"{text_of(seconds, str(n))} end of {n}.")
    world.schedule('tools = ["work"]\nlimits = { cost_usd = 50, daily_usd = 50 }')
    wide = Say(*(tool_use("work", n=n, seconds=4000) for n in range(100, 120)))
    world.script(
        wide,
        Say(tool_use("work", n=99, seconds=20_000)),
        *(Say(tool_use("work", n=n)) for n in range(24)),
        DONE,
    )
    key = (await world.run()).id
    async with serve(world) as client:
        pages = [await page(client, f"/occurrences/{key}/conversation?page={n}") for n in (1, 2, 3, 999)]
        links = re.findall(r'href="([^"]+/(?:part\?|outputs/)[^"]+)"', "".join(pages[:3]))
        wholes = [await page(client, html.unescape(each)) for each in links]
    assert max(map(len, pages)) < 200_000
    assert "Page 3 of 3" in pages[3]
    ends = re.findall(r"end of (\d+)\.", "".join([*pages[:3], *wholes]))
    assert sorted(map(int, ends)) == [*range(24), *range(99, 120)]


async def test_an_error_keeps_its_last_line_and_a_failed_child_says_why(world):
    trace = "Traceback:\n" + "  a frame\n" * 200 + "KeyError: the cause"
    world.configure()
    world.tool(function=lambda **_: Output(trace, is_error=True))
    world.schedule('tools = ["work", "delegate"]')
    world.sim.model = in_order(
        Say(tool_use("delegate", tasks=[{"objective": "Help."}])),
        Say(finish("The shop is shut.", "failed")),
        Say("One more try.", tool_use("work"), finish("Done.")),
        DONE,
    )
    await world.run()
    async with serve(world) as client:
        shown, opened = [await page(client, f"/occurrences/job{each}") for each in ("", "?call=3")]
    assert "KeyError: the cause" in words(shown)
    assert "failed (agent_failed): The shop is shut." in words(shown)
    assert trace not in shown
    assert trace in opened
    assert "One more try." in opened


async def test_sources_with_nothing_new_are_named_or_counted(world):
    world.configure()
    for number in range(23):
        (world.root / f"{number}.txt").write_text("Old.")
    world.schedule(f"sources = {[f'file://{number}.txt' for number in range(23)]}")
    await world.run()
    (world.root / "22.txt").write_text("New.")
    await world.run()
    async with serve(world) as client:
        shown = words(await page(client, "/occurrences/job"), 'id="sources"', "</dd>")
    assert re.search(
        r"news file://22.txt .* nothing new file://0.txt .* 2 other sources had nothing new", shown
    )


async def test_results_that_no_later_call_was_sent_are_shown(world):
    world.configure()
    world.tool()
    world.schedule('tools = ["work"]')
    world.script(Say(tool_use("work", n=7), tool_use("work", seconds=30)), DONE)
    async with serve(world) as client:
        await world.start()
        await world.sleep("10s")
        assert "Running its tools" in words(await page(client, "/occurrences/job"))
        await client.post("/api/occurrences/job/cancel")
        await world.sleep("5m")
        assert "result of work result 7" in words(await page(client, "/occurrences/job?call=1"))


@pytest.mark.parametrize("depth", [900, 3000])
@pytest.mark.parametrize("approval", ["false", "true"])
async def test_deeply_nested_input_is_shown(world, depth, approval):
    nested = json.loads("[" * depth + '"core"' + "]" * depth)
    world.prefix_unchecked_because = "the check is recursive"
    world.configure()
    world.tool(approval=approval)
    world.schedule('tools = ["work"]')
    world.script(Say(tool_use("work", n=nested)), DONE)
    await world.run()
    async with serve(world) as client:
        for path in (
            "/occurrences/job?call=1",
            "/occurrences/job/conversation",
            "/api/occurrences/job/conversation",
        ):
            assert "[" * depth in await page(client, path), path


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (
            Fail(429, retry_after=600),
            "Waiting to try the provider again , for 1m 00s so far, until Mon 00:10:30",
        ),
        (
            Say("Done.", seconds=200),
            "Waiting for claude-sonnet-5-5 to answer call #1 , for 1m 00s so far, until Mon",
        ),
        (Say(tool_use("work")), "Waiting for approval of work , for 1m 00s so far, until Mon"),
    ],
)
async def test_a_run_says_what_it_waits_for_and_until_when(world, reply, told):
    world.configure()
    world.tool(approval="true")
    world.schedule('tools = ["work"]')
    world.sim.model = in_order(reply, DONE)
    async with serve(world) as client:
        await world.start()
        await world.sleep("1m")
        assert told in words(await page(client, "/occurrences/job"))
        await world.sleep("2d")


async def test_a_lapsed_approval_is_marked_and_an_answered_one_says_through_what(world):
    world.configure()
    world.tool(approval="true")
    world.schedule('tools = ["work"]', when='cron = "0 0 29 2 *"')
    world.script(Say(tool_use("work")), Say(tool_use("work", n=1)), DONE)
    async with serve(world) as client:
        await world.start()
        await world.sleep("2m")
        (request,) = (await client.get("/api/approvals")).json()
        await client.post(f"/api/approvals/{request['approval_id']}/approve")
        await world.sleep("2d")
        shown = words(await page(client, "/occurrences/job"))
        assert "lapsed" in words(await page(client, "/history"))
    assert "work: approved after 2m 00s, through the API" in shown
    assert "1 request expired with no answer" in shown


@on_both_databases
async def test_a_schedules_spend_is_counted_in_the_zone_that_the_page_names(world):
    world.configure('[budget]\ntimezone = "Asia/Bangkok"')
    world.schedule('timezone = "America/Los_Angeles"', when='every = "3h"')
    async with serve(world) as client:
        await world.sleep("2d")
        own, everyones = [await page(client, f"/spend?days=1{each}") for each in ("&schedule=job", "")]
    assert "Times are in America/Los_Angeles" in own
    assert "days in America/Los_Angeles" in everyones
    for shown, since in ((own, "2027-01-05T00:00-08:00"), (everyones, "2027-01-06T00:00+07:00")):
        assert f"--since {since}" in shown
        assert_agrees_with_costs(world, shown)


def assert_agrees_with_costs(world, shown):
    since = datetime.fromisoformat(re.search(r"--since ([^<]+)<", shown)[1])
    report = world.store.query(lambda tx: costs(tx, Selection(since=since)))
    assert prices(words(shown, 'id="total"', "</tr>")) == [round(total_usd(report), 4)]
    assert 'id="unlisted"' not in shown


@on_both_databases
@pytest.mark.parametrize(
    "zones", [("Asia/Bangkok", "America/Los_Angeles"), ("America/Los_Angeles", "Asia/Bangkok")]
)
async def test_todays_spend_outlasts_a_change_of_zone(world, zones):
    world.schedule(when='every = "3h"')
    todays = []
    for zone, wait in zip(zones, ("2d", "1s"), strict=True):
        world.configure(f'[budget]\ntimezone = "{zone}"')
        async with serve(world) as client:
            await world.sleep(wait)
            todays.append((await client.get("/api/status")).json()["today"]["spent_usd"])
            shown = await page(client, "/spend?days=2")
        assert f"{dollars(Decimal(todays[0]))} of $25 today" in words(shown)
        assert_agrees_with_costs(world, shown)
    assert todays[0] == todays[1] != "0"


async def test_spend_over_more_days_than_are_kept_is_whole_and_says_what_is_pruned(world):
    world.prices = None  # the ledger that the world would check is being pruned
    world.configure(system_tokens=2000)
    world.schedule(when='every = "8h"')
    async with serve(world) as client:
        await world.sleep("3d")
        await world.do(lambda tx: retention.prune_runs(tx, tx.now - timedelta(days=1)))
        shown = await page(client, "/spend?days=90")
    whole = sum(each.cost_usd for each in world.occurrences())
    pruned = sum(each.cost_usd for each in world.occurrences() if each.pruned)
    assert f"Pruned by retention ${pruned:.4f} Total ${whole:.4f}" in words(shown)
    assert f"This leaves out {dollars(pruned)} of the {dollars(whole)} spent" in words(shown)


@on_both_databases
async def test_history_pages_back_to_the_newest_and_is_cut_to_dates(world):
    world.configure('[budget]\ntimezone = "Asia/Tokyo"')
    rows = [
        skipped(hour * 10 + each, f"job{each}", START - timedelta(hours=hour * 6))
        for hour, tied in enumerate((2, 2, 7, 1, 3, 1))
        for each in range(tied)
    ]
    old = replace(skipped(999, "job0", START - timedelta(days=400)), detail="x" * 300 + "\nThe cause.")
    world.store.transact(lambda tx: tx.add_all([*rows, old]))
    seen, onward = set(), ["/history?limit=3&before=2026-06-01T00:00:00Z"]
    async with serve(world) as client:
        assert re.search(r"30 Nov 2025, 09:00 .* The cause\.", words(await page(client, onward[0])))
        while onward:
            shown = await page(client, html.unescape(onward[0]))
            seen |= set(re.findall(r'id="occurrence-(\w+)"', shown))
            onward = re.findall(r'href="([^"]+)">Newer', shown)
        third = await page(client, "/history?since=2027-01-03&until=2027-01-03")
    assert seen == {each.id for each in (*rows, old)}
    assert third.count('id="occurrence-') == words(third).count("Sun 03 Jan") == 12


async def test_no_page_of_a_fleet_walks_through_its_long_history(world, steps):
    world.configure()
    world.schedule('for_each = [{ name = "a" }, { name = "b" }]')
    old = [skipped(n, f"job.{'ab'[n % 2]}", START - timedelta(days=10, minutes=n)) for n in range(20_000)]
    world.store.transact(lambda tx: tx.add_all(old))
    views = ("", "&status=skipped", "&before=2026-12-18T00:00:00Z")
    async with serve(world) as client:
        for path in ("/spend?schedule=job", *(f"/history?schedule=job{each}" for each in views)):
            steps.clear()
            shown = await page(client, path)
            assert len(steps) * 1000 < len(old), path
    assert shown.count('id="occurrence-') == 50


async def test_nothing_but_a_real_part_of_this_occurrence_is_served(world):
    world.configure()
    world.schedule()
    other, ended = await world.run(), await world.run()
    place = "epoch=0&position=0&part"
    async with serve(world) as client:
        for path, status in (
            (f"/part?session={ended.session_id}&{place}=0", 200),
            (f"/part?session={ended.session_id}&{place}=9", 404),
            (f"/part?session={other.session_id}&{place}=0", 404),
            ("/part", 400),
            ("/conversation?session=%00", 400),
            (f"/conversation?page={10**30}", 400),
            (f"/requests/{10**30}", 404),
            ("/outputs/%00", 404),
            ("/payload", 404),
            ("?call=99", 200),
        ):
            assert (await client.get(f"/occurrences/{ended.id}{path}")).status_code == status, path
        assert (await client.get("/history?until=9999-12-31")).status_code == 400
