"""Results that are denser than prose, in a window that they would overflow."""

import re

import pytest

from warmcron.simulator import tokens
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.simulator.server import ModelFacts
from warmcron.store.records import Attempt

MODEL = "claude-sonnet-5-5"


def numbers(n):
    return f"{n:03},1.5\n" * 3990


@pytest.fixture(autouse=True)
def dense_files(world, monkeypatch):
    monkeypatch.setattr(tokens, "BYTES_PER_TOKEN", 2)
    world.models = {MODEL: ModelFacts(context_window=200_000)}
    world.configure(f"[models.{MODEL}]\ncontext_window = 200_000")
    world.tool(function=numbers, read_only="true")
    world.schedule('tools = ["work"]')


def reader(at_once):
    unread = list(range(14))

    def model(asked):
        if "Write down all" in asked.last_text:
            return Say("All are 1.5 so far.")
        now, unread[:] = unread[:at_once], unread[at_once:]
        return Say(*(tool_use("work", n=n) for n in now)) if now else Say(finish("All are 1.5."))

    return model


@pytest.mark.parametrize("at_once", [1, 5, 7, 14])
async def test_dense_results_are_summarised_in_time(world, at_once):
    world.sim.model = reader(at_once)
    assert (await world.run()).result == "All are 1.5."
    assert "compaction" in {each.source for each in world.all(Attempt)}


@pytest.mark.parametrize("at_once", [13, 14])
async def test_where_nothing_counts_them_an_overflow_is_taken_back_and_can_be_paged(world, at_once):
    world.sim.offers_counts, world.expects_rejections = False, True
    world.sim.model = reader(at_once)
    assert (await world.run()).result == "All are 1.5."
    refused = next(at for at, call in enumerate(world.calls) if call.status == 400)
    assert all("read_output with id" in result.text for result in world.calls[refused + 1].asked.results)


async def test_what_is_cut_for_the_window_can_be_read_after_the_summary(world):
    def model(asked):
        if "Write down all" in asked.last_text:
            return Say(asked.results[3].text.rpartition("\n")[2])
        if more := re.search(r'id "(\w+)" and offset (\d+)', asked.last_text):
            return Say(tool_use("read_output", id=more[1], offset=int(more[2])))
        return Say("Done.") if asked.results else Say(*(tool_use("work", n=n) for n in range(14)))

    world.sim.model = model
    await world.run()
    start = world.calls[1].asked.results[3].text.rpartition("\n[Cut")[0]
    assert start + world.calls[-1].asked.results[0].text == numbers(3)


async def test_a_summary_is_among_the_notes_of_a_run_that_ends_without_an_answer(world):
    world.schedule('tools = ["work"]\nlimits.model_calls = 5')
    work = reader(14)
    world.sim.model = lambda asked: (
        Say(tool_use("work", n=asked.turn)) if len(world.calls) > 2 else work(asked)
    )
    occurrence = await world.run()
    assert (occurrence.status, occurrence.result) == ("partial", "All are 1.5 so far.")


async def test_results_that_were_counted_and_then_refused_are_not_reserved_twice(world):
    world.expects_rejections = True
    world.configure()  # the provider's window is smaller than the registry's
    world.tool(function=numbers, read_only="true")
    world.schedule('tools = ["work"]\nlimits.cost_usd = 1.45')
    world.sim.model = reader(14)
    assert (await world.run()).status == "succeeded"


async def test_results_that_only_look_too_large_by_their_bytes_are_not_summarised(world, monkeypatch):
    monkeypatch.setattr(tokens, "BYTES_PER_TOKEN", 5)
    world.sim.model = reader(14)
    world.configure(f"[models.{MODEL}]\ncontext_window = 150_000")
    world.tool(function=numbers, read_only="true")
    assert (await world.run()).result == "All are 1.5."
    assert {each.source for each in world.all(Attempt)} == {"scheduled"}
