"""Plays the model, the tools and the person, so that each call has its scripted size and timing."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

from benchmarks.cost.setting import prompt_of, prompt_of_job
from benchmarks.cost.workloads import Call, Job, Run
from warmcron.runs.tools.outputs import PAGE_CHARS
from warmcron.simulator.script import Asked, Say, finish, tool_use
from warmcron.simulator.tokens import BYTES_PER_TOKEN, FRAMING_TOKENS, Json, count_block, text_of

_RESULT_TOKENS = PAGE_CHARS // BYTES_PER_TOKEN  # the daemon cuts a longer result
_FIRST_TOKEN_SECONDS = 1
_BRIEF_TOKENS = 50  # what the daemon says to a child before its objective
_REPORT_TOKENS = 10  # and to a parent around a child's result
_CHILD_ID = re.compile(r"child (\w+):")


@dataclass(frozen=True)
class Errand:
    """What one tool call does. The daemon sees only its id."""

    tokens: int
    approval_seconds: float = 0
    tool_seconds: float = 0


@dataclass(frozen=True)
class _Script:
    calls: tuple[Call, ...]
    prefix_tokens: int

    @classmethod
    def of(cls, run: Run) -> _Script:
        return cls(run.calls, run.tool_tokens + run.shared_tokens + run.own_tokens)

    def prompt_tokens(self, turn: int) -> int:
        earlier = sum(call.new_tokens + call.output_tokens for call in self.calls[:turn])
        return self.prefix_tokens + earlier + self.calls[turn].new_tokens


class Actor:
    def __init__(self, jobs: Iterable[Job] = ()) -> None:
        self.errands: dict[str, Errand] = {}
        self.scripted_tokens = 0  # the input that the calls so far should have had
        self._scripts: dict[str, _Script] = {}
        self._coming = {prompt_of_job(job): map(_Script.of, job.runs) for job in jobs}
        self._ids = (f"{number:06x}" for number in count())

    def learn(self, run: Run) -> None:
        self._scripts[prompt_of(run)] = _Script.of(run)

    def answer(self, asked: Asked, prompt_tokens: int) -> Say:
        opening = asked.body["messages"][0]["content"][0]["text"]
        if opening in self._coming and asked.turn == 0:  # a job's runs never overlap
            self._scripts[opening] = next(self._coming[opening])
        script = self._scripts[child[1] if (child := _CHILD_ID.search(opening)) else opening]
        turn = asked.turn
        call = script.calls[turn]
        self.scripted_tokens += script.prompt_tokens(turn)
        if turn + 1 == len(script.calls):
            blocks = [finish(text_of(call.output_tokens))]
        else:
            # Sized from the real count, so that the daemon's own words do not add up over a run.
            growth = script.prompt_tokens(turn + 1) - prompt_tokens - 2 * FRAMING_TOKENS
            blocks = self._turn(script, call, growth)
        first_token = min(_FIRST_TOKEN_SECONDS, call.seconds)
        return Say(
            *blocks, seconds=call.seconds, first_token_seconds=first_token, output_tokens=call.output_tokens
        )

    def _turn(self, script: _Script, call: Call, growth: int) -> list[Json]:
        """Blocks that, with their results, add `growth` tokens to the conversation."""
        blocks = []
        if call.children:
            blocks.append(tool_use("delegate", tasks=[self._task(script, calls) for calls in call.children]))
            growth -= sum(calls[-1].output_tokens + _REPORT_TOKENS for calls in call.children)
        if (words := call.output_tokens - sum(map(count_block, blocks))) > _BRIEF_TOKENS:
            blocks.insert(0, {"type": "text", "text": text_of(words - _REPORT_TOKENS, next(self._ids))})
        return [*blocks, *self._tool_calls(call, growth - sum(map(count_block, blocks)))]

    def _task(self, parent: _Script, calls: tuple[Call, ...]) -> Json:
        name = next(self._ids)
        self._scripts[name] = _Script(calls, parent.prefix_tokens)
        return {"objective": f"child {name}: {text_of(max(calls[0].new_tokens - _BRIEF_TOKENS, 0))}"}

    def _tool_calls(self, call: Call, tokens: int) -> Iterator[Json]:
        """The first one takes the wait. Others bring what does not fit in its result."""
        asks, wait = call.approval, 0 if call.children else call.wait_seconds
        while True:
            name = next(self._ids)
            block = tool_use("ask" if asks else "work", id=name)
            result = min(max(tokens - count_block(block), 1), _RESULT_TOKENS)
            self.errands[name] = (
                Errand(result, approval_seconds=wait) if asks else Errand(result, tool_seconds=wait)
            )
            yield block
            asks, wait, tokens = False, 0, tokens - count_block(block) - result
            if tokens <= 0:
                return
