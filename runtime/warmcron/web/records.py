"""The pages of the record: history, an occurrence with its conversation, and spend."""

from dataclasses import replace
from datetime import date, datetime, time, timedelta
from typing import Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from warmcron.store.states import Status
from warmcron.store.store import Work
from warmcron.store.transaction import Tx
from warmcron.views import lookup
from warmcron.views.advice.report import advise
from warmcron.views.approvals import open_approvals
from warmcron.views.conversation_pages import Reading, exchange, kept_output, reading, whole_part
from warmcron.views.conversations import media_of, request_body
from warmcron.views.details import details
from warmcron.views.given import payload_of
from warmcron.views.history_pages import grouped, history_page, newer_page
from warmcron.views.occurrences import summary
from warmcron.views.spending import against_caps, savings, spending
from warmcron.web import inputs
from warmcron.web.responses import Responses
from warmcron.web.site import Site

_OF_ONE = "/occurrences/{name}"


class Records:
    def __init__(self, site: Site, responses: Responses) -> None:
        self._site, self._page, self._json = site, responses.page, responses.json

    def routes(self) -> list[Route]:
        return [
            Route("/history", self._history),
            Route("/spend", self._spend),
            Route(_OF_ONE, self._occurrence),
            Route(_OF_ONE + "/conversation", self._conversation),
            Route(_OF_ONE + "/part", self._part),
            Route(_OF_ONE + "/payload", self._payload),
            Route(_OF_ONE + "/outputs/{output}", self._output),
            Route(_OF_ONE + "/requests/{number:int}", self._request),
            Route(f"/api{_OF_ONE}/conversation", self._conversation_as_json),
        ]

    async def _history(self, request: Request) -> Response:
        wanted, config = inputs.query(request, inputs.Browsing), self._site.config

        def midnight(day: date) -> datetime:
            return datetime.combine(day, time(), ZoneInfo(config.settings.budget.timezone))

        def address(before: datetime | None) -> str:
            kept = wanted.model_copy(update={"before": before}).model_dump(mode="json", exclude_defaults=True)
            return f"/history?{urlencode(kept)}"

        def read(tx: Tx) -> dict[str, Any]:
            end = midnight(wanted.until + timedelta(days=1)) if wanted.until else None
            whole = replace(
                inputs.selection(tx, config, wanted),
                since=midnight(wanted.since) if wanted.since else None,
                until=end,
            )
            part = replace(whole, until=min(filter(None, (end, wanted.before)), default=None))
            found, older = history_page(tx, part, wanted.limit)
            return {
                "groups": grouped(found) if not wanted.schedule else [[each] for each in found],
                "older": older and address(older),
                "newer": wanted.before and address(newer_page(tx, whole, wanted.before, wanted.limit)),
            }

        names = sorted({*config.names, *filter(None, [wanted.schedule])})
        facts = await self._site.read(read)
        return await self._page("history", wanted=wanted, names=names, statuses=list(Status), **facts)

    async def _spend(self, request: Request) -> Response:
        wanted, config = inputs.query(request, inputs.Period), self._site.config
        schedule = inputs.schedule(config, wanted.schedule) if wanted.schedule else None

        def read(tx: Tx) -> dict[str, Any]:
            spent = spending(tx, config.settings.budget, schedule, wanted.days)
            return {
                "spent": spent,
                "saved": savings(tx, wanted.schedule, spent),
                "capped": against_caps(tx, config, wanted.schedule),
                "advised": advise(tx, self._site.catalog, wanted.schedule),
            }

        facts = await self._site.read(read)
        return await self._page("spend", wanted=wanted, names=sorted(config.names), **facts)

    async def _occurrence(self, request: Request) -> Response:
        call = inputs.query(request, inputs.Opened).call

        def read(tx: Tx) -> dict[str, Any]:
            key = _key(tx, request)
            return {
                "shown": details(tx, key),
                "approvals": open_approvals(tx, key),
                "media": media_of(tx, key),
                "passages": exchange(tx, key, call) if call else [],
            }

        return await self._on_one(request, "occurrence", await self._site.read(read) | {"opened": call})

    async def _conversation(self, request: Request) -> Response:
        def read(tx: Tx) -> dict[str, Any]:
            return {"shown": summary(tx, _key(tx, request)), "reading": _reading(tx, request)}

        return await self._on_one(request, "conversation", await self._site.read(read))

    async def _on_one(self, request: Request, page: str, facts: dict[str, Any]) -> Response:
        """Answer at the occurrence's full id, so that the page stays on that one when it updates."""
        if (key := facts["shown"].occurrence_id) == inputs.name(request):
            return await self._page(page, **facts)
        path = f"/occurrences/{key}{'/conversation' * (page == 'conversation')}"
        return RedirectResponse(f"{path}?{request.query_params}".removesuffix("?"), 303)

    async def _conversation_as_json(self, request: Request) -> Response:
        return await self._json(await self._site.read(lambda tx: _reading(tx, request)))

    async def _part(self, request: Request) -> Response:
        at = inputs.query(request, inputs.Place)
        return await self._text(
            lambda tx: whole_part(tx, _key(tx, request), at.session, (at.epoch, at.position), at.part)
        )

    async def _payload(self, request: Request) -> Response:
        def body(tx: Tx) -> str:
            occurrence = lookup.occurrence(tx, inputs.name(request))
            if payload := payload_of(tx, occurrence):
                return payload.body
            raise lookup.NotFound(f"Occurrence {occurrence.id} has no stored payload.")

        return await self._text(body)

    async def _output(self, request: Request) -> Response:
        return await self._text(lambda tx: kept_output(tx, _key(tx, request), request.path_params["output"]))

    async def _request(self, request: Request) -> Response:
        number = request.path_params["number"]
        return await self._text(lambda tx: request_body(tx, _key(tx, request), number).decode())

    async def _text(self, work: Work[str]) -> Response:
        """Masked plain text, which a browser shows and never runs."""
        body = await self._site.read(lambda tx: tx.mask(work(tx)).encode(errors="backslashreplace"))
        return Response(body, media_type="text/plain")


def _key(tx: Tx, request: Request) -> str:
    return lookup.occurrence(tx, inputs.name(request)).id


def _reading(tx: Tx, request: Request) -> Reading:
    wanted = inputs.query(request, inputs.Conversation)
    return reading(tx, _key(tx, request), wanted.session, wanted.page)
