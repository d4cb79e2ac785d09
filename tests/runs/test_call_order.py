import re
import subprocess

import anyio
import pytest

from warmcron.simulator.script import Say, tool_use, turns


@pytest.fixture
def spans(world):
    """When each call began and ended, in seconds, by its `n`."""
    seen = {}

    async def record(n, seconds=10):
        began = world.clock.now()
        await anyio.sleep(seconds)
        seen[n] = tuple(
            round((each - world.calls[0].started_at).total_seconds()) for each in (began, world.clock.now())
        )
        return f"result {n}"

    world.configure()
    world.tool("look", record, read_only="true")
    world.tool("change", record)
    world.tool("push", record, approval="true")
    world.schedule('tools = ["look", "change", "push", "delegate"]')
    return seen


def turn(*names):
    return Say(*(tool_use(name, n=n) for n, name in enumerate(names)))


async def test_calls_that_only_read_run_side_by_side_and_answer_in_the_order_asked(world, spans):
    world.script(Say(tool_use("look", n=0, seconds=90), tool_use("look", n=1, seconds=60)), Say("Done."))
    await world.run()
    assert spans == {0: (0, 90), 1: (0, 60)}
    assert [result.text for result in world.calls[1].asked.results] == ["result 0", "result 1"]


async def test_a_call_that_can_change_something_runs_alone_in_its_place(world, spans):
    world.script(turn("look", "look", "change", "change", "look", "look"), Say("Done."))
    await world.run()
    assert [spans[n][0] for n in range(6)] == [0, 0, 10, 20, 30, 30]


async def test_approvals_are_asked_for_at_once_and_hold_up_only_the_calls_after_them(world, spans):
    world.script(turn("change", "push", "look"), Say("Done."))
    async with world.daemon():
        await world.start()
        await world.sleep("1s")
        assert len(world.events("approval.requested")) == 1
        await world.sleep("59s")
        assert spans == {0: (0, 10)}
        await world.answer()
        await world.sleep("1m")
    assert spans == {0: (0, 10), 1: (60, 70), 2: (70, 80)}


async def test_an_early_approval_does_not_let_a_call_jump_the_queue(world, spans):
    world.script(turn("change", "push"), Say("Done."))
    async with world.daemon():
        await world.start()
        await world.sleep("1s")
        await world.answer()
        await world.sleep("1m")
    assert spans == {0: (0, 10), 1: (10, 20)}


async def test_children_start_after_the_change_that_comes_before_them(world, spans):
    parent = turns(
        Say(tool_use("change", n=0), tool_use("delegate", tasks=[{"objective": "Look."}])), Say("Done.")
    )
    child = turns(Say(tool_use("look", n=1)), Say("Seen."))
    world.sim.model = lambda asked: (child if "child agent" in asked.first_text else parent)(asked)
    await world.run()
    assert spans == {0: (0, 10), 1: (10, 20)}


async def test_a_call_that_never_started_is_run_after_a_restart_and_not_reported_unknown(world, spans):
    world.script(Say(tool_use("change", n=0, seconds=200), tool_use("change", n=1)), Say("Done."))
    async with world.daemon():
        await world.start()
        await world.sleep("1s")
    async with world.daemon():
        await world.sleep("1m")
    first, second = world.calls[1].asked.results
    assert ("interrupted" in first.text, second.text) == (True, "result 1")


async def test_git_add_and_git_commit_in_one_turn_commit_every_file(world):
    folder = world.root / "workspaces/job"
    folder.mkdir(parents=True)
    await anyio.run_process(["git", "init", "-q", folder])
    commit = "git -c user.name=job -c user.email=job@example.com commit -q -m Add"
    world.configure()
    world.schedule(f'tools = ["write_file", "shell"]\noptions.shell_allow = ["git add -A", "{commit}"]')
    writes = [tool_use("write_file", path=f"{n}.txt", content="Text.") for n in range(5)]
    world.script(
        Say(*writes, tool_use("shell", command="git add -A"), tool_use("shell", command=commit)), Say("Done.")
    )
    await world.run()
    listed = await anyio.run_process(
        ["git", "ls-tree", "--name-only", "HEAD"], cwd=folder, stderr=subprocess.STDOUT
    )
    assert listed.stdout.decode().split() == [f"{n}.txt" for n in range(5)]


async def test_the_model_is_told_where_a_command_starts_and_can_hand_it_a_file(world):
    world.configure('[tools.count]\ncommand = ["wc", "-l", "{path}"]\nparameters.path.type = "string"')
    world.schedule('tools = ["write_file", "count"]')

    def model(asked):
        if asked.turn:
            return Say(asked.results[1].text)
        workspace, start = re.search(
            r"workspace, (\S+)\. These start in (\S+),.*: count", asked.first_text
        ).groups()
        assert start == str(world.root)
        return Say(
            tool_use("write_file", path="r.csv", content="a\nb\n"),
            tool_use("count", path=f"{workspace}/r.csv"),
        )

    world.sim.model = model
    assert (await world.run()).result.startswith("2 ")
