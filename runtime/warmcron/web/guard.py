"""Decides who is let in, and gives every answer its protective headers."""

import hmac
import re
import socket
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import quote, urlencode, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warmcron.delivery.links import ANSWER_PATH
from warmcron.web import inputs
from warmcron.web.responses import Responses
from warmcron.web.site import Site

HOOKS = "/hooks/"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+))(?::[0-9]{1,5})?")
_COOKIE_SECONDS = 30 * 86_400


class Guard:
    """ASGI middleware that checks each request's host, origin and token."""

    def __init__(self, app: ASGIApp, site: Site, responses: Responses) -> None:
        self._app, self._responses, self._token = app, responses, site.access.token
        web = site.config.settings.web
        self._public_url = web.public_url or ""
        hosts = (urlsplit(each).hostname for each in (f"//{web.listen}", self._public_url))
        self._names = {"localhost", socket.gethostname().lower(), *hosts, *web.allowed_hosts}
        # A browser keeps one jar for all ports of a host, so each daemon has its own cookie.
        self._cookie = f"warmcron-{urlsplit(site.access.address).port}"
        self._cookie_value = hmac.new(self._token.encode(), b"cookie", "sha256").hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                if scope["path"].startswith(ANSWER_PATH):  # its address holds a secret
                    headers.update({"Referrer-Policy": "no-referrer", "X-Robots-Tag": "noindex"})
            await send(message)

        request = Request(scope, receive)
        try:
            answer = await self._intercept(request) or self._app
        except HTTPException as refusal:
            answer = await self._responses.problem(request, refusal.status_code, refusal.detail)
        await answer(scope, receive, send_protected)

    async def _intercept(self, request: Request) -> Response | None:
        """The answer that signs a visitor in or asks for that, or None to let the request through."""
        path = request.scope["path"]
        # A webhook has a secret that no browser holds, and a probe learns nothing, so any name will do.
        if path.startswith(HOOKS) or path == "/healthz":
            return None
        if not self._is_ours(request.headers.get("host", "")):
            why = "This server does not go by that name. Use its IP address, or add it to web.allowed_hosts."
            raise HTTPException(403, why)
        if path.startswith(ANSWER_PATH):  # its own secret opens it, and a cookie counts for nothing there
            return None
        if self._is_cross_site(request):
            raise HTTPException(403, "A page of another site may not send requests here.")
        if path.startswith("/static/"):
            return None
        offered = None if path.startswith(inputs.API) else await _offered_token(request)
        if offered and is_same(offered, self._token):
            return self._signed_in(request)
        if is_same(bearer_of(request), self._token):
            return None
        if is_same(request.cookies.get(self._cookie, ""), self._cookie_value):
            return None if offered is None else _onward(request)
        if "text/html" in request.headers.get("accept", ""):
            refusal = await self._responses.page("sign_in", 401, tried=offered is not None)
        else:
            why = "The token is missing or wrong. `warmcron web` prints it."
            refusal = await self._responses.problem(request, 401, why)
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    def _signed_in(self, request: Request) -> Response:
        response = _onward(request)
        is_https = request.headers.get("origin", "").startswith("https://")
        is_https |= self._public_url == f"https://{request.headers['host']}"
        response.set_cookie(
            self._cookie, self._cookie_value, _COOKIE_SECONDS, secure=is_https, httponly=True, samesite="lax"
        )
        return response

    def _is_ours(self, header: str) -> bool:
        """Whether a Host header is an IP address or one of this server's names.

        Another site can point a name of its own at this machine, but it cannot be an IP address.
        """
        if not (found := _HOST.fullmatch(header.lower())):
            return False
        host = found[1] or found[2]
        with suppress(ValueError):
            return bool(ip_address(host))
        return host.removesuffix(".") in self._names

    def _is_cross_site(self, request: Request) -> bool:
        """Whether a page of another site sent the request, other than by a link that was followed.

        Only a browser sends these headers, and no page can change them.
        """
        headers = request.headers
        if site := headers.get("sec-fetch-site"):
            is_link = request.method == "GET" and headers.get("sec-fetch-mode") == "navigate"
            return site not in ("same-origin", "none") and not is_link
        origin = headers.get("origin")
        return bool(origin and origin != self._public_url and origin.partition("://")[2] != headers["host"])


async def _offered_token(request: Request) -> str | None:
    """The token in a link, or in the sign-in form, where the whole link may have been pasted."""
    fields = await inputs.form(request) if request.method == "POST" else request.query_params
    return fields["token"].rpartition("token=")[2].strip() if "token" in fields else None


def _onward(request: Request) -> Response:
    """Lead to the page that was asked for, with no token in its address."""
    query = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    path = quote(request.scope["path"].lstrip("/"))  # after two slashes, it would name another site
    return RedirectResponse(f"/{path}?{query}".removesuffix("?"), 303)


def bearer_of(request: Request) -> str:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    return bearer.strip().encode("latin-1").decode(errors="replace") if scheme.lower() == "bearer" else ""


def is_same(given: str, secret: str) -> bool:
    """Compare in constant time."""
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="surrogateescape"))
