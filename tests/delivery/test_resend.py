"""A result that a target lacks stays in sight, and can be sent again."""

import json

import anyio
import pytest

from tests.support.command import command_in
from tests.support.sinks import WebhookSink
from warmcron.delivery import undelivered
from warmcron.delivery.courier import Courier
from warmcron.errors import WarmcronError
from warmcron.simulator.script import Say, finish
from warmcron.store.records import Delivery, Occurrence
from warmcron.store.states import DeliveryKind, DeliveryState
from warmcron.views.attention import concerns
from warmcron.views.overview import overview


def deliver(world, *targets):
    world.configure()
    world.schedule(f"deliver = {json.dumps(targets)}")


async def resend(world, occurrence):
    config = world.catalog().config
    targets = await world.do(lambda tx: undelivered.resend(tx, config, tx.get(Occurrence, occurrence.id)))
    await Courier(world.store, lambda: config).see_through([occurrence.id])
    return targets


def in_sight(world):
    config = world.catalog().config
    found = world.store.query(lambda tx: concerns(overview(tx, config, config.state_dir), tx.now, str))
    return [each.occurrence_id for each in found if each.undelivered]


def results(sink):
    return [each for each in sink.received if each.json["kind"] == "result"]


async def test_a_refused_result_stays_in_sight_until_it_is_resent_to_the_target_that_lacks_it(
    world, hook, ops
):
    deliver(world, hook.url, ops.url)
    hook.answer(404)
    refused = await world.run()
    await world.run()
    assert in_sight(world) == [refused.id]

    assert len(await resend(world, refused)) == 1
    first, _, again = results(hook)
    assert again.json == first.json
    assert (len(results(ops)), len(world.calls), in_sight(world)) == (2, 2, [])
    assert await resend(world, refused) == []
    assert len(results(hook)) == 3


async def test_a_resend_follows_a_corrected_url(world, hook):
    deliver(world, f"{hook.url}/wrong")
    hook.answer(404)
    refused = await world.run()
    deliver(world, f"{hook.url}/right")
    await resend(world, refused)
    assert [each.path for each in results(hook)] == ["/wrong", "/right"]
    assert in_sight(world) == []


async def test_a_removed_schedules_result_stays_in_sight_and_goes_to_the_target_that_it_had(world, hook):
    deliver(world, hook.url)
    hook.answer(404)
    refused = await world.run()
    (world.root / "schedules/job.toml").unlink()
    assert in_sight(world) == [refused.id]
    await resend(world, refused)
    assert (len(results(hook)), in_sight(world)) == (2, [])


async def test_a_dismissed_result_leaves_sight_and_can_still_be_resent(world, hook):
    deliver(world, hook.url)
    hook.answer(404)
    refused = await world.run()
    await world.do(lambda tx: undelivered.dismiss(tx, refused))
    assert in_sight(world) == []
    await resend(world, refused)
    states = [each.state for each in world.all(Delivery) if each.kind is DeliveryKind.RESULT]
    assert states == [DeliveryState.DELIVERED]


async def test_an_occurrence_without_a_result_cannot_be_resent(world, hook):
    deliver(world, hook.url)
    world.script(Say(finish("", outcome="quiet")))
    with pytest.raises(WarmcronError, match="is quiet, and has no result"):
        await resend(world, await world.run())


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
