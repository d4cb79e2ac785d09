"""A result that a target lacks stays in sight, and can be sent again."""

import json

import anyio
import pytest

from tests.support.inbox import inbox
from warmcron.daemon.housekeeping import housekeeping
from warmcron.delivery import undelivered
from warmcron.delivery.courier import Courier
from warmcron.delivery.outbox import post_result
from warmcron.errors import WarmcronError
from warmcron.simulator.script import Say, finish
from warmcron.store.records import Occurrence, new_id
from warmcron.store.states import Status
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


async def test_age_never_takes_an_undelivered_result_or_the_record_of_who_has_it(world):
    world.prices = None  # the ledger is being pruned
    async with inbox() as box:
        deliver(world, box, "/wrong", "/other", config='[runtime]\nretention = "1h"')
        async with world.daemon(housekeeping):
            refused = await world.start()
            await world.sleep("6h")
            assert in_sight(world) == [refused.id]
            box.refusing = {}
            await resend(world, refused)
            await world.sleep("3h")
    assert [each["text"] for each in box.at("/wrong", "result")] == ["Done."] * 2
    assert len(box.at("/other", "result")) == 1
    assert [each.result for each in world.occurrences()] == [None]


async def test_the_size_limit_takes_undelivered_results_last_and_says_so(world, database_url):
    if database_url:
        pytest.skip("only age counts on PostgreSQL")

    def refused(tx):
        ended = Occurrence(
            id=new_id(), schedule_id="job", scheduled_for=tx.now, ended_at=tx.now, status=Status.SUCCEEDED
        )
        tx.add(ended).result = "word " * 2500
        post_result(tx, ended, [f"{box.url}/wrong"])

    async with inbox() as box:
        deliver(world, box, "/wrong", config=f'[runtime]\nmax_journal_mb = 1\nnotify = ["{box.url}/ops"]')
        async with world.daemon():
            for _ in range(30):
                await world.do(refused)
                await world.sleep("1s")
        await world.sleep("2m")
        async with world.daemon(housekeeping):
            await world.sleep("10m")
    kept = [bool(each.result) for each in world.occurrences()]
    assert kept == sorted(kept)
    assert 0 < len(world.events("delivery.dropped")) == kept.count(False) < 30
    assert sum("undelivered results are being deleted" in text for text in box.texts()) == 1
