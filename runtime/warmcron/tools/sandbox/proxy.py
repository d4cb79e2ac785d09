"""The HTTP proxy that is a sandbox's only way to its `hosts`. It tunnels TLS, and never opens it."""

import http.client
import re
import socket
import threading
from contextlib import suppress
from email.message import Message
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from io import BufferedIOBase
from urllib.parse import urlsplit

from warmcron.proxies import Proxies, proxy_for
from warmcron.tools.hosts import Reach, is_public, reach_of
from warmcron.tools.sandbox.loopback import Loopback
from warmcron.tools.sandbox.upstream import CONNECT_SECONDS, Upstream

# Each takes two threads and two descriptors. Further connections wait their turn.
_MAX_CONNECTIONS = 256
_CHUNK = 1 << 18
_MAX_LINE = 1 << 16
_HOP_HEADERS = frozenset({"connection", "keep-alive", "proxy-authorization", "proxy-connection"})
# A resolver would stop at a NUL, and so look up another name than the one that was allowed.
_HOST = re.compile(r"[\w.:-]+")
_LOCAL_NAMES = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


class _Refused(Exception):
    """The sandbox may not reach a host."""


class Proxy:
    def __init__(self, hosts: tuple[str, ...], loopback: Loopback, proxies: Proxies) -> None:
        self._proxies = proxies
        self._hosts = hosts
        self._loopback = loopback
        self._slots = threading.Semaphore(_MAX_CONNECTIONS)

    @property
    def variables(self) -> dict[str, str]:
        """What makes programs use it."""
        url = f"http://127.0.0.1:{self._loopback.proxy_port}"
        names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
        # Through the proxy, a server that is still starting would seem to answer, with a refusal.
        direct = ",".join(name for name in _LOCAL_NAMES if name not in " ".join(self._hosts).lower())
        return dict.fromkeys(names, url) | {"no_proxy": direct, "NO_PROXY": direct, "NODE_USE_ENV_PROXY": "1"}

    def serve(self) -> None:
        while self._slots.acquire():
            client, _ = self._loopback.proxy.accept()
            threading.Thread(target=self._serve_one, args=[client], daemon=True).start()

    def _serve_one(self, client: socket.socket) -> None:
        try:
            with (
                client,
                suppress(OSError, http.client.HTTPException),
            ):  # either end has gone, or talks nonsense
                _Exchange(client, self)
        finally:
            self._slots.release()

    def dial(self, host: str, port: int, *, tunnels: bool) -> tuple[socket.socket, Upstream | None]:
        """Connect to a host if it is allowed. Only then is it looked up, as a lookup carries data too.

        A plain request can get a connection to the operator's proxy instead, which is then returned with it.
        """
        reach = reach_of(host, port, self._hosts) if self._hosts else Reach.NONE
        if reach is not Reach.ANY and host in _LOCAL_NAMES and self._loopback.serves(port):
            reach = Reach.ANY
        if reach is Reach.NONE:
            raise self._refusal(f"{host}:{port}")
        scheme = "https" if tunnels else "http"
        url = None if host in _LOCAL_NAMES else proxy_for(scheme, f"{host}:{port}", self._proxies)
        upstream = Upstream(url, scheme) if url else None
        if upstream and reach is Reach.ANY:
            return (upstream.tunnel(host, port), None) if tunnels else (upstream.connect(), upstream)
        found = [str(info[4][0]) for info in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
        allowed = [address for address in found if reach is Reach.ANY or is_public(address)]
        if not allowed:
            raise self._refusal(f"{host}:{port}, a private address, which no wildcard covers")
        connect = upstream.tunnel if upstream else _connect  # by address, since that is what was checked
        for address in allowed[:-1]:
            with suppress(OSError):
                return connect(address, port), None
        return connect(allowed[-1], port), None

    def _refusal(self, what: str) -> _Refused:
        self._loopback.refuse(what := what[:300])
        return _Refused(f"The sandbox refused {what}. Its hosts are: {', '.join(self._hosts) or 'none'}.")


class _Exchange(BaseHTTPRequestHandler):
    """One client's connection, which serves one tunnel or one plain request."""

    disable_nagle_algorithm = True

    def __init__(self, client: socket.socket, proxy: Proxy) -> None:
        self._proxy = proxy
        super().__init__(client, ("", 0), None)  # type: ignore[arg-type]

    def handle(self) -> None:
        self.raw_requestline = self.rfile.readline(_MAX_LINE)
        if not self.parse_request():
            return
        try:
            if self.request_version == "HTTP/0.9":  # it has no headers, so it cannot name its host
                raise ValueError("Its first line lacks HTTP/1.1.")
            url = urlsplit(f"//{self.path}" if self.command == "CONNECT" else self.path)
            if not url.hostname or not _HOST.fullmatch(url.hostname) or url.scheme not in ("", "http"):
                raise ValueError("It takes CONNECT, or a request for a whole http:// URL.")
            upstream, via = self._proxy.dial(url.hostname, url.port or 80, tunnels=self.command == "CONNECT")
        except _Refused as refusal:
            self._fail(HTTPStatus.FORBIDDEN, str(refusal))
        except ValueError as error:
            self._fail(HTTPStatus.BAD_REQUEST, f"The sandbox's proxy cannot read the request. {error}")
        except OSError as error:
            self._fail(HTTPStatus.BAD_GATEWAY, f"The sandbox's proxy cannot reach {url.netloc}: {error}")
        else:
            with upstream:
                upstream.settimeout(None)
                upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                if self.command == "CONNECT":
                    self.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
                else:
                    del self.headers["Host"]  # or it could name another site at the same address
                    self.headers["Host"] = url.netloc.rpartition("@")[2]
                    target = url._replace(scheme="", netloc="", path=url.path or "/").geturl()
                    origin = f"http://{self.headers['Host']}" if via else ""
                    request = f"{self.command} {origin}{target} {self.request_version}"
                    upstream.sendall(_head([request, *(via.headers if via else ())], self.headers))
                self._relay(upstream)

    def _relay(self, upstream: socket.socket) -> None:
        sending = threading.Thread(target=_copy, args=[self.rfile, upstream], daemon=True)
        sending.start()
        try:
            with upstream.makefile("rb") as reply:
                if self.command != "CONNECT":
                    self._relay_head(reply)
                _copy(reply, self.connection)
        finally:
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_WR)
            sending.join()

    def _relay_head(self, reply: BufferedIOBase) -> None:
        """Tell the client not to reuse the connection, since its next request may be for another host."""
        while status := reply.readline(_MAX_LINE).decode("latin-1").strip():
            self.wfile.write(_head([status], http.client.parse_headers(reply)))
            if not status.partition(" ")[2].startswith(("100", "102", "103")):
                return

    def _fail(self, status: HTTPStatus, why: str) -> None:
        body = f"{why}\n".encode(errors="replace")
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object, **__: object) -> None:
        pass


def _connect(address: str, port: int) -> socket.socket:
    return socket.create_connection((address, port), CONNECT_SECONDS)


def _head(first_lines: list[str], headers: Message) -> bytes:
    lines = [f"{name}: {value}" for name, value in headers.raw_items() if name.lower() not in _HOP_HEADERS]
    connection = "Upgrade" if "Upgrade" in headers else "close"
    return "\r\n".join([*first_lines, *lines, f"Connection: {connection}", "", ""]).encode("latin-1")


def _copy(source: BufferedIOBase, sink: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.read1(_CHUNK):
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
