"""The JSON API. The page's buttons call it too."""

from collections.abc import Callable
from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from warmcron.delivery import undelivered
from warmcron.runs.tools import waits
from warmcron.scheduling import control, fleets
from warmcron.store.fleets import is_fleet
from warmcron.store.records import Occurrence
from warmcron.store.states import Via, WaitState
from warmcron.store.transaction import Tx
from warmcron.views import lookup
from warmcron.views.advice.report import advise
from warmcron.views.approvals import Approval, approval, open_approvals
from warmcron.views.comparison import compare, pair
from warmcron.views.details import details
from warmcron.views.occurrences import Summary, history, summaries, summary
from warmcron.views.overview import overview
from warmcron.web import inputs
from warmcron.web.guard import bearer_of
from warmcron.web.responses import Responses
from warmcron.web.site import Site
from warmcron.web.starting import start


class Api:
    def __init__(self, site: Site, responses: Responses) -> None:
        self._site, self._json = site, responses.json

    def routes(self) -> list[Route]:
        action = partial(Route, methods=["POST"])
        return [
            Route("/api/status", self._status),
            Route("/api/occurrences", self._occurrences),
            Route("/api/occurrences/{name}", self._occurrence),
            Route("/api/approvals", self._approvals),
            Route("/api/approvals/{name}", self._approval),
            Route("/api/compare", self._compare),
            Route("/api/advice", self._advice),
            action("/api/schedules/{name}/run", self._run),
            action("/api/schedules/{name}/pause", self._pause),
            action("/api/schedules/{name}/resume", self._resume),
            action("/api/occurrences/{name}/cancel", self._cancel),
            action("/api/occurrences/{name}/rerun", self._rerun),
            action("/api/occurrences/{name}/resend", partial(self._settle, self._resend)),
            action("/api/occurrences/{name}/dismiss", partial(self._settle, undelivered.dismiss)),
            action("/api/approvals/{name}/approve", partial(self._answer, WaitState.APPROVED)),
            action("/api/approvals/{name}/deny", partial(self._answer, WaitState.DENIED)),
            action("/api/approvals/{name}/reply", partial(self._answer, WaitState.REPLIED)),
        ]

    async def _status(self, request: Request) -> Response:
        site = self._site
        return await self._json(await site.read(lambda tx: overview(tx, site.config, site.store.state_dir)))

    async def _occurrences(self, request: Request) -> Response:
        wanted, config = inputs.query(request, inputs.Listing), self._site.config
        found = await self._site.read(
            lambda tx: history(tx, inputs.selection(tx, config, wanted), wanted.limit)
        )
        return await self._json(found)

    async def _occurrence(self, request: Request) -> Response:
        name = inputs.name(request)
        return await self._json(await self._site.read(lambda tx: details(tx, lookup.occurrence(tx, name).id)))

    async def _approvals(self, request: Request) -> Response:
        return await self._json(await self._site.read(open_approvals))

    async def _advice(self, request: Request) -> Response:
        wanted, catalog = inputs.query(request, inputs.Subject), self._site.catalog
        name = wanted.schedule and inputs.schedule(catalog.config, wanted.schedule).id
        return await self._json(await self._site.read(lambda tx: advise(tx, catalog, name)))

    async def _approval(self, request: Request) -> Response:
        name = inputs.name(request)
        return await self._json(await self._site.read(lambda tx: approval(tx, lookup.wait(tx, name))))

    async def _compare(self, request: Request) -> Response:
        wanted = inputs.query(request, inputs.Pair)
        shown = await self._site.read(lambda tx: compare(tx, *pair(tx, wanted.first, wanted.second)))
        return await self._json(shown)

    async def _run(self, request: Request) -> Response:
        name = inputs.schedule(self._site.config, inputs.name(request)).id
        return await self._json(await start(self._site, name, await inputs.start(request)), 202)

    async def _rerun(self, request: Request) -> Response:
        name, wanted = inputs.name(request), await inputs.start(request)
        original = await self._site.read(lambda tx: lookup.to_repeat(tx, name))
        return await self._json(await start(self._site, original.schedule_id, wanted, original), 202)

    async def _settle(self, change: Callable[[Tx, Occurrence], list[str]], request: Request) -> Response:
        name = inputs.name(request)

        def settle(tx: Tx) -> list[dict[str, object]] | dict[str, object]:
            def settled(occurrence: Occurrence) -> dict[str, object]:
                return {"targets": change(tx, occurrence)} | vars(summary(tx, occurrence.id))

            if lookup.is_known(tx, name):
                return list(map(settled, undelivered.of_schedule(tx, name)))
            return settled(lookup.occurrence(tx, name))

        return await self._json(await self._site.write(settle))

    def _resend(self, tx: Tx, occurrence: Occurrence) -> list[str]:
        return undelivered.resend(tx, self._site.config, occurrence)

    async def _pause(self, request: Request) -> Response:
        name = inputs.schedule(self._site.config, inputs.name(request)).id
        await fleets.pause_all(self._site.write, name)
        return await self._json({"schedule_id": name, "paused": True})

    async def _resume(self, request: Request) -> Response:
        name = inputs.schedule(self._site.config, inputs.name(request)).id
        await self._site.write(lambda tx: control.resume(tx, name))
        return await self._json({"schedule_id": name, "paused": False})

    async def _cancel(self, request: Request) -> Response:
        site, name = self._site, inputs.name(request)
        if await site.read(lambda tx: is_fleet(tx, name)):
            cancelled = await fleets.cancel_all(site.write, name)
            return await self._json(await site.read(lambda tx: summaries(tx, cancelled)))

        def cancel(tx: Tx) -> Summary:
            occurrence = lookup.to_cancel(tx, name)
            control.cancel(tx, occurrence)
            return summary(tx, occurrence.id)

        return await self._json(await site.write(cancel))

    async def _answer(self, state: WaitState, request: Request) -> Response:
        name, text = inputs.name(request), ""
        via = Via.API if bearer_of(request) else Via.PAGE
        if state is WaitState.REPLIED:
            text = (await inputs.body(request, inputs.Reply)).text
        elif state is WaitState.DENIED:
            text = (await inputs.body(request, inputs.Denial)).text

        def answer(tx: Tx) -> Approval:
            return approval(tx, waits.answer(tx, lookup.wait(tx, name), state, text, via))

        return await self._json(await self._site.write(answer))
