"""Views become pages and JSON here and nowhere else, so that all of them are masked and escaped."""

import json
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import Any
from zoneinfo import ZoneInfo

import anyio
import jinja2
from markupsafe import Markup
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from warmcron.errors import WarmcronError
from warmcron.views.encoding import plain
from warmcron.views.lookup import NotFound
from warmcron.web import filters
from warmcron.web.site import Site, Unavailable


class Responses:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._templates = jinja2.Environment(
            loader=jinja2.PackageLoader("warmcron.web"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            finalize=self._masked,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.filters.update(filters.FILTERS)
        self._templates.tests.update(filters.TESTS)

    async def page(self, name: str, status: int = 200, /, **facts: Any) -> Response:
        site = self._site
        facts |= {
            "page": name,
            "now": site.store.clock.now(),
            "zone": ZoneInfo(site.config.settings.budget.timezone),
            "mask": site.store.mask,
            "simulated": site.simulated,
            "store_trouble": site.store.trouble if status == 200 else None,
        }

        def render() -> bytes:
            return (
                self._templates.get_template(f"{name}.html").render(facts).encode(errors="backslashreplace")
            )

        return HTMLResponse(await anyio.to_thread.run_sync(render), status)

    async def json(self, view: object, status: int = 200) -> Response:
        body = await anyio.to_thread.run_sync(lambda: json.dumps(plain(view, self._site.store.mask)))
        return Response(f"{body}\n", status, media_type="application/json")

    async def problem(
        self, request: Request, status: int, text: str, headers: Mapping[str, str] | None = None
    ) -> Response:
        """An error response: a page for a browser, and JSON for any other client."""
        if "text/html" in request.headers.get("accept", ""):
            response = await self.page("problem", status, title=HTTPStatus(status).phrase, text=text)
        else:
            response = await self.json({"error": text}, status)
        response.headers.update(headers or {})
        return response

    def handlers(self) -> dict[Any, Callable[..., Any]]:
        return dict.fromkeys((HTTPException, WarmcronError, Exception), self._explain)

    async def _explain(self, request: Request, error: Exception) -> Response:
        match error:
            case HTTPException():
                return await self.problem(request, error.status_code, error.detail, error.headers)
            case NotFound():
                return await self.problem(request, 404, str(error))
            case Unavailable():
                return await self.problem(request, 503, str(error), {"Retry-After": "5"})
            case WarmcronError():
                return await self.problem(request, 409, str(error))
        self._site.store.report("error", "web.failed", path=request.scope["path"], error=repr(error))
        return await self.problem(request, 500, "That went wrong. The daemon's log has the cause.")

    def _masked(self, value: object) -> object:
        """Mask a template's value. Markup is a macro's output, whose own values are already masked."""
        is_text = isinstance(value, str) and not isinstance(value, Markup)
        return self._site.store.mask(str(value)) if is_text else value
