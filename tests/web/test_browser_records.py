"""An operator finds out what a run did and why it cost that, in real Chromium, at a desk and on a phone."""

import re

import pytest

from tests.support.command import command_in, until
from tests.support.events import HOOK, PULL_REQUEST, SECRET, from_github
from tests.web.support import FREE_PORT, Visitor
from tests.web.test_browser import MARKUP, browser, expect, pytestmark  # noqa: F401
from tests.web.test_records import FIVE_SEARCHES, FOUND, SEARCH
from warmcron.simulator.script import Say, finish, tool_use

LONG_NAME = "a-schedule-whose-name-goes-on-" + "and-on-" * 8 + "for-ever"
CONFIG = f"""{FREE_PORT}
[tools.look]
description = "Looks."
command = [
    "sh", "-c", 'echo "$1"; seq "$2"; echo "KeyError: the cause"; exit "$3"',
    "sh", "{{text}}", "{{lines}}", "{{status}}",
]
parameters.text.type = "string"
parameters.lines.type = "integer"
parameters.status.type = "integer"
read_only = true

[tools.sensor]
description = "Asks a device."
device = true
"""
REPORT = f"""مرحبا، هذا تقرير اليوم.

- البند الأول
- البند الثاني

Sales are **up**. See [the shop](https://example.org/shop) and ![a chart](https://example.org/chart.png).

| Region | Orders | Note | A fourth column | A fifth column |
|---|--:|---|---|---|
| North | 1200 | جيد | {"wide" * 20} | x |

```
{"code " * 40}
```

{MARKUP}
"""


def model(asked):
    if "Count the stock" in asked.first_text:
        return Say(finish("**Twelve** crates."))
    if "Phone the shop" in asked.first_text:
        return Say(finish("Nobody picks up.", "failed"))
    if "sensor" in asked.tool_names:
        steps = [Say(tool_use("look", text="early", lines=100, status=0)), Say(tool_use("sensor"))]
    elif "delegate" in asked.tool_names:
        tasks = [{"objective": "Count the stock."}, {"objective": "Phone the shop."}]
        looks = (
            tool_use("look", text=f"one\n{MARKUP}", lines=1, status=0),
            tool_use("look", text="w" * 600, lines=300, status=2),
        )
        steps = [
            Say("I will look first.", SEARCH, FOUND, *looks, usage=FIVE_SEARCHES),
            Say(tool_use("delegate", tasks=tasks)),
            Say(finish(REPORT)),
        ]
    else:
        steps = []
    turn = sum(message["role"] == "assistant" for message in asked.body["messages"])
    return steps[turn] if turn < len(steps) else Say(finish("Nothing to add."))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A daemon on which a webhook has started a review with a follower, and a fleet and a lost report ran."""
    with command_in(tmp_path_factory.mktemp("records")) as warmcron:
        warmcron.configure(CONFIG)
        warmcron.write("app.log", "ERROR disk\n")
        sources = """[{ url = "file://app.log" }, { command = ["sh", "-c", "echo no route >&2; exit 7"] }]"""
        keys = (
            f'tools = ["look", "delegate", "web_search"]\ninputs = {{ shop = "acme" }}\nsources = {sources}'
        )
        warmcron.schedule(keys, "review", when=HOOK)
        warmcron.schedule("", "note", when='after = "review"')
        warmcron.schedule('tools = ["look", "sensor"]', "measure")
        warmcron.schedule(
            'for_each = [{ name = "acme" }, { name = "globex" }, { name = "initech" }]', "shops"
        )
        warmcron.schedule(f'deliver = ["{warmcron.environ["ANTHROPIC_BASE_URL"]}/gone"]', LONG_NAME)
        warmcron.sim.model = model
        visitor = Visitor(warmcron, warmcron.daemon(HOOK_SECRET=SECRET))
        visitor.ask("/hooks/review", "POST", **from_github("pull_request", PULL_REQUEST)).raise_for_status()
        visitor.post("/api/schedules/shops/run", 202)
        visitor.start(LONG_NAME)

        def is_settled():
            found = visitor.get("/api/occurrences").json()
            return sum(bool(each["ended_at"]) and each["delivery"] in (None, "failed") for each in found) == 6

        until(is_settled)
        yield visitor


@pytest.fixture(params=[1280, 360])
def page(request, browser, site):  # noqa: F811
    """Signed in. No script may fail, and nothing may be asked of another host."""
    page, complaints = browser.new_page(viewport={"width": request.param, "height": 800}), []
    page.on("pageerror", complaints.append)
    page.on("console", lambda line: "Content Security" in line.text and complaints.append(line.text))
    page.on("request", lambda sent: sent.url.startswith(site.address) or complaints.append(sent.url))
    page.goto(site.link)
    yield page
    page.close()
    assert not complaints


def assert_sound(page):
    """Nothing overflows, and no markup of a model's has become an element."""
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    assert page.locator("main img, main script").count() == 0


def test_a_runs_inputs_results_and_childrens_reports_are_read_from_its_page(page, site):
    page.get_by_role("link", name="History").click()
    page.get_by_role("row").filter(has_text="review").get_by_role("link").first.click()
    expect(page.locator("#timeline")).to_contain_text("KeyError: the cause")
    page.get_by_role("link", name="look returned").click()
    opened = page.locator("#opened")
    expect(opened).to_contain_text("I will look first.")
    expect(opened.locator("pre", has_text=re.compile(r"text:\n    one\n    </pre>"))).to_be_visible()
    opened.get_by_text("error of look").click()
    expect(opened.locator(".failed pre")).to_contain_text("299\n300")
    assert_sound(page)

    page.get_by_role("link", name="Hide call 1").click()
    expect(opened).to_have_count(0)
    page.locator("#sessions").get_by_role("link", name="child 1").click()
    expect(page.locator("#report strong")).to_have_text("Twelve")
    page.get_by_role("link", name="child 2").click()
    expect(page.locator("#reason")).to_contain_text("Nobody picks up.")
    page.get_by_role("link", name="its own").click()
    expect(page.locator("#conversation")).to_contain_text("ERROR disk")
    assert_sound(page)
    page.get_by_role("link", name="request as sent").first.click()
    assert page.inner_text("body").startswith("{")


def test_a_report_is_rendered_with_a_direction_for_each_block(page, site):
    page.goto(f"{site.address}/occurrences/review")
    report = page.locator("#result .prose")
    directions = report.locator("> *").evaluate_all(
        "all => all.map(each => getComputedStyle(each).direction)"
    )
    assert directions == ["rtl", "rtl", "ltr", "ltr", "ltr", "ltr"]
    expect(report.get_by_role("link", name="the shop")).to_have_attribute("href", "https://example.org/shop")
    heads, values = ([each.bounding_box()["x"] for each in report.locator(tag).all()] for tag in ("th", "td"))
    assert heads == values == sorted(heads)
    expect(report).to_contain_text("{{ 7 * 7 }}")
    assert_sound(page)


def test_a_run_shows_what_it_was_given_what_it_started_and_what_it_paid_for(page, site):
    page.goto(f"{site.address}/occurrences/review")
    expect(page.locator("#given")).to_contain_text("A webhook, with the event pull_request")
    expect(page.locator("#payload")).to_contain_text("Round prices: 100% & more")
    expect(page.locator("#inputs")).to_contain_text('"shop": "acme"')
    expect(page.locator("#sources li")).to_have_text(
        [re.compile("failed.*no route", re.S), re.compile("news.*app.log", re.S)]
    )
    expect(page.get_by_role("row", name="Web searches")).to_contain_text("$0.0500")
    page.locator("#followers").get_by_role("link", name="note").click()
    page.locator("#given").get_by_role("link", name="occurrence").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("review")


def test_an_opened_part_stays_open_while_the_run_goes_on(page, site):
    request = site.waiting("measure")
    page.goto(f"{site.address}/occurrences/measure")
    expect(page.locator("#pending")).to_contain_text(re.compile("Waiting for a reply to sensor.* until "))
    page.get_by_role("link", name="Show call 1").click()
    page.get_by_text("result of look").click()
    site.post(f"/api/approvals/{request['approval_id']}/reply", json={"text": "21"})
    expect(page.locator("#result")).to_contain_text("Nothing to add.")
    expect(page.locator("#opened details pre")).to_be_visible()
    assert_sound(page)


def test_history_groups_a_fleet_and_marks_an_undelivered_result_beside_a_long_name(page, site):
    page.goto(f"{site.address}/history")
    lost = page.get_by_role("row").filter(has_text=LONG_NAME)
    expect(lost.get_by_text("undelivered")).to_be_visible()
    assert lost.locator(".gist").bounding_box()["width"] > 250
    member = page.get_by_text("shops.globex").last
    expect(page.locator(".fleet")).to_contain_text("3 succeeded")
    expect(member).to_be_hidden()
    page.get_by_text("3 members").click()
    with page.expect_response(page.url):
        pass
    expect(member).to_be_visible()
    assert_sound(page)
    page.get_by_label("To", exact=True).fill("2020-01-01")
    page.get_by_role("button", name="Show").click()
    expect(page.locator("#occurrences")).to_contain_text("No occurrence matches")


def test_spend_groups_a_fleet_and_sets_each_schedule_against_its_caps(page, site):
    page.goto(f"{site.address}/spend")
    page.locator("#costs-shops").get_by_text("3 members").click()
    expect(page.locator("#costs-shops .member").last).to_be_visible()
    expect(page.locator("#caps-shops")).to_contain_text("shared by 3 members")
    expect(page.locator("#caps-review")).to_contain_text("of $10")
    assert_sound(page)
