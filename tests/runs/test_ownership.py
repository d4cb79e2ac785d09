from datetime import timedelta

import pytest

from warmcron.runs import ownership
from warmcron.scheduling import intake
from warmcron.simulator.script import Say, in_order, tool_use
from warmcron.store.records import Blob, Session


@pytest.fixture(autouse=True)
def a_schedule(world):
    world.configure()
    world.tool()
    world.schedule('tools = ["work"]')


async def queue(world):
    catalog = world.catalog()
    return await world.do(lambda tx: intake.start_by_hand(tx, catalog, catalog.config.schedule("job")))


async def test_a_claim_dated_in_the_future_is_recovered_when_its_owner_is_gone(world):
    world.time.step(timedelta(minutes=20))
    occurrence = await queue(world)
    await world.do(lambda tx: ownership.claim(tx, occurrence.session_id, "a process that has died"))
    world.time.step(timedelta(minutes=-20))
    async with world.daemon():
        await world.sleep("1s")
    assert world.occurrences()[0].status == "succeeded"


async def test_a_worker_that_was_replaced_can_store_and_start_nothing(world):
    world.sim.model = in_order(Say(tool_use("work"), seconds=10), Say("From the new owner."))
    async with world.daemon() as daemon:
        occurrence = await world.start()
        await world.sleep("5s")
        await world.do(lambda tx: ownership.interrupt(tx, occurrence.session_id, daemon.services.owner))
        await world.sleep("10s")
    assert world.occurrences()[0].result == "From the new owner."
    assert not world.events("tool.call.started")


async def test_a_run_that_cannot_be_loaded_is_reported_and_set_aside(world):
    world.expects_faults = True
    occurrence = await queue(world)

    def spoil(tx):
        tx.update(tx.get(Session, occurrence.session_id), definition=tx.add(Blob(id="spoilt", body=b"{}")).id)

    await world.do(spoil)
    async with world.daemon():
        await world.sleep("15m")
    assert [event.level for event in world.events("run.interrupted")] == ["error"] * 2
