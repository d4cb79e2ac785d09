"""The JSON API. The page's buttons call it too."""

from collections.abc import Callable
from functools import partial

import anyio
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from warmcron.config.inputs import InputError
from warmcron.daemon.endpoints import check_endpoints
from warmcron.runs import validation
from warmcron.runs.tools import waits
from warmcron.scheduling import by_hand, control, fleets
from warmcron.store.fleets import is_fleet
from warmcron.store.states import WaitState
from warmcron.store.transaction import Tx
from warmcron.views import lookup
from warmcron.views.advice.report import advise
from warmcron.views.approvals import Approval, approval, open_approvals
from warmcron.views.details import details
from warmcron.views.occurrences import Summary, history, summaries, summary
from warmcron.views.overview import overview
from warmcron.web import inputs
from warmcron.web.responses import Responses
from warmcron.web.site import Site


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
            Route("/api/advice", self._advice),
            action("/api/schedules/{name}/run", self._run),
            action("/api/schedules/{name}/pause", partial(self._switch, control.pause)),
            action("/api/schedules/{name}/resume", partial(self._switch, control.resume)),
            action("/api/occurrences/{name}/cancel", self._cancel),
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

    async def _run(self, request: Request) -> Response:
        catalog = self._site.catalog
        name = inputs.schedule(catalog.config, inputs.name(request)).id
        given = await inputs.given_inputs(request)
        schedules = await anyio.to_thread.run_sync(validation.all_runnable, catalog, name)
        try:
            checked = await anyio.to_thread.run_sync(validation.checked_inputs, catalog, schedules, given)
        except InputError as error:
            raise HTTPException(400, str(error)) from None
        await anyio.to_thread.run_sync(check_endpoints, catalog, schedules[0].id)
        options = by_hand.Options(checked)
        if name in catalog.config.fleets:
            started = await fleets.start_all(self._site.write, catalog, schedules, options)
            return await self._json(await self._site.read(lambda tx: summaries(tx, started)), 202)
        queued = await self._site.write(
            lambda tx: summary(tx, by_hand.start(tx, catalog, schedules[0], options).id)
        )
        return await self._json(queued, 202)

    async def _switch(self, change: Callable[[Tx, str], None], request: Request) -> Response:
        name = inputs.schedule(self._site.config, inputs.name(request)).id
        await self._site.write(lambda tx: change(tx, name))
        return await self._json({"schedule_id": name, "paused": change is control.pause})

    async def _cancel(self, request: Request) -> Response:
        name = inputs.name(request)

        def cancel(tx: Tx) -> Summary | list[Summary]:
            if is_fleet(tx, name):
                return summaries(tx, fleets.cancel_all(tx, name))
            occurrence = lookup.to_cancel(tx, name)
            control.cancel(tx, occurrence)
            return summary(tx, occurrence.id)

        return await self._json(await self._site.write(cancel))

    async def _answer(self, state: WaitState, request: Request) -> Response:
        name, text = inputs.name(request), ""
        if state is WaitState.REPLIED:
            text = (await inputs.body(request, inputs.Reply)).text
        elif state is WaitState.DENIED:
            text = (await inputs.body(request, inputs.Denial)).text

        def answer(tx: Tx) -> Approval:
            return approval(tx, waits.answer(tx, lookup.wait(tx, name), state, text))

        return await self._json(await self._site.write(answer))
