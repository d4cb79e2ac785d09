"""The pages: what each one reads, in one transaction, for its template."""

from math import ceil
from operator import attrgetter
from typing import Any
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from warmcron.store.transaction import Tx
from warmcron.views import lookup
from warmcron.views.agenda import agenda, hours_ahead
from warmcron.views.attention import concerns
from warmcron.views.comparison import compare, pair
from warmcron.views.conversations import media_file
from warmcron.views.occurrences import recent_runs
from warmcron.views.overview import overview
from warmcron.web import inputs
from warmcron.web.responses import Responses
from warmcron.web.site import Site

SCHEDULES_A_PAGE = 50  # keeps the overview quick with thousands of them
_RECENT = 24


class Pages:
    def __init__(self, site: Site, responses: Responses) -> None:
        self._site, self._page = site, responses.page

    def routes(self) -> list[Route]:
        return [
            Route("/", self._overview),
            Route("/occurrences/{name}/media/{blob}", self._media),
            Route("/compare", self._compare),
        ]

    async def _overview(self, request: Request) -> Response:
        wanted, config = inputs.query(request, inputs.Paging), self._site.config
        if wanted.token:
            return RedirectResponse("/", 303)
        page_count = ceil(len(config.schedules) / SCHEDULES_A_PAGE) or 1
        page_number = min(wanted.page, page_count)
        end = page_number * SCHEDULES_A_PAGE

        def read(tx: Tx) -> dict[str, Any]:
            shown = overview(tx, config, self._site.store.state_dir)
            rows = shown.schedules[end - SCHEDULES_A_PAGE : end]
            names = [each.schedule_id for each in rows]
            coming = (each for each in shown.schedules if each.next_due)
            return {
                "shown": shown,
                "concerns": concerns(shown, tx.now, tx.mask),
                "live": [run for each in shown.schedules for run in each.live],
                "soonest": min(coming, key=attrgetter("next_due"), default=None),
                "rows": rows,
                "recent": {name: recent_runs(tx, name, _RECENT) for name in names},
                "agendas": {name: agenda(config.schedules[name], tx.now) for name in names},
                "hours": hours_ahead(tx.now, config.settings.budget.timezone),
            }

        facts = await self._site.read(read)
        return await self._page("overview", page_number=page_number, page_count=page_count, **facts)

    async def _compare(self, request: Request) -> Response:
        wanted = inputs.query(request, inputs.Pair)
        shown = await self._site.read(lambda tx: compare(tx, *pair(tx, wanted.first, wanted.second)))
        keys = {"first": shown.first.occurrence_id, "second": shown.second.occurrence_id}
        if keys != wanted.model_dump():
            return RedirectResponse(f"/compare?{urlencode(keys)}", 303)
        return await self._page("compare", shown=shown)

    async def _media(self, request: Request) -> Response:
        """An image or a PDF of a tool's result. A PDF can hold scripts, so it is only offered to be saved."""
        name, blob = inputs.name(request), request.path_params["blob"]
        media, body = await self._site.read(lambda tx: media_file(tx, lookup.occurrence(tx, name).id, blob))
        headers = {"Content-Disposition": f'attachment; filename="{blob[:12]}.pdf"'} if media.pages else {}
        return Response(body, headers=headers, media_type=media.media_type)
