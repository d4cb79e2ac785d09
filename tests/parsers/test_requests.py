"""Whatever a webhook's sender or a sandboxed program asks gets an answer, and no fault."""

import socket
from contextlib import suppress

from hypothesis import example, given
from hypothesis import strategies as st
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from tests.parsers.support import pieces, seeded
from warmcron.config.masking import Masker
from warmcron.tools.sandbox import proxy
from warmcron.web import hooks

TYPE = (
    "application/x-www-form-urlencoded",
    "; charset=",
    "; charset*=",
    "; charset*0*=",
    "'",
    '"',
    ";",
    "''",
)
CHARSETS = ("utf-16", "utf-7", "idna", "hex", "undefined", "unicode_escape", "punycode")


@seeded
@given(
    pieces(*TYPE, *CHARSETS, most=5),
    pieces("payload=", "%ff", "&", "+2AA-", "\\ud800", "xn--", "\\x", most=4),
)
def test_a_webhooks_body_is_refused_or_can_be_stored(content_type, body):
    headers = Headers(raw=[(b"content-type", content_type.encode()), (b"x-github-event", b"push")])
    with suppress(HTTPException):
        assert hooks._payload(headers, body.encode(), Masker([])).encoded()


class Dialler:
    """Stands in for the proxy's connections, so that nothing is looked up or reached."""

    def __init__(self):
        self.dialled = None
        self.near, self.far = socket.socketpair()
        self.far.shutdown(socket.SHUT_WR)

    def dial(self, host, port, *, tunnels):
        self.dialled = host, port
        return WithoutOptions(fileno=self.near.detach()), None


class WithoutOptions(socket.socket):
    """One of a pair, which has none of TCP's options."""

    def setsockopt(self, *_):
        pass


@seeded
@given(
    st.sampled_from(["GET http://", "CONNECT ", "GET ", "GET //"]),
    pieces("a.example", ":", "80", "0", "@", "/", "[", "]", "::1", "?", "#", most=5),
    st.sampled_from([" HTTP/1.1", " HTTP/1.0", " HTTP/9", ""]),
    pieces("Host: b.example\r\n", "Host : b.example\r\n", "X: ", "\r\n", ":", most=4),
)
@example("GET http://", "a.example", "", "")
def test_the_proxy_passes_on_only_a_request_for_the_host_that_it_checked(start, target, version, headers):
    dialler, (client, server) = Dialler(), socket.socketpair()
    with client, dialler.near, dialler.far, WithoutOptions(fileno=server.detach()) as served:
        client.sendall(f"{start}{target}{version}\r\n{headers}\r\n\r\n".encode())
        client.shutdown(socket.SHUT_WR)
        proxy._Exchange(served, dialler)
        if dialler.dialled and start != "CONNECT ":
            head = dialler.far.recv(10_000).partition(b"\r\n\r\n")[0].decode("latin-1").lower()
            (named,) = [line for line in head.splitlines()[1:] if line.startswith("host")]
            assert dialler.dialled[0] in named
