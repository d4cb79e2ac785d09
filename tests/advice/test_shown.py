"""Advice in the real command, the API and the page, on a schedule with a real MCP server."""

import json
import sys
import time
from decimal import Decimal

import pytest

from tests.advice.support import follow
from tests.support.command import KEY, command_in
from tests.tools.test_mcp import SERVER
from tests.web.support import FREE_PORT, Visitor
from tests.web.test_browser import CHROMIUM, OFFLINE, playwright
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.simulator.tokens import text_of
from warmcron.views.advice.edits import Edit

COMMENT = f"# {KEY} <script>alert(1)</script> \u202e {'w' * 200}"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with command_in(tmp_path_factory.mktemp("advice")) as warmcron:
        argv = json.dumps([sys.executable, "-S", str(SERVER)])
        warmcron.configure(f'{FREE_PORT}[context]\nsystem = "{text_of(1000)}"\n[mcp.desk]\ncommand = {argv}')
        tools = [
            {"name": name, "description": text_of(900, name), "inputSchema": {"type": "object"}}
            for name in ("list", "close", "merge")
        ]
        warmcron.write("replies.json", json.dumps({"tools/list": tools}))
        warmcron.schedule(
            f'tools = ["desk"] {COMMENT}', when=f'cron = "0 {(time.gmtime().tm_hour + 12) % 24} * * *"'
        )
        warmcron.schedule(name="idle")
        warmcron.script(
            Say(tool_use("desk__list")),
            *[Say(tool_use("desk__list", n=n)) for n in range(3)],
            Say(finish("Done.")),
        )
        visitor = Visitor(warmcron, warmcron.daemon())
        for _ in range(10):
            visitor.ended(visitor.start("job"))
        yield visitor


def test_the_command_the_api_and_the_page_give_the_same_advice(site):
    (line,) = site.warmcron.json("costs")
    (advice,) = line["advice"]
    assert site.get("/api/advice").json() == {"advice": [advice], "judged": 1, "unread": 0}
    (edit,) = advice["edits"]
    assert edit["old"] == f'tools = ["desk"] {COMMENT}'.replace(KEY, "[secret]")
    assert edit["new"] == 'tools = ["desk__list"]'

    text, page = site.warmcron("costs", "job").out, site.get("/spend").text
    for shown in (text, page):
        assert f"about ${Decimal(advice['usd_per_month']):.2f}" in shown
        assert "No run called desk__close and desk__merge" in shown
        assert "schedules/job.toml:3" in shown
        assert KEY not in shown
    assert '+ tools = ["desk__list"]' in text
    assert "\u202e" not in text
    assert "<script>alert" not in page


@pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
def test_a_phone_shows_the_lines_as_text_and_within_its_width(site):
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)
        page = browser.new_page(viewport={"width": 340, "height": 700})
        page.goto(site.link)
        page.goto(f"{site.address}/spend")
        assert "<script>alert(1)</script>" in page.inner_text("#advice del")
        assert page.inner_text("#advice ins") == 'tools = ["desk__list"]'
        assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_a_schedule_without_a_record_gets_none_and_an_unknown_one_is_refused(site):
    assert site.get("/api/advice?schedule=idle").json() == {"advice": [], "judged": 0, "unread": 0}
    assert "Nothing yet" in site.get("/spend?schedule=idle").text
    assert "Did you mean" in site.get("/api/advice?schedule=jobs", 404).text
    assert site.ask("/api/advice").status_code == 401


def test_costs_are_still_shown_when_the_config_is_broken(site):
    shown = site.warmcron("--json", "costs", WARMCRON_DEFAULTS__EFFORT="enormous")
    assert [each["advice"] for each in shown.records] == [[]]
    assert "no advice, because the config has mistakes" in shown.err


def test_the_narrowed_server_runs_and_the_advice_is_gone(site):
    warmcron, file = site.warmcron, site.warmcron.root / "schedules/job.toml"
    original = file.read_text()
    (edit,) = warmcron.json("costs")[0]["advice"][0]["edits"]
    follow(warmcron.root, [Edit(**edit | {"old": edit["old"].replace("[secret]", KEY)})])
    try:
        assert warmcron.json("costs")[0]["advice"] == []
        assert "desk__merge" not in warmcron("run", "job", "--dry-run").out
    finally:
        file.write_text(original)
