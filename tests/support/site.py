"""A web site on loopback, in threads of its own, which answers conditional requests as real servers do."""

import hashlib
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass(frozen=True)
class Page:
    body: str | bytes = ""
    status: int = 200
    headers: dict | None = None  # None for an ETag of the body
    reason: str | None = None
    held_by: threading.Barrier | None = field(default=None, compare=False)


class Site:
    """`with Site() as site`: `site.pages` maps a path to a Page or its text. Any other path is a 404."""

    def __init__(self, tls=None):
        self._tls = tls
        self.pages = {}
        self.answered = []  # (path, status)

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.site = self
        if self._tls:
            self._server.socket = self._tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self.allowed = f'options.fetch_hosts = ["{self.address}"]'
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        page = self.server.site.pages.get(self.path, Page(f"There is no {self.path}.", 404))
        page = page if isinstance(page, Page) else Page(page)
        body = page.body if isinstance(page.body, bytes) else page.body.encode()
        headers = {"ETag": f'"{hashlib.sha1(body).hexdigest()}"'} if page.headers is None else page.headers
        conditions = {"If-None-Match": headers.get("ETag"), "If-Modified-Since": headers.get("Last-Modified")}
        is_same = any(value and self.headers[name] == value for name, value in conditions.items())
        status, body = (304, b"") if is_same and page.status == 200 else (page.status, body)
        self.server.site.answered.append((self.path, status))
        if page.held_by:
            page.held_by.wait()
        self.send_response_only(status, page.reason)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


def item(n, text="What happened."):
    names = f"<title>Post {n}</title><link>http://blog.example/{n}</link><guid>id-{n}</guid>"
    return f"<item>{names}<description>{text}</description></item>"


def rss(*items):
    """A feed of these items in this order, each as its XML or its number."""
    listed = "".join(each if isinstance(each, str) else item(each) for each in items)
    return f'<?xml version="1.0"?><rss version="2.0"><channel><title>Blog</title>{listed}</channel></rss>'


def posts_in(text):
    return [int(n) for n in re.findall(r"(?m)^## Post (\d+)", text)]
