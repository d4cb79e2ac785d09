"""The page in real Chromium."""

import re
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.cluster.support import cluster_on
from tests.support.command import PATIENCE, until
from tests.support.results import report
from tests.support.sinks import WebhookSink
from tests.web.support import CONFIG, SCRIPT, Visitor, obedient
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
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
at_both_sizes = pytest.mark.parametrize("page", [{}, PHONE], ids=["desktop", "phone"], indirect=True)
MARKUP = '</pre></title><img src="/x"><script>document.title = "ran"</script>{{ 7 * 7 }}'


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture
def page(browser, site, request):
    """Signed in. No script may fail, and nothing may break the content policy."""
    page, complaints = browser.new_page(**getattr(request, "param", {})), []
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
    expect(page.locator(".request pre")).to_contain_text(["echo deployed v2"])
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


def test_enter_in_the_reason_denies(page, site):
    request = site.waiting("release")
    page.get_by_label("Reason for denying").fill("Too late.")
    page.keyboard.press("Enter")
    assert "Too late." in site.ended(request["occurrence_id"])["result"]


def test_cancel_asks_first(page, site):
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
    expect(page.locator(".request pre").first).to_contain_text("w\\u202e")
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


# No button changes its meaning


def button(page, name):
    return page.get_by_role("button", name=name).first


def aimed_at(page, target):
    """Rest the pointer on a button, and return what presses that place, whatever is there by then."""
    expect(target).to_be_enabled()
    target.scroll_into_view_if_needed()
    box = target.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    if page.viewport_size == PHONE["viewport"]:
        return partial(page.touchscreen.tap, x, y)
    page.mouse.move(x, y)
    return partial(page.mouse.click, x, y)


def posts_of(page):
    sent = []
    page.on(
        "request", lambda request: request.method == "POST" and sent.append(request.url.split("/api/")[1])
    )
    return sent


def settled(page):
    expect(page.locator("[aria-disabled]")).to_have_count(0)


def two_requests(page, site):
    site.warmcron.script(Say(tool_use("deploy", what="v2"), tool_use("deploy", what="v3")))
    site.start("release")
    until(lambda: site.get("/api/approvals").json())
    page.reload()
    return site.get("/api/approvals").json()[0]["approval_id"]


@at_both_sizes
def test_a_second_tap_does_not_approve_the_next_request(page, site):
    first, sent = two_requests(page, site), posts_of(page)
    press = aimed_at(page, button(page, "Approve"))
    press()
    page.wait_for_timeout(500)
    press()
    expect(page.locator(".closed")).to_contain_text("approved through the page")
    settled(page)
    press()
    button(page, "Clear").click()
    expect(page.locator(".closed")).to_have_count(0)
    assert sent == [f"approvals/{first}/approve"]


@at_both_sizes
def test_a_request_that_is_answered_elsewhere_leaves_its_place_and_the_focus_to_no_other(page, site):
    first, sent = two_requests(page, site), posts_of(page)
    press = aimed_at(page, button(page, "Approve"))
    button(page, "Approve").focus()
    site.post(f"/api/approvals/{first}/deny")
    expect(page.locator(".closed")).to_contain_text("denied through the api")
    settled(page)
    page.keyboard.press("Enter")
    press()
    tab_to(page, button(page, "Approve"))
    assert sent == []


@at_both_sizes
def test_a_request_that_arrives_above_does_not_take_the_place_of_the_one_being_read(page, site):
    first, sent = two_requests(page, site), posts_of(page)
    press = aimed_at(page, button(page, "Approve"))
    site.warmcron.sim.model = obedient
    site.waiting("measure")
    expect(page.locator(".request").first).to_contain_text("sensor")
    settled(page)
    press()
    expect(page.locator(".closed")).to_have_count(1)
    assert sent == [f"approvals/{first}/approve"]


@at_both_sizes
def test_pause_moves_no_row_and_does_not_turn_into_resume(page):
    sent, press = posts_of(page), aimed_at(page, button(page, "Pause: job"))
    before = button(page, "Pause: measure").bounding_box()
    press()
    expect(button(page, "Resume: job")).to_be_enabled()
    press()
    page.keyboard.press("Enter")
    assert button(page, "Pause: measure").bounding_box() == before
    assert sent == ["schedules/job/pause"]


@at_both_sizes
def test_cancel_does_not_turn_into_run_now(page, site):
    key = site.waiting("release")["occurrence_id"]
    page.reload()
    page.on("dialog", lambda question: question.accept())
    sent, press = posts_of(page), aimed_at(page, button(page, "Cancel: release"))
    press()
    expect(button(page, "Run now: release")).to_be_enabled()
    press()
    page.keyboard.press("Enter")
    settled(page)
    assert sent == [f"occurrences/{key}/cancel"]


def test_a_button_that_has_just_appeared_ignores_the_pointer_for_a_moment(page, site):
    sent = posts_of(page)
    page.clock.install()
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)
    site.waiting("release")
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    button(page, "Approve").click(force=True)
    page.clock.resume()
    settled(page)
    assert sent == []


# Everyday tasks


@at_both_sizes
def test_a_script_has_its_own_lines_and_its_arguments_stay_in_order(page, site):
    site.warmcron.script(Say(tool_use("shell", command=f"{SCRIPT}\nmv אב גד ٣ ٢")))
    site.waiting("tidy")
    page.reload()
    assert page.inner_text(".request pre").splitlines()[:13] == SCRIPT.splitlines()
    lines = [each.bounding_box()["y"] for each in page.locator(".line").all()]
    words = [each.bounding_box()["x"] for each in page.locator(".line bdi").all()]
    assert (len(set(lines)), len(words), words) == (14, 4, sorted(words))


def test_pasted_lines_reach_the_model_unchanged(page, site):
    request, text = site.waiting("measure"), "one\n\n  two\tcolumns\nthree"
    page.get_by_role("textbox", name="Reply").focus()
    page.keyboard.insert_text(text)
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("four\n")
    assert site.ended(request["occurrence_id"])["result"] == f"Got: {text}\nfour"


def test_a_link_opened_while_signed_out_leads_to_its_occurrence(page, site):
    address = f"{site.address}/occurrences/{site.ended(site.start('job'))['occurrence_id']}?utm_source=x"
    page.context.clear_cookies()
    page.goto(address)
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.locator(".note")).to_contain_text("not this daemon's token")
    page.get_by_label("Token").fill(site.link)
    page.keyboard.press("Enter")
    expect(page.locator("#result")).to_contain_text("Done.")
    assert page.url == address


def test_run_now_with_no_room_under_a_cap_says_skipped_and_why(page):
    button(page, "Run now: unfunded").click()
    expect(page.get_by_role("status")).to_contain_text(re.compile("skipped.*daily_usd"))


def test_run_all_with_no_room_under_a_cap_says_how_many_were_skipped_and_why(browser, own_site):
    members = 'for_each = [{ name = "acme" }, { name = "globex" }]'
    own_site.warmcron.schedule(f"{members}\nlimits.daily_usd = 0.0001", "shops")
    until(lambda: own_site.daemon.events("config.reloaded"))
    with browser.new_page() as page:
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(own_site.link)
        button(page, "Run all: shops").click()
        expect(page.get_by_role("status")).to_contain_text(re.compile("2 of 2 .*skipped.*daily_usd"))


@at_both_sizes
def test_a_run_is_started_with_other_inputs_and_then_tried_on_another_model(page, site):
    page.get_by_role("link", name="Options for a run of tidy").click()
    page.get_by_label("days").fill("many")
    button(page, "Start").click()
    expect(page.get_by_role("status")).to_contain_text("The input days must be")
    page.get_by_label("days").fill("30")
    button(page, "Start").click()
    page.get_by_role("link", name="Trial").click()
    expect(page.get_by_label("days")).to_have_value("30")
    page.get_by_label("Model").select_option("claude-haiku-5-5")
    button(page, "Start").click()
    expect(page.locator("h1")).to_contain_text(re.compile("succeeded.*trial"))
    tried = site.get(f"/api/occurrences/{page.url.rpartition('/')[2]}").json()
    assert (tried["inputs"], tried["changed"]) == ({"days": 30, "note": "a\nb"}, ["model"])


def test_every_action_works_from_either_of_two_nodes(browser, postgres_server, tmp_path):
    with postgres_server.database() as url, cluster_on(url, tmp_path) as cluster, WebhookSink() as hook:
        warmcron = cluster.warmcron
        warmcron.configure(f'[runtime]\nnotify = "{hook.url}/ops"\n{CONFIG}')
        warmcron.schedule('tools = ["deploy"]', "release")
        warmcron.schedule('tools = ["deploy"]\nlimits.approval_wait = "3s"', "hasty")
        warmcron.schedule(f'deliver = "{hook.url}/team"')
        warmcron.schedule('for_each = ["a", "b"]', "shops")
        warmcron.sim.model = obedient
        web = {"WARMCRON_WEB__ENABLED": "true", "WARMCRON_WEB__PUBLIC_URL": "https://agents.example.com"}
        one, two = (Visitor(warmcron, each, f"node-{at}") for at, each in enumerate(cluster.start(2, **web)))
        with browser.new_context() as desk, browser.new_context(**PHONE) as signed_out:
            here, there, phone = desk.new_page(), desk.new_page(), signed_out.new_page()
            for page, node in ((here, one), (there, two)):
                page.goto(node.link)
                page.on("dialog", lambda question: question.accept())

            hook.answer(404)
            button(here, "Run now: job").click()
            button(there, "Resend").click()
            until(lambda: one.get("/api/occurrences/job").json()["delivery"] == "delivered")
            there.goto(f"{two.address}/occurrences/job")
            button(there, "Rerun").click()
            expect(there.locator("h1")).to_contain_text(re.compile("succeeded.*rerun"))
            there.get_by_role("link", name="Trial").click()
            button(there, "Start").click()
            expect(there.locator("h1")).to_contain_text(re.compile("succeeded.*trial"))
            there.goto(two.address)

            button(here, "Run now: release").click()
            (alert,) = until(lambda: [each.json for each in hook.received if "approval_id" in each.json])
            expect(button(here, "Approve")).to_be_visible()
            phone.goto(alert["link"].replace("https://agents.example.com", two.address))
            button(phone, "Approve").tap()
            expect(phone.locator("h1")).to_have_text("Approved")
            expect(here.locator(".card.closed")).to_contain_text("approved through the link")
            assert "deployed v2" in one.ended(alert["occurrence_id"])["result"]

            button(here, "Pause: shops").click()
            button(there, "Resume: shops").click()
            button(there, "Run all: shops").click()
            expect(here.locator("#schedule-shops")).to_contain_text("2 succeeded")
            button(here, "Run now: release").click()
            button(there, "Cancel: release").click()
            expect(here.get_by_role("link", name="release: cancelled")).to_be_visible()

            one.waiting("hasty")
            here.reload()
            expect(here.locator(".closed")).to_contain_text("expired")
            expect(there.locator("#schedule-hasty")).to_contain_text("lapsed")
        assert cluster.ledger == cluster.bill
