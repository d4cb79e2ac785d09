"""A scripted stand-in for a Chat Completions server, on loopback."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio
from aiohttp import web

DROP, HANG, PAUSE = "drop", "hang", "pause"  # in place of a chunk


@dataclass
class Refuse:
    status: int
    error: object
    headers: dict = field(default_factory=dict)


@dataclass
class Received:
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


def delta(finish_reason=None, **fields):
    return {"id": "chatcmpl-1", "choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def usage(prompt=1000, completion=10, **details):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}
    return {"id": "chatcmpl-1", "choices": [], "usage": counts | {"prompt_tokens_details": details or None}}


def piece(name=None, arguments="", **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def says(text, finish_reason="stop", **counts):
    return [delta(content=text[:2]), delta(content=text[2:]), delta(finish_reason), usage(**counts)]


def calls(name, **arguments):
    text = json.dumps(arguments)
    pieces = [piece(name, text[:3], index=0, id=f"call_{name}"), piece(None, text[3:], index=0)]
    return [*pieces, delta("tool_calls"), usage()]


class ChatServer:
    """Gives its replies in order, and then the last one again. Each is a list of chunks or a `Refuse`."""

    def __init__(self, *replies):
        self.replies, self.received = replies, []

    @asynccontextmanager
    async def serve(self, tls=None):
        app = web.Application()
        app.router.add_post("/{path:v1/chat/completions|v1/messages}", self._answer)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
            self.origin = f"http{'s' if tls else ''}://127.0.0.1:{runner.addresses[0][1]}"
            yield self
        finally:
            await runner.cleanup()

    def table(self, keys=""):
        """For a model named `local`."""
        prices = "input_per_mtok = 2\noutput_per_mtok = 10"
        return f'[models.local]\nprovider = "openai"\nbase_url = "{self.origin}/v1"\n{prices}\n{keys}\n'

    async def _answer(self, request):
        reply = self.replies[min(len(self.received), len(self.replies) - 1)]
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.received.append(Received(headers, await request.read()))
        if isinstance(reply, Refuse):
            return web.json_response({"error": reply.error}, status=reply.status, headers=reply.headers)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for chunk in reply:
            if chunk == HANG:
                await anyio.sleep_forever()
            if chunk == PAUSE:
                await anyio.sleep(0.005)
                continue
            if chunk == DROP:
                await anyio.sleep(0.05)  # so that what came before is read first
                request.transport.close()
                return response
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
        await response.write(b"data: [DONE]\n\n")
        return response
