"""Runs with tools that are not idempotent, children, approvals and keep-alives."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import ClassVar

import anyio

from benchmarks.crashes.workloads.workload import SECONDS, Moment, Workload, words_of
from warmcron.runs.tools import waits
from warmcron.simulator.script import Asked, Say, finish, thinking, tool_use
from warmcron.simulator.tokens import Json, text_of
from warmcron.store.records import Event, Session, Wait
from warmcron.store.states import Status, WaitState
from warmcron.store.transaction import Tx

_APPROVAL_TAKES = timedelta(minutes=6)  # long enough for a keep-alive
_TOOL = """
[tools.{name}]
command = ["sh", "-c", 'echo "$0" >> executed; sleep {seconds}', "{{token}}"]
parameters = {{ token = {{ type = "string" }} }}
approval = {approval}
"""


class Tools(Workload):
    jobs = ("work", "team", "part", "deploy")
    moments = (Moment.CALL, Moment.TOOL, Moment.PING, Moment.DELIVERY)
    periods: ClassVar = {
        "work": timedelta(minutes=2),
        "team": timedelta(minutes=5),
        "deploy-a": timedelta(minutes=9),
        "deploy-b": timedelta(minutes=11),
        "deploy-c": timedelta(minutes=13),
    }

    def config(self) -> str:
        approvals = {"record": "false", "deploy": "true"}
        tools = (_TOOL.format(name=name, approval=each, seconds=SECONDS) for name, each in approvals.items())
        return "".join([*tools, *map(self.timed, self.periods)])

    def timed(self, name: str, *lines: str) -> str:
        return self.schedule(name, 'tools = ["record", "deploy", "look", "delegate"]', *lines)

    async def answer(self, job: str, asked: Asked) -> Say:
        self.scene.notify(Moment.CALL)
        await anyio.sleep(SECONDS / 2)
        calls = self._calls(job, asked.turn)
        if any(call["name"] == "record" for call in calls):
            self.scene.notify(Moment.TOOL)
        # A long history is worth keeping warm while an approval waits.
        return Say(thinking("Hm."), text_of(1500), *(calls or [finish("Done.")]), seconds=SECONDS / 2)

    def _calls(self, job: str, turn: int) -> list[Json]:
        def effect(tool: str = "record") -> Json:
            return tool_use(tool, token=f"{tool}-{next(self.scene.serials)}.")

        match job:
            case "work":
                script = [[effect(), tool_use("look")], [effect(), effect()]]
            case "team":
                tasks = [{"objective": f"Do the part {next(self.scene.serials)}."} for _ in range(3)]
                script = [[tool_use("delegate", tasks=tasks)], [effect()]]
            case "deploy":
                script = [[tool_use("look")], [effect("deploy")]]
            case _:
                script = [[effect()]]
        return script[turn] if turn < len(script) else []

    def attend(self, tx: Tx) -> None:
        for wait in tx.find_by(Wait, state=WaitState.OPEN):
            if wait.opened_at + _APPROVAL_TAKES < tx.now < wait.expires_at:
                waits.answer(tx, wait, WaitState.APPROVED)

    def checks(self, tx: Tx) -> dict[str, Iterable[str]]:
        return {"No tool that is not idempotent runs twice, or unapproved": self._effects(tx)}

    def _effects(self, tx: Tx) -> Iterator[str]:
        executed = Counter(self._executed)
        started = {
            each.fields["input"].get("token")
            for each in tx.find_by(Event, event="tool.call.started")
            if each.fields["tool"] in ("record", "deploy")
        }
        approved = {each.input["token"] for each in tx.find_by(Wait, state=WaitState.APPROVED)}
        for token, times in executed.items():
            if times > 1 or token not in started or (token.startswith("deploy") and token not in approved):
                yield f"{token} ran {times} times"
        failed = sum(
            each.fields["is_error"] for each in self._own(tx.find_by(Event, event="tool.call.completed"))
        )
        ends = (each.outcome for each in self._own(tx.where(Session)))
        stopped = sum(each.status is not Status.SUCCEEDED for each in ends if each)
        if (lost := len(started - set(executed))) > self._unknown(tx) + failed + 2 * stopped:
            yield f"{lost} calls never ran, more than were reported as unknown or failed"

    def figures(self, tx: Tx) -> dict[str, object]:
        return {
            "children": sum(bool(each.parent_id) for each in tx.where(Session)),
            "approvals": len(tx.find_by(Wait, state=WaitState.APPROVED)),
            "tool executions": len(self._executed),
            "tool calls cut short": self._unknown(tx),
        }

    def _unknown(self, tx: Tx) -> int:
        return len(self._own(tx.find_by(Event, event="tool.call.unknown")))

    def _own[R: (Event, Session)](self, rows: Iterable[R]) -> list[R]:
        return [each for each in rows if str(each.schedule_id).startswith(self.jobs)]

    @property
    def _executed(self) -> list[str]:
        """A token for each time that a tool which is not idempotent ran. No two calls share one."""
        return words_of(self.scene.root / "executed")
