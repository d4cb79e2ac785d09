"""Puts an answer on the wire, at the scripted pace and with the scripted fault."""

from collections.abc import Callable
from dataclasses import dataclass

import anyio
import msgspec
from aiohttp import web

from warmcron.simulator.answer import Answer
from warmcron.simulator.events import encode, events_of
from warmcron.simulator.rejection import error_body
from warmcron.simulator.script import Fail, Fault, Say
from warmcron.simulator.tokens import Json

OVERLOADED = Fail(529)
# Keeps a slow answer from looking like a dead one to a client that watches for silence.
_PING_SECONDS = 15.0


def json_response(body: Json, request_id: str, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(body),
        status=status,
        content_type="application/json",
        headers={"request-id": request_id},
    )


def error_response(fail: Fail, request_id: str) -> web.Response:
    response = json_response(error_body(fail) | {"request_id": request_id}, request_id, fail.status)
    if fail.retry_after is not None:
        response.headers["retry-after"] = str(fail.retry_after)
    return response


@dataclass(frozen=True)
class Sending:
    http: web.Request
    request_id: str
    say: Say
    answer: Answer
    fault: Fault | None
    on_first_token: Callable[[], None]

    async def whole(self) -> web.StreamResponse:
        await _pause(self.say.first_token_seconds)
        self.on_first_token()
        await _pause(self.say.seconds - self.say.first_token_seconds)
        message = dict(self.answer.message)
        match self.fault:
            case Fault.NO_USAGE:
                del message["usage"]
            case Fault.UNKNOWN_EVENTS:
                message["future_field"] = {}
            case Fault.EARLY_END | Fault.DISCONNECT | Fault.HANG:
                response = await self._open("application/json")
                body = msgspec.json.encode(message)
                await response.write(body[: len(body) // 2])
                return await self._break_off(response)
        return json_response(message, self.request_id)

    async def streamed(self) -> web.StreamResponse:
        events = events_of(self.answer, self.fault)
        response = await self._open("text/event-stream")
        await response.write(encode(events.start))
        await _ping_for(self.say.first_token_seconds, response)
        self.on_first_token()
        await response.write(encode(events.first_token))
        await _ping_for(self.say.seconds - self.say.first_token_seconds, response)
        match self.fault:
            case Fault.EARLY_END | Fault.DISCONNECT | Fault.HANG:
                return await self._break_off(response)
            case Fault.ERROR_EVENT:
                await response.write_eof(encode([error_body(OVERLOADED)]))
            case _:
                await response.write_eof(encode(events.rest))
        return response

    async def _open(self, content_type: str) -> web.StreamResponse:
        response = web.StreamResponse(headers={"content-type": content_type, "request-id": self.request_id})
        await response.prepare(self.http)
        return response

    async def _break_off(self, response: web.StreamResponse) -> web.StreamResponse:
        if self.fault is Fault.HANG:
            await anyio.sleep_forever()
        if self.fault is Fault.DISCONNECT and self.http.transport:
            self.http.transport.close()
        return response


async def _pause(seconds: float) -> None:
    if seconds > 0:
        await anyio.sleep(seconds)


async def _ping_for(seconds: float, response: web.StreamResponse) -> None:
    while seconds > _PING_SECONDS:
        await anyio.sleep(_PING_SECONDS)
        await response.write(encode([{"type": "ping"}]))
        seconds -= _PING_SECONDS
    await _pause(seconds)
