"""The page in real Chromium."""

import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.support.command import PATIENCE
from tests.support.results import report
from warmcron.simulator.script import Say, finish, tool_use

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = playwright.expect
expect.set_options(timeout=PATIENCE * 1000)

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
MARKUP = '</pre></title><img src="/x"><script>document.title = "ran"</script>{{ 7 * 7 }}'


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture
def page(browser, site):
    """Signed in. No script may fail, and nothing may break the content policy."""
    page, complaints = browser.new_page(), []
    page.on("pageerror", complaints.append)
    page.on("console", lambda line: "Content Security" in line.text and complaints.append(line.text))
    page.goto(site.link)
    yield page
    page.close()
    assert not complaints


def tab_to(page, target):
    for _ in range(40):
        page.keyboard.press("Tab")
        if target.evaluate("each => each === document.activeElement"):
            return
    pytest.fail("the keyboard cannot reach it")


def test_the_link_leaves_no_token_in_the_address_and_a_pasted_one_works_too(page, site):
    assert page.url == f"{site.address}/"
    page.context.clear_cookies()
    page.reload()
    page.get_by_label("Token").fill(site.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Schedules")).to_be_visible()
    assert page.url == f"{site.address}/"


def test_a_run_is_started_approved_and_seen_to_end_by_keyboard_alone(page):
    tab_to(page, page.get_by_role("button", name="Run now: release"))
    page.keyboard.press("Enter")
    expect(page.locator(".request pre")).to_contain_text('"what": "v2"')
    tab_to(page, page.get_by_role("button", name="Approve"))
    page.keyboard.press("Enter")
    outcome = page.get_by_role("link", name="release: succeeded")
    expect(outcome).to_be_visible()
    tab_to(page, outcome)
    page.keyboard.press("Enter")
    expect(page.locator("#result")).to_contain_text("deployed v2")


def test_typed_text_and_focus_outlast_updates_above_and_below(page, site):
    first, request = site.waiting("release"), site.waiting("measure")
    reply = page.get_by_role("textbox", name="Reply")
    reply.click()
    page.keyboard.type("21 deg")
    site.post(f"/api/approvals/{first['approval_id']}/deny")
    site.post("/api/schedules/job/pause")
    expect(page.get_by_role("button", name="Resume: job")).to_be_visible()
    expect(page.locator(".request")).to_have_count(1)
    page.keyboard.type("rees\n")
    assert site.ended(request["occurrence_id"])["result"] == "Got: 21 degrees"


def test_a_double_click_does_not_approve_the_request_that_moves_under_the_pointer(page, site):
    site.warmcron.script(Say(tool_use("deploy", what="v2"), tool_use("deploy", what="v3")))
    site.start("release")
    expect(page.locator(".request")).to_have_count(2)
    page.get_by_role("button", name="Approve").first.click()
    expect(page.locator(".request")).to_have_count(1)
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.get_by_role("button", name="Pause: job").click()
    expect(page.get_by_role("button", name="Resume: job")).to_be_visible()
    assert sent == [f"{site.address}/api/schedules/job/pause"]


def test_holding_enter_acts_once(page):
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    page.get_by_role("button", name="Pause: job").focus()
    page.keyboard.down("Enter")
    expect(page.get_by_role("button", name="Resume: job")).to_be_focused()
    page.keyboard.down("Enter")  # a key that is already down repeats
    page.keyboard.up("Enter")
    page.get_by_role("button", name="Pause: release").click()
    expect(page.get_by_role("button", name="Resume: release")).to_be_visible()
    assert [each.rpartition("/")[2] for each in sent] == ["pause", "pause"]


def test_enter_in_the_reason_denies(page, site):
    request = site.waiting("release")
    page.get_by_label("Reason for denying").fill("Too late.")
    page.keyboard.press("Enter")
    assert "Too late." in site.ended(request["occurrence_id"])["result"]


def test_pause_keeps_the_focus_for_resume_and_cancel_asks_first(page, site):
    page.get_by_role("button", name="Pause: job").click()
    expect(page.get_by_role("button", name="Resume: job")).to_be_focused()
    key = site.waiting("release")["occurrence_id"]
    page.goto(f"{site.address}/occurrences/{key}")
    page.get_by_role("button", name="Cancel").click()  # the question is dismissed
    assert site.get(f"/api/occurrences/{key}").json()["status"] == "waiting"
    page.on("dialog", lambda question: question.accept())
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("h1")).to_contain_text("cancelled")


def test_each_part_of_a_bar_is_as_wide_as_its_tokens(page, site):
    written = {"ephemeral_1h_input_tokens": 3000, "ephemeral_5m_input_tokens": 1500}
    usage = {"cache_read_input_tokens": 4000, "cache_creation_input_tokens": 4500, "input_tokens": 1000}
    site.warmcron.script(Say(finish("Done."), output_tokens=500, usage=usage | {"cache_creation": written}))
    page.goto(f"{site.address}/occurrences/{site.ended(site.start('job'))['occurrence_id']}")
    whole, parts = page.locator(".stack").bounding_box(), page.locator(".stack rect").all()
    shares = [part.bounding_box()["width"] / whole["width"] for part in parts]
    assert shares == pytest.approx([0.4, 0.3, 0.15, 0.1, 0.05], abs=0.005)
    assert len({part.evaluate("each => getComputedStyle(each).fill") for part in parts}) == 5


def test_what_a_model_writes_stays_text_and_fits_a_phone(page, site):
    text = MARKUP + "w" * 300
    site.warmcron.script(Say(finish(text, "failed")))
    site.ended(site.start("job"))
    site.warmcron.script(Say(tool_use("deploy", what=f"{text}\u202e")))
    site.waiting("release")
    expect(page.locator(".request pre")).to_contain_text("w\\u202e")
    page.set_viewport_size({"width": 340, "height": 700})
    for path in ("/", "/history", "/occurrences/job", "/occurrences/release", "/spend"):
        page.goto(site.address + path)
        assert path == "/spend" or "{{ 7 * 7 }}" in page.inner_text("main"), path
        assert page.locator("main img, main script").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") == 340, path


def test_dark_mode_follows_the_system(page):
    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        return page.evaluate("Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])")

    assert brightness("dark") < 50 < 200 < brightness("light")


def test_a_page_that_cannot_update_says_so_until_it_can(page):
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
    page.context.set_offline(False)
    expect(page.locator("#stale")).to_be_empty()


def test_a_form_on_another_local_port_cannot_use_the_cookie(page, site, tmp_path):
    form = f'<form method="post" action="{site.address}/api/schedules/job/pause"><button>Go</button></form>'
    (tmp_path / "index.html").write_text(form)
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as other:
        Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        other.shutdown()
    page.get_by_role("button").click()
    expect(page.locator("body")).to_contain_text("another site")
    assert site.get("/api/status").json()["schedules"][0]["state"] == "active"


def test_a_report_is_rendered_with_nothing_loaded_and_its_files_are_only_saved(page, site):
    text = f"**Up**\n\n| a | b |\n|---|--:|\n| x | 1 |\n\n![chart](/loaded.png) {MARKUP}"
    key = site.reported(text, {"note": MARKUP}, {"page #1.html": MARKUP.encode()})
    page.goto(f"{site.address}/occurrences/{key}")
    expect(page.locator("#result strong")).to_have_text("Up")
    expect(page.locator("#result td").last).to_have_css("text-align", "-webkit-right")
    expect(page.locator("#data")).to_contain_text("<script>")
    assert page.locator("#result :is(img, script)").count() == 0
    link = page.get_by_role("link", name="page #1.html")
    link.evaluate("link => link.removeAttribute('download')")  # as when its address is opened
    with page.expect_download() as saved:
        link.click()
    assert (saved.value.suggested_filename, saved.value.path().read_text()) == ("page #1.html", MARKUP)
    assert page.title() != "ran"


@pytest.mark.parametrize("width", [1280, 340])
def test_a_trial_is_marked_in_history_and_compared_with_its_original(page, site, width):
    first = site.reported("The **dear** one.", {"total": 1}, {"chart.csv": b"1,2"})
    site.warmcron.script(report(f"The cheap one. {MARKUP}{'w' * 300}", data={"total": MARKUP}))
    (tried,) = site.warmcron.json("rerun", first, "--trial", "--model", "claude-haiku-5-5")
    page.set_viewport_size({"width": width, "height": 700})

    def fits():
        return page.evaluate("document.documentElement.scrollWidth") == width

    page.goto(f"{site.address}/history")
    row = page.locator(f"#occurrence-{tried['occurrence_id']}")
    expect(row.locator(".badge.trial")).to_be_visible()
    assert fits()
    row.get_by_role("link", name="changed: model").click()
    expect(page.locator("#definition del")).to_have_text("claude-sonnet-5-5")
    expect(page.locator("#definition ins")).to_have_text("claude-haiku-5-5")
    expect(page.locator("#given")).to_contain_text("The same")
    expect(page.get_by_role("row", name="Cost, uncached")).to_contain_text("x")
    expect(page.get_by_role("link", name="chart.csv")).to_be_visible()
    dear, cheap = page.locator("#result .card").all()
    expect(dear.locator("strong")).to_have_text("dear")
    expect(cheap).to_contain_text("{{ 7 * 7 }}")
    assert page.locator("main img, main script").count() == 0
    assert (dear.bounding_box()["y"] == cheap.bounding_box()["y"]) == (width > 760)
    assert fits()

    page.get_by_role("link", name="Swap sides").click()
    expect(page.locator("#definition del")).to_have_text("claude-haiku-5-5")
    page.get_by_role("link", name=first[:8]).click()
    page.get_by_role("link", name="Compare with its rerun").click()
    expect(page).to_have_url(f"{site.address}/compare?first={first}&second={tried['occurrence_id']}")
    for query, status in (("", 400), ("first=%00", 400), (f"first={first}&second=nothing", 404)):
        site.get(f"/compare?{query}", status)
