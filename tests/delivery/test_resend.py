"""Resends from several processes, and from the terminal."""

import anyio
import pytest

from tests.support.command import command_in
from tests.support.sinks import WebhookSink
from warmcron.delivery import undelivered


@pytest.mark.anyio
async def test_resends_at_once_send_one_copy_with_its_data_and_files(office, hook):
    office.configure(f"{hook.url}/wrong")
    hook.answer(404)
    occurrence = await office.post("Report.", data={"total": 3}, files={"r.csv": b"a,b\n"})
    await office.flush()
    office.configure(f"{hook.url}/right")

    async def one(store):
        await store.write(lambda tx: undelivered.resend(tx, office.config, occurrence))
        await office.courier(store).see_through([occurrence.id])
        store.close()

    async with anyio.create_task_group() as group:
        for _ in range(4):
            group.start_soon(one, office.open_store())
    _, sent = hook.received
    assert (sent.json["data"], sent.files) == ({"total": 3}, {"r.csv": b"a,b\n"})


def test_the_terminal_resends_without_a_daemon_and_says_when_that_fails(tmp_path):
    with command_in(tmp_path) as warmcron, WebhookSink() as hook:
        warmcron.schedule(f'deliver = ["{hook.url}"]')
        hook.answer(404, 404)
        key = warmcron.json("run", "job")[-1]["occurrence_id"]
        assert f"warmcron resend {key[:8]}" in " ".join(warmcron("status").out.split())
        assert "404" in warmcron("resend", key, status=1).err
        assert [each["delivery"] for each in warmcron.json("resend", "job")] == ["delivered"]
        assert "no undelivered result" in warmcron("dismiss", "job").out
        assert (len(hook.received), len(warmcron.sim.exchanges)) == (3, 1)
