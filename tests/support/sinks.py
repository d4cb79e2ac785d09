"""A webhook and a mail server on loopback. Each runs in threads of its own, so any test can use it."""

import email.policy
import json
import socket
import threading
from base64 import b64decode
from collections import deque
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
from aiosmtpd.controller import Controller

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Answer:
    status: int = 200
    headers: dict = field(default_factory=dict)
    held: bool = False  # the message is kept, but is not acknowledged before `release`


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def files(self):
        return {each["name"]: b64decode(each["base64"], validate=True) for each in self.json["files"]}


class _Sink:
    def __init__(self):
        self.received = []
        self._answers = deque()
        self._arrival = threading.Condition()
        self._released = threading.Event()

    def answer(self, *answers):
        """Script the next answers, each a status or an Answer. After them the sink accepts."""
        self._answers.extend(each if isinstance(each, Answer) else Answer(each) for each in answers)

    def release(self):
        self._released.set()

    def wait_for(self, count=1, timeout=20):
        """Block until `count` messages have come, and return all that have."""
        with self._arrival:
            came = self._arrival.wait_for(lambda: len(self.received) >= count, timeout)
            assert came, f"{len(self.received)} of {count} messages came"
            return list(self.received)

    async def arrival(self, count=1):
        return await anyio.to_thread.run_sync(self.wait_for, count)

    def _take(self, message):
        with self._arrival:
            answer = self._answers.popleft() if self._answers else Answer()
            self.received.append(message)
            self._arrival.notify_all()
        if answer.held:
            self._released.wait()
        return answer


class WebhookSink(_Sink):
    """`with WebhookSink() as sink`: `sink.received` has every Request, whatever the answer was."""

    def __enter__(self):
        self._server = _Server((HOST, 0), _Handler)
        self._server.take = self._take
        self.address = f"{HOST}:{self._server.server_port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.release()
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.take(Request(self.command, self.path, self.headers, body))
        echo = self.path.encode()  # as many error pages do, token and all
        try:
            self.send_response(answer.status)
            for name, value in {"Content-Length": len(echo), **answer.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(echo)
        except ConnectionError:
            self.close_connection = True  # the client gave up on a held answer

    def do_GET(self):
        self.do_POST()

    def log_message(self, *message):
        pass


class SmtpSink(_Sink):
    """`with SmtpSink() as sink`: `sink.url` is for Apprise, and `sink.received` has every EmailMessage."""

    def __init__(self, size_limit=50_000_000):
        super().__init__()
        self._options = {"server_hostname": "sink", "data_size_limit": size_limit}

    def __enter__(self):
        self._controller = _Controller(self, hostname=HOST, port=0, **self._options)
        self._controller.start()
        self.url = mail_url(f"{HOST}:{self._controller.port}")
        return self

    def __exit__(self, *error):
        self.release()
        self._controller.stop()

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        answer = await anyio.to_thread.run_sync(self._take, message)
        return "250 OK" if answer.status < 400 else f"{answer.status} No"


class _Controller(Controller):
    def _trigger_server(self):
        self.port = self.server.sockets[0].getsockname()[1]  # aiosmtpd does not look up a port of 0
        super()._trigger_server()


def plain_text_of(mail):
    return mail.get_body("plain").get_content().replace("\r\n", "\n")


def attachments_of(mail):
    return {each.get_filename(): each.get_payload(decode=True) for each in mail.iter_attachments()}


def mail_url(address):
    return f"mailto://{address}?from=warmcron@example.com&to=reader@example.com"


@contextmanager
def closed_port():
    """A HOST:PORT that refuses connections, and that nothing else can take meanwhile."""
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        yield f"{HOST}:{holder.getsockname()[1]}"
