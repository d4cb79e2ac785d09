import json
from dataclasses import replace
from datetime import timedelta

import pytest

from warmcron.runs.lifecycle import ownership
from warmcron.runs.model import replies
from warmcron.runs.tools import dispatch
from warmcron.scheduling import by_hand
from warmcron.simulator.script import Say, in_order, tool_use
from warmcron.store.records import Attempt, Blob, PrefixUser, Session, StoredMessage


@pytest.fixture(autouse=True)
def a_schedule(world):
    world.configure()
    world.tool()
    world.schedule('tools = ["work"]')


async def queue(world):
    catalog = world.catalog()
    return await world.do(lambda tx: by_hand.start(tx, catalog, catalog.config.schedule("job")))


async def test_a_claim_dated_in_the_future_is_recovered_when_its_owner_is_gone(world):
    world.time.step(timedelta(minutes=20))
    occurrence = await queue(world)
    await world.do(
        lambda tx: ownership.claim(
            tx, occurrence.session_id, "a process that has died", world.catalog().config
        )
    )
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


def from_a_later_version(tx, key):
    stored = json.loads(tx.get(Blob, key).body)
    stored["schedule"]["novelty"] = ["https://example.org/"]
    return tx.put_blob(json.dumps(stored).encode())


@pytest.mark.parametrize("overlap", ["skip", "replace"])
async def test_a_definition_with_an_unknown_key_fails_its_run_and_nothing_else(world, overlap):
    world.configure('[runtime]\nnotify = ["file://alerts"]', system_tokens=3000)
    world.schedule(f'overlap = "{overlap}"', when='every = "1h"')
    await world.run()
    await world.sleep("1s")
    occurrence = await queue(world)

    def spoil(tx):
        session = tx.get(Session, occurrence.session_id)
        wake_at = tx.now + timedelta(hours=9 * (overlap == "replace"))
        session.definition, session.wake_at = from_a_later_version(tx, session.definition), wake_at
        for user in tx.where(PrefixUser):
            tx.put(replace(user, definition=session.definition))

    await world.do(spoil)
    async with world.daemon():
        await world.sleep("61m")
    _, spoilt, following = world.occurrences()
    assert following.status == "succeeded"
    if overlap == "replace":
        assert (spoilt.status, spoilt.reason) == ("cancelled", "replaced")
    else:
        assert (spoilt.status, spoilt.reason, "novelty" in spoilt.detail) == ("failed", "unreadable", True)
        assert any("unreadable" in each.read_text() for each in (world.root / "alerts").iterdir())


async def test_a_run_whose_stored_definition_is_garbage_still_ends(world):
    occurrence = await queue(world)
    await world.do(
        lambda tx: setattr(tx.get(Session, occurrence.session_id), "definition", tx.put_blob(b"?"))
    )
    async with world.daemon():
        await world.sleep("1s")
    assert world.occurrences()[0].reason == "unreadable"


def broken(*_):
    raise RuntimeError("A slip of ours.")


@pytest.mark.parametrize(("step", "reason"), [("_permit", "crash_loop"), ("_take_turn", "internal_error")])
async def test_a_paid_reply_is_stored_and_bought_once_whatever_fault_follows_it(
    world, monkeypatch, step, reason
):
    world.expects_faults = True
    monkeypatch.setattr(dispatch if step == "_permit" else replies, step, broken)
    world.script(Say("Paid for.", tool_use("work")))
    occurrence = await world.run()
    assert (occurrence.status, occurrence.reason, "A slip of ours" in occurrence.detail) == (
        "failed",
        reason,
        True,
    )
    assert [attempt.estimated for attempt in world.all(Attempt)] == [False]
    assert b"Paid for." in world.all(StoredMessage)[-1].body


async def test_a_run_that_waits_while_its_folder_is_moved_goes_on_in_the_new_place(world):
    home = world.root
    world.root = old = home / "old"
    old.mkdir()
    world.configure(f'[runtime]\nstate_dir = "{home}/.warmcron"')
    world.tool(approval="true")
    world.schedule('tools = ["work", "write_file"]')
    world.script(Say(tool_use("work")), Say(tool_use("write_file", path="a.txt", content="A")), Say("Done."))
    async with world.daemon():
        await world.start()
        await world.sleep("1s")
    world.root = old.rename(home / "new")
    async with world.daemon():
        await world.answer()
        await world.sleep("1s")
    assert world.occurrences()[0].status == "succeeded"
    assert ((home / "new/workspaces/job/a.txt").read_text(), old.exists()) == ("A", False)
