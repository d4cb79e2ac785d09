"""Numbered events for a webhook that has a follower, from a sender with idempotency keys."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import count, groupby

import anyio
import httpx2

from benchmarks.crashes.workloads.workload import SECONDS, Moment, Scene, Workload, differences
from warmcron.simulator.script import Asked, Say, finish
from warmcron.store.records import Occurrence
from warmcron.store.states import LIVE, Status
from warmcron.store.transaction import Tx
from warmcron.web import access

SECRET = "dummy-secret-for-the-benchmark"
_NUMBER = re.compile(r"number (\d+)")
_REPEATED = 0.1  # of the accepted events are sent again, as if the answer had been lost
_BURST = 4  # events at once, so that they have a backlog in which to lose their order


class Events(Workload):
    jobs = ("intake", "sequel")
    moments = (Moment.EVENT,)

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._accepted: dict[int, set[str]] = {}  # the occurrences that each event's 202s named
        self._asked: dict[str, list[int]] = {job: [] for job in self.jobs}  # as the model saw them
        self._counts: Counter[str] = Counter()

    def config(self) -> str:
        intake = self.schedule("intake", 'webhook.secret = "${HOOK_SECRET}"')
        return intake + self.schedule("sequel", 'after = "intake"')

    async def drive(self) -> None:
        """Send each event until it gets a 202."""
        async with httpx2.AsyncClient(trust_env=False, timeout=30) as client:
            for number in count():
                while not await self._post(client, number) or self.scene.random.random() < _REPEATED:  # noqa: ASYNC110
                    await anyio.sleep(0.05)
                self.scene.notify(Moment.EVENT)
                if number % _BURST == _BURST - 1:
                    await anyio.sleep(self.scene.random.uniform(0, 3))
                    await self._let_catch_up(number - _BURST)
                    if self.scene.is_over:
                        return

    async def _let_catch_up(self, number: int) -> None:
        """Keep the backlog short, which a busy machine would take minutes to work off."""
        while max(self._asked["sequel"], default=-1) < number and not self.scene.is_over:  # noqa: ASYNC110
            await anyio.sleep(0.1)

    async def _post(self, client: httpx2.AsyncClient, number: int) -> bool:
        if not (opened := access.published(self.scene.random.choice(self.scene.state_dirs))):
            return False
        headers = {"Authorization": f"Bearer {SECRET}", "Idempotency-Key": str(number)}
        try:
            response = await client.post(
                f"{opened.address}/hooks/intake", content=f"number {number}", headers=headers
            )
        except httpx2.TransportError:
            self._counts["requests cut off"] += 1
            return False
        if response.status_code != 202:
            self._counts[f"answered {response.status_code}"] += 1
            await anyio.sleep(float(response.headers["Retry-After"]))
            return False
        self._accepted.setdefault(number, set()).add(response.json()["occurrence_id"])
        self._counts["known as duplicates"] += response.json()["duplicate"]
        return True

    async def answer(self, job: str, asked: Asked) -> Say:
        self._asked[job].append(number := int(_NUMBER.findall(asked.first_text)[0]))
        return Say(finish(f"{job} has number {number}"), seconds=SECONDS / 2)

    def is_done(self, tx: Tx) -> bool:
        return not tx.find_by(Occurrence, schedule_id=self.jobs, status=LIVE)

    def checks(self, tx: Tx) -> dict[str, Iterable[str]]:
        stored, numbers = tx.find_by(Occurrence, schedule_id=self.jobs), list(self._accepted)
        results = {each.id: each.result for each in stored}
        ran = (each.result if each.status is Status.SUCCEEDED else repr(each) for each in stored)
        wanted = (f"{job} has number {number}" for job in self.jobs for number in numbers)
        return {
            "Each 202 names the one occurrence that ran its event": [
                str(number)
                for number, named in self._accepted.items()
                if [results.get(each) for each in named] != [f"intake has number {number}"]
            ],
            "Each event and its follower succeeded exactly once": differences(ran, wanted),
            "The model saw them in the order of their 202s": [
                job for job, seen in self._asked.items() if [each for each, _ in groupby(seen)] != numbers
            ],
        }

    def figures(self, tx: Tx) -> dict[str, object]:
        return {"events with a 202": len(self._accepted), **self._counts}
