"""A sandboxed shell, whose every line leaves a process behind that ignores SIGTERM."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import ClassVar

import anyio

from benchmarks.crashes.workloads.workload import SECONDS, Moment, Workload, words_of
from warmcron.simulator.script import Asked, Say, finish, tool_use
from warmcron.store.records import Event
from warmcron.store.transaction import Tx

_LINE = "trap '' TERM; setsid sleep 600 > /dev/null 2>&1 & echo {token} >> executed; sleep {seconds}"


class Shell(Workload):
    jobs = ("build",)
    moments = (Moment.SHELL,)
    periods: ClassVar = {"build": timedelta(minutes=4)}

    def config(self) -> str:
        return self.schedule("build", 'tools = ["shell"]', 'workspace = "built"', 'sandbox.timeout = "20m"')

    async def drive(self) -> None:
        while not self.scene.is_over:
            before = len(self._executed)
            await anyio.sleep(0.02)
            if len(self._executed) > before:
                self.scene.notify(Moment.SHELL)

    async def answer(self, job: str, asked: Asked) -> Say:
        line = _LINE.format(token=f"shell-{next(self.scene.serials)}", seconds=4 * SECONDS)
        return Say(tool_use("shell", command=line) if asked.turn < 2 else finish("Done."))

    def checks(self, tx: Tx) -> dict[str, Iterable[str]]:
        return {"A sandboxed command runs once, or at most once if a kill cut it short": self._once(tx)}

    def _once(self, tx: Tx) -> Iterator[str]:
        executed = Counter(self._executed)
        yield from (f"{token} ran {times} times" for token, times in executed.items() if times > 1)
        ended = tx.find_by(Event, event="tool.call.completed", schedule_id="build")
        done = sum(each.fields["tool"] == "shell" and not each.fields["is_error"] for each in ended)
        if not done <= len(executed) <= done + self._unknown(tx):
            yield f"{len(executed)} ran, but {done} are known to have and {self._unknown(tx)} are unknown"

    def figures(self, tx: Tx) -> dict[str, object]:
        return {"sandboxed commands": len(self._executed), "commands cut short": self._unknown(tx)}

    def _unknown(self, tx: Tx) -> int:
        return len(tx.find_by(Event, event="tool.call.unknown", schedule_id="build"))

    @property
    def _executed(self) -> list[str]:
        return words_of(self.scene.root / "built" / "executed")
