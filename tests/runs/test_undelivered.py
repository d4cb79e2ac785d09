"""A result that a target lacks stays in sight, and can be sent again."""

import json

import anyio
import pytest

from tests.support.inbox import inbox
from warmcron.delivery import undelivered
from warmcron.delivery.courier import Courier
from warmcron.errors import WarmcronError
from warmcron.simulator.script import Say, finish
from warmcron.store.records import Occurrence
from warmcron.views.attention import concerns
from warmcron.views.overview import overview


def deliver(world, box, *paths, config=""):
    world.configure(config)
    world.schedule(f"deliver = {json.dumps([box.url + each for each in paths])}", when='cron = "0 0 29 2 *"')
    box.refusing = {"/wrong": 404}


async def resend(world, occurrence):
    config = world.catalog().config
    targets = await world.do(lambda tx: undelivered.resend(tx, config, tx.get(Occurrence, occurrence.id)))
    await Courier(world.store, lambda: config).see_through([occurrence.id])
    return targets


def in_sight(world):
    config = world.catalog().config
    found = world.store.query(lambda tx: concerns(overview(tx, config, config.state_dir), tx.now, str))
    return [each.occurrence_id for each in found if each.undelivered]


async def test_a_refused_result_stays_in_sight_until_it_is_resent_to_the_target_that_lacks_it(world):
    async with inbox() as box:
        deliver(world, box, "/wrong", "/other")
        refused = await world.run()
        box.refusing = {}
        await world.run()
        assert in_sight(world) == [refused.id]

        assert len(await resend(world, refused)) == 1
        assert await resend(world, refused) == []
    first, _, again = box.at("/wrong", "result")
    assert again == first
    assert (len(box.at("/other", "result")), len(world.calls), in_sight(world)) == (2, 2, [])


async def test_resends_at_once_follow_a_corrected_url_and_send_one_copy(world):
    async with inbox() as box:
        deliver(world, box, "/wrong")
        refused = await world.run()
        deliver(world, box, "/right")
        async with anyio.create_task_group() as group:
            for _ in range(3):
                group.start_soon(resend, world, refused)
    assert (len(box.at("/wrong")), len(box.at("/right")), in_sight(world)) == (1, 1, [])


async def test_a_removed_schedules_result_stays_in_sight_and_goes_to_the_target_that_it_had(world):
    async with inbox() as box:
        deliver(world, box, "/wrong")
        refused = await world.run()
        (world.root / "schedules/job.toml").unlink()
        assert in_sight(world) == [refused.id]
        box.refusing = {}
        await resend(world, refused)
    assert (len(box.at("/wrong")), in_sight(world)) == (2, [])


async def test_a_dismissed_result_leaves_sight_and_can_still_be_resent(world):
    async with inbox() as box:
        deliver(world, box, "/wrong")
        refused = await world.run()
        await world.do(lambda tx: undelivered.dismiss(tx, refused))
        assert in_sight(world) == []
        await resend(world, refused)
    assert (len(box.at("/wrong")), in_sight(world)) == (2, [refused.id])


async def test_an_occurrence_without_a_result_cannot_be_resent(world):
    world.configure()
    world.schedule('deliver = ["file://reports"]')
    world.script(Say(finish("", "quiet")))
    with pytest.raises(WarmcronError, match="is quiet, and has no result"):
        await resend(world, await world.run())
