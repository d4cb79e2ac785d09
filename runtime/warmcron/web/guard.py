"""Decides who is let in, and gives every answer its protective headers."""

import hmac
import re
import socket
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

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
        listen = urlsplit(f"//{site.config.settings.web.listen}").hostname
        self._names = {"localhost", socket.gethostname().lower(), listen}
        # A browser keeps one jar for all ports of a host, so each daemon has its own cookie.
        self._cookie = f"warmcron-{urlsplit(site.access.address).port}"
        self._cookie_value = hmac.new(self._token.encode(), b"cookie", "sha256").hexdigest()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_protected(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = await self._intercept(Request(scope)) or self._app
        await answer(scope, receive, send_protected)

    async def _intercept(self, request: Request) -> Response | None:
        """The refusal or the sign-in redirect for a request, or None to let it through."""
        refuse, path = self._responses.problem, request.scope["path"]
        if path.startswith(HOOKS):  # each has a secret that no browser holds, so any name may lead to it
            return None
        if not self._is_ours(request.headers.get("host", "")):
            why = "This server does not go by that name. Use its IP address, or the host in web.listen."
            return await refuse(request, 403, why)
        if _is_cross_site(request):
            return await refuse(request, 403, "A page of another site may not send requests here.")
        if path == "/healthz" or path.startswith("/static/"):
            return None
        if path == "/" and is_same(request.query_params.get("token", "").strip(), self._token):
            response = RedirectResponse("/", 303)  # takes the token out of the address bar
            response.set_cookie(
                self._cookie, self._cookie_value, _COOKIE_SECONDS, httponly=True, samesite="lax"
            )
            return response
        if is_same(bearer_of(request), self._token):
            return None
        if is_same(request.cookies.get(self._cookie, ""), self._cookie_value):
            return None
        why = "The token is missing or wrong. `warmcron web` prints it."
        return await refuse(request, 401, why, {"WWW-Authenticate": "Bearer"})

    def _is_ours(self, header: str) -> bool:
        """Whether a Host header is an IP address or one of this server's names.

        Another site can point a name of its own at this machine, but it cannot be an IP address.
        """
        if not (found := _HOST.fullmatch(header.lower())):
            return False
        host = found[1] or found[2]
        with suppress(ValueError):
            return bool(ip_address(host))
        return host in self._names


def _is_cross_site(request: Request) -> bool:
    """Whether a page of another site sent the request, other than by a link that was followed.

    Only a browser sends these headers, and no page can change them.
    """
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        is_link = request.method == "GET" and headers.get("sec-fetch-mode") == "navigate"
        return site not in ("same-origin", "none") and not is_link
    return "origin" in headers and headers["origin"].partition("://")[2] != headers["host"]


def bearer_of(request: Request) -> str:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    return bearer.strip().encode("latin-1").decode(errors="replace") if scheme.lower() == "bearer" else ""


def is_same(given: str, secret: str) -> bool:
    """Compare in constant time."""
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="surrogateescape"))
