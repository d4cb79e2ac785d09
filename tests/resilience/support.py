import threading
from contextlib import closing

import anyio

from tests.support.command import until
from warmcron.store.store import Store


class Held:
    """A model that keeps back its answer at one turn until it is released."""

    def __init__(self, *replies, turn=0):
        self._replies, self._turn = replies, turn
        self._released = threading.Event()
        self.arrivals = 0

    async def __call__(self, asked):
        if asked.turn == self._turn:
            self.arrivals += 1
            while not self._released.is_set():  # noqa: ASYNC110 (the test is in another thread)
                await anyio.sleep(0.02)
        return self._replies[asked.turn]

    def wait(self, arrivals=1):
        until(lambda: self.arrivals >= arrivals)

    def release(self):
        self._released.set()


def stored(warmcron, kind):
    with closing(Store(warmcron.root / ".warmcron")) as store:
        return store.query(lambda tx: tx.where(kind))


def finished(daemon, count=1):
    until(lambda: len(daemon.events("occurrence.finished")) >= count)
    return daemon.events("occurrence.finished")
