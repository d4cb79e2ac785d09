"""The guide's on-call job, from Alertmanager's request to the chat's message, in real processes."""

import json
import re

import httpx2

from tests.support.command import until
from tests.support.events import SECRET, from_alertmanager
from tests.support.sinks import WebhookSink
from tests.web.support import PLAIN_HTTP, Visitor
from warmcron.simulator.script import Say, finish, tool_use

CAUSE = "03:12:01 ERROR checkout: the pool has no connection left"


def triage(asked):
    """Searches for the service that the alert names, and reports what it finds, but only once."""
    if "<memory>" in asked.first_text:
        return Say(finish("", "quiet"))
    if not asked.turn:
        return Say(tool_use("search_files", pattern=re.search(r'"service": ?"(\w+)"', asked.first_text)[1]))
    return Say(tool_use("remember", text="3b15fd163d36582e: the pool"), finish(asked.results[0].text))


def test_an_alert_is_triaged_once_and_its_end_costs_nothing(follow):
    with WebhookSink() as chat:
        theirs = {"YOUR-SECRET": SECRET, "slack://TOKEN_A/TOKEN_B/TOKEN_C": chat.url}
        reader = follow("guide/alerts.md", theirs | {"http://127.0.0.1:8477": "$DAEMON"})
        warmcron, reader.sim.model = reader.warmcron, triage
        site = Visitor(warmcron, reader.daemon())

        def notify(status):
            answer = httpx2.post(f"{site.address}/hooks/on-call", **from_alertmanager(status), **PLAIN_HTTP)
            assert answer.status_code == 202
            return answer.json()["occurrence_id"]

        warmcron("pause", "on-call")
        reader.sees("occurrence_id", answer := reader.types("curl", DAEMON=site.address))
        keys = [json.loads(answer)["occurrence_id"], notify("firing"), notify("resolved")]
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
