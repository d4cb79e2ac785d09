"""The model, tools and gate of the simulated week. They start no process, which would slow its time."""

import re
from collections.abc import Callable, Mapping
from random import Random
from typing import IO, Any

import anyio

from warmcron.clock import Clock
from warmcron.simulator.script import Asked, Fail, Reply, Say, finish, tool_use
from warmcron.simulator.tokens import Json, text_of
from warmcron.tools.gate import GateResult
from warmcron.tools.tool import Output, Tool
from warmcron.tools.toolbox import Toolbox
from warmcron.tools.toolset import Toolset

_OVERLOADED_SHARE = 0.02
_REASON = "The disk is 91% full, and twelve backups are past the 90 days that the handbook asks for."


def _search(query: str) -> Json:
    return tool_use("search", query=query)


def _review(part: str) -> dict[str, object]:
    return {"objective": f"Review today's commits to {part}", "tools": ["search"]}


# Each schedule's tool calls, turn by turn, and the endings from which one is drawn.
_PARTS: dict[str, tuple[list[Json], list[Json]]] = {
    "briefing": (
        [_search("orders since yesterday"), _search("open incidents")],
        [
            finish("412 orders yesterday, up 6% on last week. No incident is open."),
            finish("388 orders yesterday. Card payments were slow for ten minutes around noon."),
        ],
    ),
    "log-watch": (
        [_search("level:error")],
        [
            *[finish("", "quiet")] * 3,
            finish("Checkout answered 503 six times: export_orders is holding the database pool."),
        ],
    ),
    "prune-backups": (
        [_search("backups by age"), tool_use("delete_backups", older_than="90d")],
        [finish("Each backup of the last 90 days is in place, and the newest one restores.")],
    ),
    "repo-review": (
        [
            tool_use("delegate", tasks=[_review("checkout"), _review("search")]),
            tool_use("run_tests", branch="main"),
        ],
        [
            finish(
                "The tests pass. One commit needs a second look: the refund path now skips the stock check."
            )
        ],
    ),
    "support-triage": (
        [_search("tickets:new")],
        [
            *[finish("", "quiet")] * 5,
            *[finish("Three new tickets. One is urgent: a customer was charged twice.")] * 5,
            finish("The ticket system did not return the newest page.", "failed"),
        ],
    ),
}
_CHILD = ([_search("commits since yesterday")], [finish("Four commits, and nothing that worries me.")])


class Cast:
    """The scripted model and the stand-in tools, which share one seeded source of chance."""

    def __init__(self) -> None:
        self.pace = 1.0  # the share of its time that anything takes
        self.dice = Random(7)

    def answer(self, asked: Asked) -> Reply:
        if self.dice.random() < _OVERLOADED_SHARE:
            return Fail(529)
        job = re.search(r"Do the (\S+) job", asked.first_text)
        calls, endings = _PARTS[job[1]] if job and "child agent" not in asked.first_text else _CHILD
        block = calls[asked.turn] if asked.turn < len(calls) else self.dice.choice(endings)
        tokens = self.dice.randint(150, 900)
        words = [_REASON] if block["name"] == "delete_backups" else []
        return Say(*words, block, output_tokens=tokens, seconds=tokens / 70 * self.pace)

    def toolbox(self, environment: Callable[[], Mapping[str, str]], clock: Clock) -> Toolbox:
        cast = self

        class StandIns(Toolbox):
            async def call(self, toolset: Toolset, tool: Tool, input: dict[str, Any]) -> Output:  # noqa: A002
                seconds = cast.dice.uniform(400, 700) if tool.name == "run_tests" else cast.dice.uniform(1, 4)
                await anyio.sleep(seconds * cast.pace)
                return Output(text_of(cast.dice.randint(800, 5000)))

            async def run_gate(
                self, toolset: Toolset, variables: Mapping[str, str], stdin: bytes, output: IO[bytes]
            ) -> GateResult:
                output.write(b"There are new errors.")
                return GateResult(int(cast.dice.random() < 0.7), "")

        return StandIns(environment, clock)
