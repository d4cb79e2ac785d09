"""A TCP proxy in front of the tests' own database, which can fail as real ones do."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress
from select import select
from urllib.parse import urlsplit


class _Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), _Link)
        self.port = urlsplit(url).port
        self.url = url.replace(f":{self.port}/", f":{self.server_address[1]}/")
        self.hangs = 0
        self.lose = None  # the next answer with these bytes is dropped, and its connection closed

    def hang(self):
        """The open connections stay open and pass nothing on. New ones work."""
        self.hangs += 1


class _Link(socketserver.BaseRequestHandler):
    def handle(self):
        client, hangs = self.request, self.server.hangs
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.port)) as database:
            other = {client: database, database: client}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self.server.hangs == hangs:
                end = select(list(other), [], [])[0][0]
                if not (data := end.recv(65536)):
                    return
                if end is database and self.server.lose and self.server.lose in data:
                    self.server.lose = None
                    return
                if self.server.hangs == hangs:
                    other[end].sendall(data)
            while client.recv(65536):
                pass


@contextmanager
def proxy_to(url):
    with _Proxy(url) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
