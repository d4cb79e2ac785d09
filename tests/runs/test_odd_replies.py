"""Sequences of replies that are each simple alone. The simulator rejects any request that the API would."""

import pytest

from warmcron.simulator.script import Say, finish, in_order, thinking, tool_use
from warmcron.simulator.tokens import text_of

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "x"}}
DONE = Say(finish("Done."))


@pytest.fixture(autouse=True)
def a_searcher(world):
    world.configure("[models.claude-sonnet-5-5]\ncontext_window = 30000")
    world.tool(function=lambda n=0: text_of(6000, seed=str(n)))
    world.schedule('tools = ["work", "web_search"]\nmax_tokens = 2000')


@pytest.mark.parametrize(
    "replies",
    [
        [Say(SEARCH, stop_reason="pause_turn"), Say()],
        [Say("Too lo", stop_reason="max_tokens"), Say()],
        [Say(thinking("One."), "\n\n", thinking("Two."), tool_use("work"), " ")],
    ],
    ids=["paused, then empty", "cut off, then empty", "blank text between thoughts"],
)
async def test_the_run_recovers(world, replies):
    world.sim.model = in_order(*replies, DONE)
    assert (await world.run()).status == "succeeded"


async def test_a_summary_that_is_cut_off_replaces_nothing(world):
    def model(asked):
        if "last turn" in asked.last_text:
            return DONE
        if "Write down all" in asked.last_text:
            return Say("So far I have", stop_reason="max_tokens")
        return Say(tool_use("work", n=asked.turn))

    world.sim.model = model
    occurrence = await world.run()
    assert (occurrence.status, occurrence.reason, occurrence.result) == ("partial", "context_window", "Done.")
    assert not world.events("context.rewritten")
