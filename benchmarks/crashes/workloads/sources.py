"""A schedule that watches a feed and a rotating log, and reports all that it is shown."""

import re
from collections.abc import Iterable
from datetime import timedelta
from typing import ClassVar

import anyio
from aiohttp import web

from benchmarks.crashes.workloads.workload import SECONDS, Moment, Scene, Workload, differences
from warmcron.simulator.script import Asked, Say, finish
from warmcron.store.records import Occurrence
from warmcron.store.states import Reason
from warmcron.store.transaction import Tx

_ITEM = re.compile(r"(?:entry|line)-\d+")
_STILL_LISTED = 10  # of the entries that the model has seen; one that leaves the feed unread would be lost
_LINES_IN_A_FILE = 25
_RUNS_TO_CATCH_UP = 20  # so that news which is repeated for ever is a breach, and not a hang


class Sources(Workload):
    jobs = ("watch",)
    moments = (Moment.READING, Moment.NEWS)
    periods: ClassVar = {"watch": timedelta(minutes=2)}

    def __init__(self, scene: Scene) -> None:
        super().__init__(scene)
        self._log = scene.root / "app.log"
        self._log.touch()
        self._written = 0  # entries, and as many lines
        self._written_at = scene.clock.now()
        self._was_read, self._rotations, self._newest_shown = False, 0, 0
        scene.app.router.add_get("/feed.xml", self._feed)

    def config(self) -> str:
        return self.schedule(
            "watch",
            f'sources = ["{self.scene.url}/feed.xml", "file://{self._log.name}"]',
            'options.fetch_hosts = ["127.0.0.1"]',
            "only_on_change = true",
        )

    async def drive(self) -> None:
        while not self.scene.is_over:
            with self._log.open("a") as log:
                log.write(f"line-{self._written}\n")
            self._written, self._written_at = self._written + 1, self.scene.clock.now()
            # A first reading takes the log as it is, without the files that it was rotated to earlier.
            if self._was_read and not self._written % _LINES_IN_A_FILE:
                self._rotations += 1
                self._log.rename(f"{self._log}.{self._rotations}")
                self._log.touch()
            await anyio.sleep(self.scene.random.uniform(0, 0.6))

    async def _feed(self, _: web.Request) -> web.Response:
        self.scene.notify(Moment.READING)
        await anyio.sleep(SECONDS / 2)
        listed = reversed(range(max(self._newest_shown - _STILL_LISTED, 0), self._written))
        items = "".join(
            f"<item><guid>urn:x:{each}</guid><title>entry-{each}</title></item>" for each in listed
        )
        feed = f'<rss version="2.0"><channel><title>News</title>{items}</channel></rss>'
        return web.Response(text=feed, content_type="application/rss+xml")

    async def answer(self, job: str, asked: Asked) -> Say:
        self.scene.notify(Moment.NEWS)
        self._was_read = True
        self._newest_shown = max(
            [self._newest_shown, *map(int, re.findall(r"entry-(\d+)", asked.first_text))]
        )
        return Say(finish(" ".join(["Seen:", *_ITEM.findall(asked.first_text)])), seconds=SECONDS)

    def is_done(self, tx: Tx) -> bool:
        """Whether a run that began after the last item has found nothing new in either source."""
        later = (each for each in self._runs(tx) if each.scheduled_for > self._written_at)
        ends = [each.reason for each in later if each.ended_at and each.session_id]
        return Reason.UNCHANGED in ends or len(ends) > _RUNS_TO_CATCH_UP

    def checks(self, tx: Tx) -> dict[str, Iterable[str]]:
        reported = _ITEM.findall(" ".join(each.result or "" for each in self._runs(tx)))
        written = (f"{kind}-{each}" for kind in ("entry", "line") for each in range(self._written))
        return {"Each feed entry and each log line is reported exactly once": differences(reported, written)}

    def figures(self, tx: Tx) -> dict[str, object]:
        return {
            "feed entries": self._written,
            "log lines": self._written,
            "log rotations": self._rotations,
            "reports of news": sum(each.has_result for each in self._runs(tx)),
        }

    def _runs(self, tx: Tx) -> list[Occurrence]:
        return tx.find_by(Occurrence, schedule_id="watch")
