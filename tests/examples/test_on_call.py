"""The on-call example, from Alertmanager's request to the chat's message, in real processes."""

import re

import httpx2

from tests.support.command import until
from tests.support.events import SECRET, from_alertmanager
from tests.support.sinks import WebhookSink
from tests.web.support import PLAIN_HTTP, Visitor
from warmcron.simulator.script import Say, finish, tool_use

CAUSE = "00:00:01 ERROR checkout: the pool has no connection left"


def triage(asked):
    """Searches for the service that the alert names, and reports what it finds, but only once."""
    if "<memory>" in asked.first_text:
        return Say(finish("", "quiet"))
    if not asked.turn:
        return Say(tool_use("search_files", pattern=re.search(r'"service":"(\w+)"', asked.first_text)[1]))
    return Say(tool_use("remember", text="3b15fd163d36582e: the pool"), finish(asked.results[0].text))


def test_an_alert_is_triaged_once_and_its_end_costs_nothing(warmcron):
    path = warmcron.root / "schedules/on-call.toml"
    path.write_text(path.read_text().replace("\nenabled = false", "\nenabled = true"))
    warmcron.write("workspaces/logs/app.log", f"00:00:00 INFO search: fine\n{CAUSE}\n")
    for other in ("disk-watch", "weekly-notes"):
        path.with_stem(other).unlink()
    warmcron.sim.model = triage
    with WebhookSink() as chat:
        warmcron.write(".env", f"ALERT_TOKEN={SECRET}\nON_CALL_URL={chat.url}\n")
        site = Visitor(warmcron, warmcron.daemon(WARMCRON_WEB__LISTEN="127.0.0.1:0"))

        def notify(status):
            answer = httpx2.post(f"{site.address}/hooks/on-call", **from_alertmanager(status), **PLAIN_HTTP)
            assert answer.status_code == 202
            return answer.json()["occurrence_id"]

        warmcron("pause", "on-call")
        keys = [notify(status) for status in ("firing", "firing", "resolved")]
        assert "with 2 more behind it" in warmcron("status").out
        for page in ("/", "/history", f"/occurrences/{keys[0]}", "/metrics"):
            assert "queued" in site.get(page).text
        warmcron("resume", "on-call")
        assert [site.ended(key)["status"] for key in keys] == ["succeeded", "quiet", "skipped"]
        until(lambda: site.daemon.events("delivery.succeeded"))
        (message,) = chat.wait_for()
    assert CAUSE in message.json["text"]
    assert len(warmcron.sim.exchanges) == 3
    assert "On a webhook" in site.get("/").text
    assert SECRET not in site.daemon.out
