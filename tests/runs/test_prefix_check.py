"""The check of the cached prefix, with which every test of a run ends, catches what it should."""

from dataclasses import replace

import pytest

from tests.support.prefixes import check_prefixes
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.store.records import Attempt


async def run_two_calls(world):
    world.configure('[context]\nsystem = "Be brief."')
    world.tool()
    world.schedule('tools = ["work"]')
    world.script(Say(tool_use("work")), Say(finish("Done.")))
    await world.run()
    return world.calls


@pytest.mark.parametrize("text", [b"A tool.", b"Be brief.", b"Do the job."])
async def test_a_change_to_what_was_sent_before_is_caught(world, text):
    first, second = await run_two_calls(world)
    changed = replace(second, asked=replace(second.asked, raw=second.asked.raw.replace(text, b"Other.")))

    with pytest.raises(AssertionError, match="does not extend"):
        check_prefixes([first, changed], world.store)


async def test_a_rewrite_that_the_journal_does_not_record_is_caught(world):
    calls = await run_two_calls(world)
    await world.do(lambda tx: tx.put(replace(tx.where(Attempt, order=["id"])[-1], epoch=1)))
    world.prefix_unchecked_because = "the journal is falsified"

    with pytest.raises(AssertionError, match="does not record"):
        check_prefixes(calls, world.store)
