"""Schedules whose calls go in Message Batches."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import ClassVar

import anyio

from benchmarks.crashes.workloads.workload import SECONDS, Moment, Scene, Workload
from warmcron.simulator.script import Asked, Say, finish, tool_use
from warmcron.simulator.server import Batching
from warmcron.store.records import Attempt, Batch
from warmcron.store.states import AttemptState
from warmcron.store.transaction import Tx


class Batches(Workload):
    jobs = ("review",)
    moments = (Moment.SUBMISSION, Moment.BATCH)
    # A run must end by its next due time, and the planner takes an untimed batch to be slow.
    periods: ClassVar = {f"review-{minutes}": timedelta(minutes=minutes) for minutes in range(121, 181, 4)}

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        scene.sim.batching = Batching(latency=30, confirm_seconds=SECONDS)

    def config(self) -> str:
        lines = ('ready_within = "2h"', 'tools = ["look"]', "limits.model_calls = 4")
        return "".join(self.schedule(name, *lines) for name in self.periods)

    async def drive(self) -> None:
        while not self.scene.is_over:
            before = len(self.scene.sim.batches)
            await anyio.sleep(0.01)
            if len(self.scene.sim.batches) > before:
                self.scene.notify(Moment.SUBMISSION)

    async def answer(self, job: str, asked: Asked) -> Say:
        self.scene.notify(Moment.BATCH)
        # Output is what a batch is surest to make cheaper.
        return Say(tool_use("look") if asked.turn < 2 else finish("Done."), output_tokens=500)

    def is_done(self, tx: Tx) -> bool:
        """A batch whose id was lost runs all the same, and belongs on the bill."""
        batches = self.scene.sim.batches.values()
        return bool(batches) and all(each.ended_at for each in batches)

    def checks(self, tx: Tx) -> dict[str, Iterable[str]]:
        return {
            "A batch whose id was stored is collected, and charged its price": self._collected(tx),
            "Any other batch is charged as an estimate": self._unconfirmed(tx),
        }

    def _collected(self, tx: Tx) -> Iterator[str]:
        yield from map(repr, tx.where(Batch))
        for attempt in _batched(tx):
            if attempt.batch_id:
                (result,) = self.scene.sim.batches[attempt.batch_id].results.values()
                is_answered = attempt.state is AttemptState.ANSWERED
                if attempt.estimated or is_answered != (result["type"] == "succeeded"):
                    yield f"{attempt.batch_id} {result['type']}, and its attempt is {attempt.state}"

    def _unconfirmed(self, tx: Tx) -> Iterator[str]:
        estimates = sum(each.estimated and not each.batch_id for each in _batched(tx))
        if len(lost := self._lost(tx)) > estimates:
            yield f"{estimates} estimates for {sorted(lost)}"

    def figures(self, tx: Tx) -> dict[str, object]:
        return {"batches": len(self.scene.sim.batches), "batches whose id was lost": len(self._lost(tx))}

    def _lost(self, tx: Tx) -> set[str]:
        return self.scene.sim.batches.keys() - {each.batch_id for each in _batched(tx)}


def _batched(tx: Tx) -> list[Attempt]:
    return [each for each in tx.where(Attempt) if each.batch_ttls]
