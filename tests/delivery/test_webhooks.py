from datetime import timedelta

import pytest

from tests.support.sinks import Answer
from warmcron.delivery.outbox import post_deadman
from warmcron.store.states import DeliveryKind

pytestmark = pytest.mark.anyio


async def test_a_webhook_gets_the_text_the_facts_and_a_key(office, hook):
    office.configure("${HOOK}/in", HOOK=hook.url)
    row = await office.send('Grüße, "all"\n')
    (request,) = hook.received
    assert (request.method, request.path, request.headers["Idempotency-Key"]) == ("POST", "/in", row.id)
    assert request.json == row.facts | {
        "delivery_id": row.id,
        "kind": "result",
        "created_at": office.now.isoformat(),
        "title": "news",
        "text": 'Grüße, "all"\n',
    }
    assert (row.state, row.due_at) == ("delivered", None)


@pytest.mark.parametrize("variable", ["http_proxy", "all_proxy"])
async def test_a_webhook_goes_through_the_proxy(office, hook, monkeypatch, variable):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv(variable, f"me:secret@{hook.address}")
    assert (await office.send("report", f"{hook.url}/in")).state == "delivered"
    (request,) = hook.received
    assert (request.path, request.headers["Proxy-Authorization"]) == (f"{hook.url}/in", "Basic bWU6c2VjcmV0")


async def test_a_socks_proxy_is_named_and_not_bypassed(office, hook, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("all_proxy", f"socks5://{hook.address}")
    row = await office.send("report", hook.url)
    assert (row.state, hook.received) == ("pending", [])
    assert "must name an HTTP proxy" in row.error


async def test_an_acknowledgement_with_a_long_header_counts(office, hook):
    hook.answer(Answer(200, {"Content-Security-Policy": "a" * 20_000}))
    assert (await office.send("report", hook.url)).state == "delivered"


async def test_saved_text_is_resent_across_restarts_and_shown_as_undelivered_until_then(office, hook):
    hook.answer(502, 502)
    occurrence = await office.post("report", hook.url)
    for state in ("pending", "pending", "delivered"):
        await office.flush(minutes=1)
        office.restart()
        assert office.rows()[0].state == state
    assert [request.body for request in hook.received] == [hook.received[0].body] * 3
    assert [(event.event, event.occurrence_id) for event in office.events()] == [
        (f"delivery.{name}", occurrence.id) for name in ("retrying", "retrying", "succeeded")
    ]


async def test_a_slow_acknowledgement_is_retried_with_the_same_key(office, hook):
    hook.answer(Answer(held=True))
    office.timeout = timedelta(seconds=0.5)
    row = await office.send("report", hook.url)
    assert (row.state, row.error) == ("pending", "the target did not answer in time")
    office.timeout = timedelta(seconds=30)
    await office.flush(minutes=1)
    assert [request.headers["Idempotency-Key"] for request in hook.received] == [row.id, row.id]
    assert office.rows()[0].state == "delivered"


@pytest.mark.parametrize("status", [307, 400, 401, 404, 410])
async def test_a_refusal_or_a_redirect_fails_at_once(office, hook, status):
    hook.answer(Answer(status, {"Location": f"{hook.url}/elsewhere"}))
    row = await office.send("report", hook.url)
    await office.flush(days=1)
    assert (row.state, len(hook.received)) == ("failed", 1)
    assert f"HTTP {status}" in row.error


@pytest.mark.parametrize(
    ("header", "seconds"), [("600", 600), ("Mon, 01 Mar 2027 07:10:00 GMT", 600), ("soon", 5), ("0", 5)]
)
async def test_retry_after_is_obeyed(office, hook, header, seconds):
    hook.answer(Answer(429, {"Retry-After": header}))
    await office.send("report", hook.url)
    await office.flush(seconds=seconds - 1)
    assert len(hook.received) == 1
    await office.flush(seconds=1)
    assert len(hook.received) == 2


async def test_a_request_to_wait_for_years_is_a_refusal(office, hook):
    hook.answer(Answer(429, {"Retry-After": "9" * 13}))
    assert (await office.send("report", hook.url)).state == "failed"


async def exhaust(office, kind):
    while (row := office.rows(kind)[0]).due_at:
        office.now = row.due_at
        await office.flush()
    return row


async def test_retries_end_visibly_after_about_a_day(office, hook):
    hook.answer(*[503] * 100)
    await office.post("report", hook.url)
    row = await exhaust(office, DeliveryKind.RESULT)
    assert timedelta(hours=23) <= office.now - row.created_at <= timedelta(hours=24)
    assert (row.state, row.error) == ("failed", "gave up at try 33: the target answered HTTP 503")
    assert "delivery.failed" in [event.event for event in office.events()]


async def test_a_result_that_waited_out_a_long_sleep_gets_more_than_one_try(office, hook):
    hook.answer(503)
    await office.post("report", hook.url)
    await office.flush(days=3)
    await office.flush(minutes=1)
    assert office.rows()[0].state == "delivered"


async def test_a_dead_man_ping_is_a_bare_get_that_is_given_up_within_minutes(office, hook, ops):
    office.configure(notify=[ops.url])
    hook.answer(*[503] * 100)
    occurrence = await office.occurrence("report")
    await office.store.write(lambda tx: post_deadman(tx, occurrence, hook.url))
    row = await exhaust(office, DeliveryKind.DEADMAN)
    assert {(request.method, request.body) for request in hook.received} == {("GET", b"")}
    assert (row.state, ops.received) == ("failed", [])
    assert office.now - row.created_at <= timedelta(minutes=5)
