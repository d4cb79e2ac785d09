"""Takes due runs from Procrastinate, which orders them, times them and gives each to one node."""

from contextlib import suppress

import anyio
from procrastinate import App
from procrastinate.exceptions import ConnectorException
from procrastinate.worker import Worker

from warmcron.store.nodes import HEARTBEAT
from warmcron.store.postgres import ADVANCE
from warmcron.store.transaction import Topic
from warmcron.workers.shift import Shift

_POLL_SECONDS = 0.5  # a timer's job is announced when it is made, not when it falls due
_RECONNECT_SECONDS = 1


class JobQueue:
    def __init__(self, app: App) -> None:
        self._app = app
        self._worker: Worker | None = None

    async def dispatch(self, shift: Shift) -> None:
        """Returns once the shift is over."""
        store = shift.services.store

        # A job only waits for its run, so that losing the queue's connection drops no reply in flight.
        @self._app.task(name=ADVANCE)
        async def advance(run_id: str) -> None:
            while run_id in shift.active or not (shift.has_room or shift.services.draining):
                await shift.active.get(run_id, next(iter(shift.active.values())))[1].wait()
            if shift.has_room:
                await shift.take(run_id).wait()

        async with anyio.create_task_group() as group:
            group.start_soon(self._fetch, shift)
            while True:
                shift.stop(await store.read(shift.cancelled))
                if shift.services.draining and self._worker:
                    self._worker.stop()
                if shift.is_over and not self._worker:
                    break
                await store.wait_for(Topic.RUNS, None)

    async def _fetch(self, shift: Shift) -> None:
        """Procrastinate's worker ends when its connection breaks, so it is started again."""
        while not shift.services.draining:
            self._worker = Worker(
                self._app,
                concurrency=shift.slots,
                fetch_job_polling_interval=_POLL_SECONDS,
                update_heartbeat_interval=HEARTBEAT.total_seconds(),
                shutdown_graceful_timeout=0,
                delete_jobs="always",
                install_signal_handlers=False,
            )
            with suppress(ConnectorException):
                await self._worker.run()
            self._worker = None
            if not shift.services.draining:
                await anyio.sleep(_RECONNECT_SECONDS)
