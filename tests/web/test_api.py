"""The JSON API, and who is let in."""

import re
from pathlib import Path

import pytest

from tests.support.command import KEY
from tests.web.support import AS_BROWSER
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.web.inputs import MOST_BODY_BYTES

MANUAL = (Path(__file__).parents[2] / "docs/reference/web.md").read_text()
DOCUMENTED = re.findall(r"^\| `(GET|POST) (/\S+)`", MANUAL, re.MULTILINE)
PAGES = ("/", "/history", "/spend", "/occurrences/job")


def test_a_run_can_be_started_and_reads_as_it_does_in_the_terminal(site):
    shown = site.ended(site.start("job"))
    assert (shown["status"], shown["result"], shown["manual"]) == ("succeeded", "Done.", True)
    assert [shown] == site.warmcron.json("show", shown["occurrence_id"])
    assert site.get("/api/occurrences?schedule=job&limit=1").json()[0]["cost_usd"] == shown["cost_usd"]


def test_a_time_from_an_answer_can_be_pasted_into_a_query(site):
    first, second = (site.ended(site.start("job")) for _ in range(2))
    assert "+" in second["scheduled_for"]
    (found,) = site.get(f"/api/occurrences?limit=1&before={second['scheduled_for']}").json()
    assert found["occurrence_id"] == first["occurrence_id"]


def test_an_approval_lets_the_call_run_and_counts_once(site):
    request = site.waiting("release")
    path = f"/api/approvals/{request['approval_id']}"
    assert site.post(f"{path}/approve")["state"] == "approved"
    assert site.get(path).json()["answered_via"] == "api"
    assert "deployed v2" in site.ended(request["occurrence_id"])["result"]
    assert "it is approved" in site.post(f"{path}/deny", 409)["error"]


def test_the_model_hears_why_it_was_denied(site):
    request = site.waiting("release")
    site.post(f"/api/approvals/{request['approval_id']}/deny", json={"text": "Not on a Friday."})
    result = site.ended(request["occurrence_id"])["result"]
    assert "Not on a Friday." in result
    assert "deployed" not in result


def test_a_device_call_takes_a_reply_and_not_an_approval(site):
    request = site.waiting("measure")
    path = f"/api/approvals/{request['approval_id'][:8]}"
    assert "is a device call" in site.post(f"{path}/approve", 409)["error"]
    site.post(f"{path}/reply", json={"text": "21 °C"})
    assert site.ended(request["occurrence_id"])["result"] == "Got: 21 °C"


def test_a_second_start_obeys_the_overlap_rule_and_cancel_ends_the_first(site):
    key = site.waiting("release")["occurrence_id"]
    assert site.post("/api/schedules/release/run", 202)["reason"] == "overlap"
    site.post("/api/occurrences/release/cancel")
    assert site.ended(key)["status"] == "cancelled"
    assert "already ended" in site.post(f"/api/occurrences/{key}/cancel", 409)["error"]


def test_pause_and_resume_show_in_the_status(site):
    def state():
        return site.get("/api/status").json()["schedules"][0]["state"]

    assert site.post("/api/schedules/job/pause") == {"schedule_id": "job", "paused": True}
    assert state() == "paused"
    site.post("/api/schedules/job/resume")
    assert state() == "active"


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "required"),
        (b"text=hello", 400, "JSON"),
        (b'{"text": 5}', 400, "string"),
        (b'{"text": "a", "txet": "b"}', 400, "txet"),
        (b'{"text": "\\ud800"}', 400, "JSON"),
        (b"\xff\xfe", 400, "JSON"),
        pytest.param(b"[" * 100_000, 400, "JSON", id="nested"),
        pytest.param(b" " * (MOST_BODY_BYTES + 1), 413, f"{MOST_BODY_BYTES:,} bytes", id="large"),
        pytest.param([b" " * 1000] * (MOST_BODY_BYTES // 1000 + 1), 413, "limit", id="large in chunks"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(site, body, status, cause):
    assert cause in site.post("/api/approvals/abcdef/reply", status, content=body)["error"]


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        ("/api/occurrences?limit=501", 400, "limit"),
        ("/api/occurrences?status=fine", 400, "succeeded"),
        ("/history?before=yesterday", 400, "before"),
        ("/history?schedule=a%00b", 400, "schedule"),
        ("/api/occurrences?schedule=jobb", 404, 'Did you mean "job"'),
        ("/history?schedule=jobb", 404, "no schedule"),
        ("/spend?days=0", 400, "days"),
        ("/spend?schedule=jbo", 404, "no schedule"),
        ("/occurrences/ffffffff", 404, "ffffffff"),
        ("/api/occurrences/a%00b", 404, "Nothing is named"),
        ("/api/schedules/job/run", 405, "Not Allowed"),
        ("/nowhere", 404, "Not Found"),
    ],
)
def test_a_bad_address_is_refused_with_its_cause(site, path, status, cause):
    assert cause in site.get(path, status).json()["error"]
    assert site.ask(path, headers=site.bearer | AS_BROWSER).status_code == status


def test_every_documented_route_exists_and_needs_the_token(site):
    assert len(DOCUMENTED) == 19
    wrong = [{}, {"Authorization": "Bearer"}, {"Authorization": f"Bearer {site.token[:-1]}"}]
    wrong += [{"Authorization": "Bearer é".encode()}, {"Cookie": f"warmcron-{site.address.split(':')[2]}=x"}]
    for method, path in [*DOCUMENTED, ("GET", "/metrics"), *(("GET", each) for each in PAGES)]:
        assert {site.ask(path, method, headers=each).status_code for each in wrong} == {401}, path
        assert "Not Found" not in site.ask(path, method, headers=site.bearer).text, path


def test_a_page_ignores_the_parameters_that_a_mail_adds_and_the_api_refuses_them(site):
    key = site.ended(site.start("job"))["occurrence_id"]
    for path in ("/?", "/history?", "/spend?", f"/occurrences/{key}?", f"/compare?first={key}&second={key}&"):
        site.get(f"{path}utm_source=x&fbclid=y")
    assert "utm_source" in site.get("/api/occurrences?utm_source=x", 400).json()["error"]


def test_signing_in_never_leads_to_another_site(site):
    for path in ("//other.example/", "/%2Fother.example/", "/%5Cother.example/"):
        assert re.match(r"/[^/\\]", site.ask(f"{path}?token={site.token}").headers["location"])


def test_the_link_trades_its_token_for_a_private_cookie(site):
    response = site.ask(f"/?token={site.token}")
    cookie = response.headers["set-cookie"]
    assert (response.status_code, response.headers["location"]) == (303, "/")
    assert "HttpOnly" in cookie
    assert site.token not in cookie + site.get("/").text + site.daemon.out + site.daemon.err
    assert site.ask("/", headers={"Cookie": cookie.partition(";")[0]}).status_code == 200
    assert site.ask(f"/api/status?token={site.token}").status_code == 401
    assert "not this daemon" in site.ask("/?token=wrong", headers=AS_BROWSER).text


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9000", 200),
        ("[::1]", 200),
        ("other.example", 403),
        ("127.0.0.1.other.example", 403),
        ("other.example@127.0.0.1", 403),
        ("", 403),
    ],
)
def test_a_foreign_host_header_is_refused_even_with_the_token(site, host, status):
    assert site.ask("/api/status", headers=site.bearer | {"Host": host}).status_code == status


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Mode": "navigate"},
    ],
)
def test_another_site_cannot_act(site, headers):
    assert site.ask("/api/schedules/job/pause", "POST", headers=site.bearer | headers).status_code == 403
    assert site.get("/api/status").json()["schedules"][0]["state"] == "active"


def test_every_answer_forbids_inline_and_outside_content(site):
    for response in (site.get("/"), site.ask("/"), site.ask("/healthz"), site.ask("/static/live.js")):
        policy = response.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'")
        assert set(re.findall(r" ('?[\w*:/.-]+'?)(?:;|$)", policy)) == {"'none'", "'self'"}


def test_no_page_or_answer_shows_a_secret_that_the_model_repeats(site):
    site.warmcron.script(Say(finish("x" * 190 + KEY)))
    site.ended(site.start("job"))
    site.warmcron.script(Say(tool_use("deploy", what=KEY)))
    site.waiting("release")
    paths = (*PAGES, "/occurrences/release", "/api/status", "/api/approvals", "/api/occurrences/release")
    for path in paths:
        assert KEY[:9] not in site.ask(path, headers=site.bearer, follow_redirects=True).text, path
    assert "[secret]" in site.get("/").text
