"""The pages: what each one reads, in one transaction, for its template."""

from math import ceil
from operator import attrgetter
from typing import Any, get_args
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from warmcron.config.inputs import NAME, as_json
from warmcron.config.problems import quoted
from warmcron.config.schedule import Effort
from warmcron.scheduling.control import BY_THE_OPERATOR
from warmcron.store.transaction import Tx
from warmcron.views import lookup, overview_rows
from warmcron.views.agenda import hours_ahead
from warmcron.views.attention import concerns
from warmcron.views.comparison import compare, pair
from warmcron.views.conversations import media_file
from warmcron.views.lookup import NotFound
from warmcron.views.occurrences import recent_runs
from warmcron.views.overview import only, overview, with_spend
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
            Route("/start", self._start),
            Route("/occurrences/{name}/media/{blob}", self._media),
            Route("/compare", self._compare),
        ]

    async def _overview(self, request: Request) -> Response:
        wanted, config = inputs.query(request, inputs.Paging), self._site.config
        if wanted.fleet and wanted.fleet not in config.fleets:
            raise NotFound(f"There is no fleet named {quoted(wanted.fleet)}.")

        def read(tx: Tx) -> dict[str, Any]:
            shown = overview(tx, config, self._site.store.state_dir, members_spend=False)
            shown = only(shown, wanted.fleet) if wanted.fleet else shown
            found = overview_rows.rows(shown, wanted.fleet, wanted.find, wanted.status)
            page_count = ceil(len(found) / SCHEDULES_A_PAGE) or 1
            page_number = min(wanted.page, page_count)
            rows = [
                row if row.fleet else overview_rows.Row(row.name, [with_spend(tx, config, row.schedules[0])])
                for row in found[(page_number - 1) * SCHEDULES_A_PAGE :][:SCHEDULES_A_PAGE]
            ]
            coming = (each for each in shown.schedules if each.next_due)
            troubles = concerns(shown, tx.now, tx.mask, in_full=bool(wanted.fleet))
            return {
                "shown": shown,
                "concerns": troubles,
                "pauses": [each for each in troubles if each.text.endswith(BY_THE_OPERATOR)],
                "live": [run for each in shown.schedules for run in each.live],
                "soonest": min(coming, key=attrgetter("next_due"), default=None),
                "group": overview_rows.rows(shown)[0] if wanted.fleet else None,
                "rows": rows,
                "recent": {row.name: recent_runs(tx, row.name, _RECENT) for row in rows if not row.fleet},
                "agendas": overview_rows.agendas(rows, config, tx.now),
                "hours": hours_ahead(tx.now, config.settings.budget.timezone),
                "page_number": page_number,
                "page_count": page_count,
            }

        query = urlencode(wanted.model_dump(exclude={"page"}, exclude_defaults=True))
        return await self._page("overview", wanted=wanted, query=query, **await self._site.read(read))

    async def _start(self, request: Request) -> Response:
        """The form for a start by hand with other inputs, a trial or a rerun."""
        wanted, catalog = inputs.query(request, inputs.Starting), self._site.catalog
        name, original = wanted.schedule or "", None
        if repeats := wanted.repeats:
            original = await self._site.read(lambda tx: lookup.to_repeat(tx, repeats))
            name = original.schedule_id
        schedule, members = inputs.schedule(catalog.config, name), catalog.config.fleets.get(name, [])
        given = {key: value for each in members or [schedule] for key, value in each.inputs.items()}
        given |= original.inputs if original else {}
        if members or schedule.member:
            given.pop(NAME, None)
        return await self._page(
            "start",
            schedule=schedule,
            members=len(members),
            original=original,
            given={key: value if isinstance(value, str) else as_json(value) for key, value in given.items()},
            trial=wanted.trial,
            models=sorted(catalog.registry.models),
            efforts=get_args(Effort),
        )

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
