import logging
from dataclasses import replace

import anyio
import pytest

from tests.support.sinks import Answer, closed_port
from warmcron.store.states import DeliveryKind, DeliveryState

pytestmark = pytest.mark.anyio

TOKEN = "hush-hush"


async def test_two_couriers_send_each_result_once(office, hook):
    for number in range(20):
        await office.post(str(number), hook.url)
    other = office.open_store()
    async with anyio.create_task_group() as group:
        group.start_soon(office.courier().flush, "news")
        group.start_soon(office.courier(other).flush, "news")
    other.close()
    assert sorted(int(request.json["text"]) for request in hook.received) == list(range(20))


async def test_a_flush_leaves_other_schedules_alone(office, hook):
    await office.post("report", hook.url)
    await office.courier().flush("other")
    assert office.rows()[0].tries == 0


async def test_a_stuck_target_with_a_backlog_holds_up_no_other(office, hook, ops):
    hook.answer(*[Answer(held=True)] * 40)
    for _ in range(40):
        await office.post("stuck", hook.url)
    async with office.serving():
        await hook.arrival(4)
        await office.post("free", ops.url)
        await ops.arrival()
        assert len(hook.received) == 4
        hook.release()
        await hook.arrival(40)
    assert [row.state for row in office.rows()] == ["delivered"] * 41


async def test_shutdown_leaves_stuck_sends_behind_and_records_them(office, hook, smtp):
    for sink in (hook, smtp):
        sink.answer(Answer(held=True))
        await office.post("report", sink.url)
    async with office.serving():
        await hook.arrival()
        await smtp.arrival()
    assert [row.state for row in office.rows()] == ["pending", "unknown"]
    assert {row.error for row in office.rows()} == {"warmcron stopped while it was sending"}


async def test_after_a_crash_only_targets_with_a_key_get_a_second_copy(office, hook, smtp):
    for target in (hook.url, "file://out", smtp.url):
        await office.post("report", target)
    for row in office.rows():
        office.store.transact(lambda tx, row=row: tx.put(replace(row, state=DeliveryState.SENDING, tries=1)))
    await office.flush()
    assert [row.state for row in office.rows()] == ["delivered", "delivered", "unknown"]
    assert smtp.received == []


async def test_a_courier_whose_claim_ran_out_does_not_undo_the_next_ones_work(office, hook):
    hook.answer(Answer(404, held=True))
    await office.post("report", hook.url)
    async with anyio.create_task_group() as group:
        group.start_soon(office.flush)
        await hook.arrival()
        await office.flush(minutes=1)
        hook.release()
    assert (office.rows()[0].state, len(hook.received)) == ("delivered", 2)


async def test_the_operator_hears_once_of_a_failing_target_and_once_of_its_recovery(office, hook, ops):
    office.configure(f"{hook.url}/a", notify=[ops.url])
    hook.answer(404, 200, 404)
    for target in ("a", "b", "a", "a", "a"):
        await office.send("report", f"{hook.url}/{target}")
    assert [request.json["state"] for request in ops.received] == ["failed", "fine"]
    assert f"warmcron resend {office.rows()[0].occurrence_id}" in ops.received[0].json["text"]


async def test_without_notify_the_schedules_other_targets_hear_of_it(office, hook, ops):
    office.configure(hook.url, ops.url)
    hook.answer(404)
    await office.send("report")
    assert [request.json["kind"] for request in ops.received] == ["result", "alert"]
    assert len(hook.received) == 1


async def test_there_is_no_alert_about_an_alert(office, hook):
    office.configure(hook.url, notify=[hook.url])
    hook.answer(*[404] * 5)
    await office.send("report")
    assert [row.state for row in office.rows(DeliveryKind.ALERT)] == ["failed"]


async def test_a_result_waits_for_its_targets_variable(office, hook):
    assert "HOOK is not set" in (await office.send("report", "${HOOK}")).error
    office.configure(HOOK=hook.url)
    await office.flush(minutes=1)
    assert office.rows()[0].state == "delivered"


@pytest.mark.parametrize(
    "template",
    [
        "http://{up}/bot{token}?key={token}",
        "http://user:{token}@{down}/{token}",
        "http://[{token}/",
        "json://user:{token}@{up}/{token}",
        "json://{down}/{token}",
        "mailto://user:{token}@{down}?from=a@example.com&to=b@example.com",
        "nonsense://{token}",
        "{token}",
    ],
)
async def test_a_token_in_a_url_reaches_no_log_error_or_alert(office, hook, ops, template, caplog, capfd):
    caplog.set_level(logging.NOTSET)
    office.configure(notify=[ops.url])
    hook.answer(403)
    with closed_port() as down:
        row = await office.send("report", template.format(up=hook.address, down=down, token=TOKEN))
    assert row.error
    assert TOKEN not in repr([row.error, office.events(), ops.received, caplog.text, capfd.readouterr()])
