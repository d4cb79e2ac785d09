"""The core's own promises: a pure decision, a short turn, and room for content and remote attempts."""

from copy import deepcopy
from dataclasses import replace

import sqlalchemy as sa

from warmcron.cache.misses import Cause
from warmcron.runs import loop
from warmcron.runs.cache import session_cache
from warmcron.runs.decide import next_action
from warmcron.runs.lifecycle import ownership
from warmcron.simulator.script import Fail, Say, in_order, tool_use
from warmcron.store.records import Attempt
from warmcron.store.states import AttemptState


def changeable(run):
    return deepcopy((run.session, run.calls, run.keep_alive, run.messages, run.counts, run.last_call))


async def test_a_decision_changes_nothing_and_comes_out_the_same_later(world, monkeypatch):
    decided = []

    def watched(run, situation):
        before = changeable(run)
        action = next_action(run, situation)
        assert changeable(run) == before
        decided.append((replace(run, session=before[0], calls=before[1]), situation, deepcopy(action)))
        return action

    monkeypatch.setattr(loop, "next_action", watched)
    world.configure()
    world.tool()
    world.schedule('tools = ["work"]\nlimits.model_calls = 2')
    world.sim.model = in_order(Fail(529), Say(tool_use("work")), Say("Out of calls."))
    assert (await world.run()).status == "partial"

    await world.sleep("3d")
    assert {"SetUp", "CallModel", "Park", "RunTools", "End"} <= {type(each[2]).__name__ for each in decided}
    assert [next_action(run, situation) for run, situation, _ in decided] == [each[2] for each in decided]


async def test_a_steady_turn_commits_twice_and_writes_its_session_once_in_each(world):
    world.configure()
    world.tool()
    world.schedule('tools = ["work"]')
    statements, turns = [], []

    def model(asked):
        turns.append(statements.copy())
        statements.clear()
        return Say(tool_use("work", n=asked.turn)) if asked.turn < 4 else Say("Done.")

    def note(connection, cursor, statement, *_):
        statements.append(statement)

    world.sim.model = model
    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    try:
        await world.run()
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note)
    steady = min(turns[2:], key=len)
    assert sum("UPDATE sessions" in each for each in steady) == 2
    assert len([each for each in steady if not each.startswith("BEGIN")]) <= 13


async def test_an_attempt_with_no_owner_outlives_the_process_that_made_it(world):
    world.configure()
    world.schedule()
    await world.run()
    (sent,) = world.all(Attempt)
    remote = replace(sent, id=None, owner=None, state=AttemptState.OPEN, cost_usd=0 * sent.cost_usd)
    remote = await world.do(lambda tx: tx.add_with_key(replace(remote)))
    assert world.store.query(ownership.owners_at_work) == set()
    await world.do(lambda tx: ownership.recover_from(tx, sent.owner))
    assert world.store.query(lambda tx: tx.get(Attempt, remote.id)).state is AttemptState.OPEN


async def test_a_question_expects_the_history_that_it_forks_to_be_warm(world, monkeypatch):
    world.configure(system_tokens=3000)
    world.schedule()
    world.script(Say("Done."), Say("Because."))
    ended = await world.run()
    await world.sleep("10s")
    expected, expect = [], session_cache.expect
    monkeypatch.setattr(session_cache, "expect", lambda *args: expected.append(expect(*args)) or expected[-1])
    await world.ask(ended, "Why?")
    assert [each.cause is Cause.EXPIRED for each in expected] == [False]
