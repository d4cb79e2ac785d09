"""`/healthz`: whether the scheduler ticks and the journal takes a write."""

from contextlib import suppress

import anyio
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from warmcron.errors import WarmcronError
from warmcron.store.records import Mark
from warmcron.web.site import Site

STALE_SECONDS = 30  # the scheduler ticks every two
_PROBE_SECONDS = 1  # anyone may ask, so no number of askers causes more than one write in this time


class Health:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._probing = anyio.Lock()
        self._probed_at, self._writable = float("-inf"), False

    def routes(self) -> list[Route]:
        return [Route("/healthz", self._health)]

    async def _health(self, request: Request) -> Response:
        """Answer the health check. The answer names no cause, since it needs no token."""
        writable = await self._is_writable()
        ticking = -self._site.store.clock.seconds_until(self._site.daemon.timers.ticked_at) < STALE_SECONDS
        verdict = {"ok": ticking and writable, "scheduler_ticking": ticking, "store_writable": writable}
        return JSONResponse(verdict, 200 if verdict["ok"] else 503)

    async def _is_writable(self) -> bool:
        async with self._probing:
            if anyio.current_time() - self._probed_at >= _PROBE_SECONDS:
                # A nearly full disk may take this small write while it refuses a run's.
                trouble, self._writable = self._site.store.trouble, False
                with suppress(WarmcronError):
                    await self._site.write(lambda tx: tx.put(Mark(id="health", at=tx.now)))
                    self._writable = not trouble
                self._probed_at = anyio.current_time()
        return self._writable
