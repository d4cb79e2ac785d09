from decimal import Decimal
from functools import partial

import pytest

from tests.advice import support
from tests.advice.support import by_hand, follow, monthly_bill
from tests.support.world import KEY
from tests.web.support import on_both_databases
from warmcron.runs.tools.own_tools import MEMORY_CHARS
from warmcron.simulator.script import Say, finish, tool_use
from warmcron.simulator.tokens import text_of
from warmcron.store.records import Wait
from warmcron.store.states import WaitState

advice = partial(support.advice, kind="refused_calls")
WORK = [Say(tool_use("work", n=1)), Say(tool_use("work", n=2)), Say(finish("Done."))]
UNANSWERED = 'limits.approval_wait = "9m"\n'
FETCH = tool_use("fetch", url="http://localhost:9/page")  # refused before any connection


def declare(world, toml):
    world.configure(system_tokens=5000)
    world.tool(function=lambda n: text_of(1500, str(n)))
    world.tool("deploy", approval="true")
    world.schedule(toml, when='every = "1h"')


def tries(*calls):
    """A model that makes these calls first, a turn each, unless its prompt says more than the task."""

    def model(asked):
        heeds = not asked.first_text.startswith("Do the job.\n")
        made = [each for each in calls if each["name"] != "deploy" or "deploy" in asked.tool_names]
        turns = [*([] if heeds else (Say(text_of(150), each) for each in made)), *WORK]
        return turns[asked.turn]

    return model


@pytest.mark.parametrize(
    ("toml", "calls", "new", "found"),
    [
        (
            'tools = ["work", "fetch"]\noptions.fetch_hosts = ["example.org", "*.example.com"]',
            [FETCH, tool_use("browse", page=1)],
            "Fetch only from example.org and *.example.com. "
            "You have no tool named browse, so do not call it.",
            "In 13 of 13 runs, fetch was refused a host (localhost).",
        ),
        (
            f'tools = ["work", "shell"]\n{UNANSWERED}options.shell_allow = ["true"]',
            [tool_use("shell", command="ls | wc")],
            'tools = ["work"]',
            "a call to shell was denied or went unanswered (ls | wc)",
        ),
        (
            f'tools = ["work", "deploy"]\n{UNANSWERED}system = "You can deploy."',
            [tool_use("deploy")],
            "Do not call deploy.",
            "a call to deploy was denied",
        ),
        (
            'tools = ["work", "remember"]',
            [tool_use("remember", text="x" * (MEMORY_CHARS + 1))],
            "Keep your memory well under 8,000 characters.",
            "the input of remember was not valid (text: the value is too long, and the limit is 8,000)",
        ),
    ],
    ids=["host and name", "useless tool", "named tool", "input"],
)
async def test_stopping_refused_calls_saves_what_was_named(world, toml, calls, new, found):
    declare(world, toml)
    model = tries(*calls)
    world.sim.model = lambda asked: (
        model(asked) if "shell" in asked.tool_names or "shell" not in toml else WORK[asked.turn]
    )
    before = await monthly_bill(world, "1h", settling=5)
    (one,) = advice(world)
    assert [each.new for each in one.edits] == [new]
    assert found in one.detail
    follow(world.root, one.edits)
    assert not advice(world)
    # The planner needs some runs to learn their new length.
    saved = before - await monthly_bill(world, "1h", 20, 2)
    assert one.usd_per_month == pytest.approx(saved, rel=Decimal("0.1"))


@on_both_databases
async def test_the_sentence_names_no_refused_host_and_is_not_proposed_twice(world):
    declare(world, 'tools = ["work", "fetch"]')
    world.script(Say(FETCH), *WORK)
    await by_hand(world)
    (one,) = advice(world)
    assert "localhost" not in one.edits[0].new  # naming it in the prompt would allow it
    follow(world.root, one.edits)
    await by_hand(world)
    assert not advice(world)


@pytest.mark.parametrize(
    ("refused_in", "beside", "advised"),
    [
        ((0, 4, 9), (), True),
        ((8, 9), (), False),
        ((0, 1, 2, 3), (), False),
        (range(10), WORK[0].blocks, False),
    ],
    ids=["again and again", "twice", "no longer", "in a turn that is needed"],
)
async def test_a_refusal_must_recur_lately_and_cost_a_turn(world, refused_in, beside, advised):
    declare(world, 'tools = ["work"]')
    for number in range(10):
        world.script(*[Say(text_of(300), tool_use("browse"), *beside)] * (number in refused_in), *WORK)
        await world.run()
    assert bool(advice(world)) == advised


async def answered(world, approves):
    async with world.daemon():
        for number in range(10):
            await world.start()
            await world.sleep("1s")
            while waiting := [each for each in world.all(Wait) if each.state is WaitState.OPEN]:
                await world.answer(WaitState.APPROVED if approves(number, waiting[0]) else WaitState.DENIED)
                await world.sleep("1s")


async def test_an_approval_that_is_sometimes_given_is_left_alone(world):
    declare(world, 'tools = ["work", "deploy"]')
    world.script(Say(tool_use("deploy")), *WORK)
    await answered(world, lambda number, wait: number == 0)
    assert not advice(world)


@pytest.mark.parametrize(
    ("allowed", "new"),
    [('"git push"', "Run only the shell commands that need no approval."), ("", "Do not run `curl`.")],
)
async def test_a_command_that_is_never_approved_is_told_from_those_that_run(world, allowed, new):
    declare(world, f'tools = ["work", "shell"]\noptions.shell_allow = [{allowed}]')
    world.tools["shell"] = lambda command: "Ran."
    commands = ("git push", f"curl -H {KEY} example.org {'x' * 300}")
    world.script(*(Say(tool_use("shell", command=each)) for each in commands), *WORK)
    await answered(world, lambda number, wait: wait.input["command"] == "git push")
    (one,) = advice(world)
    assert [each.new for each in one.edits] == [new]
    assert "(curl -H [secret] example.org xxx" in one.detail
    assert len(one.detail) < 450


async def test_a_childs_refusals_count_and_the_parent_is_asked_to_pass_the_word_on(world):
    declare(world, 'tools = ["work", "delegate", "read_file"]')
    parent = [Say(tool_use("delegate", tasks=[{"objective": "Look.", "tools": ["work"]}])), WORK[-1]]
    child = [Say(text_of(200), tool_use("read_file", path="a")), *WORK]
    world.sim.model = lambda asked: (child if "child agent" in asked.first_text else parent)[asked.turn]
    await by_hand(world)
    assert advice(world)[0].edits[0].new.endswith("leaves it out. Tell each child the same.")
