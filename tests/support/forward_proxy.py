"""A company's HTTP proxy, on loopback. It knows made-up names, and leads only to the test's own servers."""

import select
import socket
import threading
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

PASSWORD = "proxy-pass-7c1e"


class ForwardProxy(ThreadingHTTPServer):
    """`with ForwardProxy() as proxy`: `proxy.ports` maps "host:port" to a port of 127.0.0.1."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.ports, self.asked = {}, []
        self.url = f"http://me:{PASSWORD}@127.0.0.1:{self.server_port}"
        self.variables = {"HTTP_PROXY": self.url, "HTTPS_PROXY": self.url}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self._serve(self.path, b"")

    def do_GET(self):
        url = urlsplit(self.path)
        head = f"GET {url.path} HTTP/1.0\r\nHost: {url.netloc}\r\n\r\n"
        self._serve(f"{url.hostname}:{url.port or 80}", head.encode())

    def _serve(self, target, request):
        self.server.asked.append(f"{self.command} {target}")
        if self.headers["Proxy-Authorization"] != f"Basic {b64encode(f'me:{PASSWORD}'.encode()).decode()}":
            return self.send_error(407)
        if target not in self.server.ports:
            return self.send_error(403)
        with socket.create_connection(("127.0.0.1", self.server.ports[target])) as server:
            server.sendall(request)
            self.wfile.write(b"" if request else b"HTTP/1.1 200 Connected\r\n\r\n")
            other = {server: self.connection, self.connection: server}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)
        return None

    def log_message(self, *_):
        pass
