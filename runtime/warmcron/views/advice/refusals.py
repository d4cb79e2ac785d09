"""Advice to stop a model from spending turns on calls that are refused again and again.

It never proposes to allow them. That would not save the turn, and the model, or a page that it read, chose
what to ask for.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

from warmcron.runs.tools.own_tools import FINISH, MEMORY_CHARS, REMEMBER
from warmcron.store.records import ZERO
from warmcron.store.states import WaitState
from warmcron.store.transaction import Mask
from warmcron.views.advice import tool_lists
from warmcron.views.advice.advice import Advice, Kind, advice_on, is_worthwhile, listed
from warmcron.views.advice.edits import Editor
from warmcron.views.advice.record import Record, RecordedRun, Result, Turn
from warmcron.views.advice.sharing import Group
from warmcron.views.advice.turns import spared_usd
from warmcron.views.wording import gist

_AGAIN_AND_AGAIN = 3  # runs, one of them among the newer half
_MOST_CAUSES = 5
_UNAPPROVED = re.compile(r"The operator denied|The request for approval expired")
_HOST = re.compile(r"(\S+) is not (?:among this schedule's fetch_hosts|allowed, since)")
_PRIVATE = re.compile(r"Cannot fetch (\S+): .*private address")
# Only such words pass from the model into a prompt. A dot could spell a host, which naming it would allow.
_TOOL = re.compile(r"[\w-]{1,64}", re.ASCII)
_PROGRAM = re.compile(r"\s*([\w-]{1,32}(?: [a-z][a-z-]{1,20})?)(?:\s|$)", re.ASCII)


@dataclass(frozen=True)
class _Cause:
    """Why calls are refused. Calls have the same cause if the same sentence would prevent them."""

    sentence: str  # for the prompt
    finding: str = field(compare=False)
    otherwise: str = field(default="", compare=False)  # what to do if the calls are wanted
    example: str = field(default="", compare=False)
    useless_tool: str | None = field(default=None, compare=False)  # none of whose calls ever runs


def advise(group: Group, editor: Editor, mask: Mask) -> Iterator[Advice]:
    for record in group.records:
        if advice := _advice(group, record, editor, mask):
            yield advice


def _advice(group: Group, record: Record, editor: Editor, mask: Mask) -> Advice | None:
    causes = _Causes(record)
    if not (recurring := causes.recurring()):
        return None

    def wasted_usd(run: RecordedRun) -> Decimal:
        return sum((spared_usd(each, causes.wasted(each, recurring)) for each in run.sessions), ZERO)

    usd, name, edits = record.monthly(wasted_usd), record.schedule.id, []
    dropped = {each.useless_tool or "" for each in recurring} & tool_lists.droppable(record)
    tokens = tool_lists.dropped_tokens(record, dropped)
    by_dropping = tool_lists.saving(group, [record], set(group.cached) - {name}, tokens) if dropped else None
    if by_dropping is not None and by_dropping > 0:
        usd += by_dropping
        edits.append(editor.set(name, "tools", tool_lists.without(record, dropped)))
    if sentences := [each.sentence for each in recurring if not (edits and each.useless_tool in dropped)]:
        in_children = (turn for run in record.runs for child in run.children for turn in child)
        if any(cause in recurring for turn in in_children for cause in causes.of(turn)):
            sentences.append("Tell each child the same.")
        edits.append(editor.append_to_prompt(name, " ".join(sentences)))
    if not is_worthwhile([record], usd):
        return None
    findings = [_finding(cause, seen, len(record.runs), mask) for cause, seen in recurring.items()]
    detail = " ".join(["The model spends whole turns on these.", *findings])
    return advice_on([record], Kind.REFUSED_CALLS, usd, "Stop calls that are always refused", detail, edits)


def _finding(cause: _Cause, seen: Sequence[tuple[int, str]], runs: int, mask: Mask) -> str:
    usual = [
        gist(each, mask) for each, _ in Counter(example for _, example in seen if example).most_common(3)
    ]
    examples = f" ({listed(usual)})" if usual else ""
    affected = len({at for at, _ in seen})
    return f"In {affected} of {runs} runs, {cause.finding}{examples}. {cause.otherwise}".strip()


class _Causes:
    """Names the cause of each refusal in a record, from the words that the model was given."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._turns = [turn for run in record.runs for turn in run.all_turns]

    def recurring(self) -> dict[_Cause, list[tuple[int, str]]]:
        """The commonest causes that still recur, each with the run and the example of every refusal."""
        runs, seen = self._record.runs, defaultdict(list)
        for at, run in enumerate(runs):
            for cause in filter(None, (cause for turn in run.all_turns for cause in self.of(turn))):
                seen[cause].append((at, cause.example))
        told = " ".join(self._record.schedule.prompt.split())
        recurring = [
            (cause, each)
            for cause, each in seen.items()
            if len({at for at, _ in each}) >= _AGAIN_AND_AGAIN
            and each[0][0] < len(runs) / 2
            and cause.sentence not in told
        ]
        return dict(sorted(recurring, key=lambda pair: -len(pair[1]))[:_MOST_CAUSES])

    def wasted(self, turns: Sequence[Turn], causes: Collection[_Cause]) -> set[int]:
        """The positions of the turns that would not be needed without these causes."""
        found = enumerate(map(self.of, turns))
        return {at for at, each in found if each and all(cause in causes for cause in each)}

    def of(self, turn: Turn) -> list[_Cause | None]:
        """The cause for each call of a turn, with None for one that ran or that no sentence would prevent."""
        asked = (each for each in turn.waits if each.tool == "shell" and each.state is not WaitState.APPROVED)
        commands = (str(each.input.get("command")) for each in asked)
        # A `finish` beside a failed call is refused for that alone.
        return [self._cause(each, commands) for each in turn.results if each.tool != FINISH.name]

    def _cause(self, result: Result, commands: Iterator[str]) -> _Cause | None:
        tool, error = result.tool, result.error or ""
        if tool == "fetch" and not result.refused:
            return self._of_fetch(error)
        if not result.refused or not _TOOL.fullmatch(tool):
            return None
        if _UNAPPROVED.match(error):
            return self._of_approval(tool, next(commands, "") if tool == "shell" else "")
        if error.startswith(f"The input of {tool} is not valid"):
            sentence = f"Check the input of {tool} against its schema before you call it."
            if tool == REMEMBER.name and "too long" in error:
                sentence = f"Keep your memory well under {MEMORY_CHARS:,} characters."
            mistake = error.partition(": ")[2].removesuffix(". Correct it and call again.")
            return _Cause(sentence, f"the input of {tool} was not valid", example=mistake)
        if not error.startswith(f"The tool {tool} is "):
            return None
        if tool in self._record.tools and not self._record.tools[tool].left_out:
            sentence = f"Do not call {tool} where a skill or a child's task leaves it out."
            return _Cause(sentence, f"{tool} was called under a skill, or by a child, that does not have it")
        sentence = f"You have no tool named {tool}, so do not call it."
        return _Cause(
            sentence, f"it called {tool}, which it does not have", "If it needs that, add it to tools."
        )

    def _of_fetch(self, error: str) -> _Cause | None:
        if not (found := _HOST.match(error) or _PRIVATE.match(error)):
            return None
        if found.re is _PRIVATE:
            sentence = "Do not fetch from a private address."
        elif hosts := self._record.schedule.options.fetch_hosts:
            sentence = f"Fetch only from {listed(hosts, most=len(hosts))}."
        else:
            sentence = "Fetch only from the hosts named here, or a link exactly as you were shown it."
        otherwise = "If it needs such a host, add that to options.fetch_hosts."
        return _Cause(sentence, "fetch was refused a host", otherwise, found[1])

    def _of_approval(self, tool: str, command: str) -> _Cause | None:
        """A request that is sometimes granted is approval doing its job, and is no cause."""
        finding = f"a call to {tool} was denied or went unanswered"
        otherwise = "If it needs such a command, add that to options.shell_allow." if command else ""
        if tool not in self._ran:
            return _Cause(f"Do not call {tool}.", finding, otherwise, command, useless_tool=tool)
        if not command:
            return None
        if not any(
            wait.tool == tool and wait.state is WaitState.APPROVED
            for turn in self._turns
            for wait in turn.waits
        ):
            return _Cause("Run only the shell commands that need no approval.", finding, otherwise, command)
        if (program := _program(command)) and program not in self._programs_run:
            return _Cause(f"Do not run `{program}`.", finding, otherwise, command)
        return None

    @cached_property
    def _ran(self) -> set[str]:
        return {each.tool for turn in self._turns for each in turn.results if not each.refused}

    @cached_property
    def _programs_run(self) -> set[str | None]:
        approved = (
            each.input for turn in self._turns for each in turn.waits if each.state is WaitState.APPROVED
        )
        started = (given for turn in self._turns for tool, given in turn.inputs if tool == "shell")
        return {
            _program(str(each.get("command"))) for each in (*approved, *started) if isinstance(each, dict)
        }


def _program(command: str) -> str | None:
    """A command's program, with its subcommand if it seems to have one."""
    found = _PROGRAM.match(command)
    return found[1] if found else None
