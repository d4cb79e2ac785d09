"""The guide's pages, followed as a reader would. The longer jobs have files of their own beside this one."""

import re
import tomllib
from decimal import Decimal

import pytest

from tests.check import support as check
from tests.examples.reader import MAIL_URL, ROOT, files_of
from tests.support.command import until
from tests.support.sinks import SmtpSink, plain_text_of
from tests.support.site import Site, posts_in, rss
from tests.web.support import Visitor
from warmcron.simulator.script import Say, finish, tool_use

PAGES = sorted(ROOT.glob("docs/guide/*.md"))
TESTS = "".join(each.read_text() for each in ROOT.glob("tests/examples/test_*.py"))


def allow(reader, site):
    """The pages' hosts are public, and their stand-in is not."""
    reader.warmcron.environ["WARMCRON_DEFAULTS__OPTIONS__FETCH_HOSTS"] = f'["{site.address}"]'


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_test_follows_each_page_and_what_is_also_shipped_is_the_same(page):
    assert f'follow("guide/{page.name}"' in TESTS
    shipped_tools = tomllib.loads((ROOT / "config.toml").read_text())["tools"]
    for _, path, text in files_of(page):
        if path == "config.toml":
            tools = tomllib.loads(text).get("tools", {})
            assert all(tool == shipped_tools.get(name, tool) for name, tool in tools.items())
        elif path.startswith("schedules/") and (ROOT / path).exists():
            # A shipped schedule starts with how to turn it on.
            assert text == (ROOT / path).read_text().rpartition("\nenabled = false\n")[2]


def test_the_first_schedule_is_checked_run_by_hand_and_run_on_time(follow):
    def answer(asked):
        if not asked.turn:
            return Say(tool_use("list_files"))
        if note := re.search(r"\w+\.md", asked.results[0].text):
            return Say(tool_use("read_file", path=note[0]))
        return Say(finish(re.search("Open: .*", asked.results[0].text)[0]))

    reader = follow("guide/first-schedule.md")
    reader.sim.model = check.model()
    reader.sees("held", reader.types("--live"))
    reader.sim.exchanges.clear()

    reader.sim.model = answer
    reader.sees("succeeded", reader.types("--dry-run"))
    assert (reader.reports(), len(reader.sim.exchanges)) == (["Open: book the dentist."], 3)

    Visitor(reader.warmcron, reader.warmcron.daemon(WARMCRON_SCHEDULES__NOTES__EVERY="1s"))
    assert set(reader.reports(count=2)) == {"Open: book the dentist."}
    assert "http://127.0.0.1:" in reader.types("warmcron status")


def test_a_page_and_a_log_cost_nothing_until_they_change_and_a_lost_log_is_a_failure(follow):
    def versions(newest):
        rows = "".join(f"<p>Version {n}.{newest if n == 17 else 1} is supported.</p>" for n in range(10, 19))
        return f"<!doctype html><title>Versions</title><main>{rows}</main>"

    with Site() as site:
        reader = follow("guide/watch.md", {"https://www.postgresql.org": site.url})
        allow(reader, site)
        reader.sim.model = lambda asked: Say(finish(asked.first_text.partition("<source>")[2]))
        reader.daemon("page-watch", "log-watch")
        site.pages["/support/versioning/"] = versions(4)
        assert "Version 10.1" in reader.types("run page-watch")
        reader.sees("unchanged", reader.types("run page-watch"))
        site.pages["/support/versioning/"] = versions(5)
        news = reader.types("run page-watch")
    assert ("+ Version 17.5" in news, "Version 10.1" in news) == (True, False)

    def outcome(status=0):
        (ended,) = reader.warmcron.json("run", "log-watch", status=status)
        return ended["status"], ended["reason"]

    reader.types("run log-watch")
    assert "/checkout answered 503" in reader.reports("log-watch*.md")[0]
    reader.add("workspaces/logs/app.log", "INFO db: fine\n")
    assert outcome() == ("skipped", "unchanged")
    (reader.root / "workspaces/logs/app.log").unlink()
    outcome()
    assert "app.log" in reader.reports("*.alert.txt")[0]
    assert outcome(status=1) == ("failed", "source_failed")
    assert len(reader.sim.exchanges) == 4


def test_the_briefing_is_shown_each_item_once_opens_a_page_and_arrives_by_mail(follow):
    with SmtpSink() as smtp, Site() as site:
        reader = follow("guide/briefing.md", {MAIL_URL: smtp.url, '"https://': f'"{site.url}/'})
        allow(reader, site)
        feeds = ("news.ycombinator.com/rss", "lwn.net/headlines/rss", "www.postgresql.org/news.rss")
        site.pages |= {f"/{path}": rss(n) for n, path in enumerate(feeds)} | {"/release": "It is out."}
        opening, ending = Say(tool_use("fetch", url=f"{site.url}/release")), Say(finish("A release is out."))
        reader.warmcron.script(opening, ending, Say("Two posts."))
        reader.daemon("briefing")
        assert posts_in(reader.types("--dry-run")) == [0, 1, 2]
        first, second = (each.asked for each in reader.sim.exchanges)
        assert (posts_in(first.first_text), second.results[0].text) == ([0, 1, 2], "It is out.")
        assert plain_text_of(smtp.wait_for()[0]).strip() == "A release is out."

        assert reader.warmcron.json("run", "briefing")[0]["reason"] == "unchanged"
        reader.types("--trial")
        assert posts_in(reader.sim.exchanges[2].asked.first_text) == [0, 1, 2]
        assert "Two posts." in reader.types("warmcron ask")
    assert [each["Subject"] for each in smtp.received] == ["briefing"]


def test_the_wasteful_job_gets_the_advice_and_each_step_costs_less(follow):
    def answer(asked):
        if asked.turn or "<source>" in asked.first_text:
            return Say(finish("", "quiet"))
        return Say(tool_use("fetch", url=f"{site.url}/"))

    with Site() as site:
        reader = follow("guide/cheaper.md", {"https://www.githubstatus.com": site.url})
        allow(reader, site)
        site.pages["/"] = "".join(f"Service {n} is operational.\n" for n in range(100))
        reader.sim.model = answer
        api = Visitor(reader.warmcron, daemon := reader.daemon("outages"))

        def cost():
            return Decimal(api.ended(api.start("outages"))["cost_usd"])

        before = [cost() for _ in range(10)]
        reader.sees("opening reads", reader.types("warmcron costs"))

        (reader.root / "schedules/outages.toml").write_text(reader.block("only_on_change", "toml"))
        until(lambda: daemon.events("config.reloaded"))
        after = [cost() for _ in range(3)]
        assert (0 < after[0] < before[0], after[1:]) == (True, [0, 0])
        compared = reader.types("warmcron compare")
    reader.sees("cost, uncached", compared)
    assert re.search(r"cost, uncached .* 0\.0\dx", compared)
