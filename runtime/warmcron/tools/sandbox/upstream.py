"""Connects a sandbox's proxy to the operator's own."""

import http.client
import socket
from base64 import b64encode
from urllib.parse import unquote, urlsplit

from warmcron import proxies

CONNECT_SECONDS = 30


class Upstream:
    """The operator's proxy. Raises OSError if it cannot be used."""

    def __init__(self, url: str, scheme: str) -> None:
        try:
            parts = urlsplit(url)
            if parts.scheme != "http" or not parts.hostname:
                raise ValueError
            self._address = parts.hostname, parts.port or 80
        except ValueError:
            raise OSError(proxies.unusable(scheme)) from None
        login = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
        self.headers = [f"Proxy-Authorization: Basic {login}"] if parts.username else []

    def connect(self) -> socket.socket:
        return socket.create_connection(self._address, CONNECT_SECONDS)

    def tunnel(self, host: str, port: int) -> socket.socket:
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        connection = self.connect()
        lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}", *self.headers, "", ""]
        connection.sendall("\r\n".join(lines).encode())
        with connection.makefile("rb", buffering=0) as reply:  # a buffer would take the server's first words
            status = reply.readline(1000).decode("latin-1").partition(" ")[2].strip()
            http.client.parse_headers(reply)
        if not status.startswith("2"):
            connection.close()
            raise OSError(f"the operator's proxy answered {status or 'nothing'} for {target}")
        return connection
