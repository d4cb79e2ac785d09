"""A stand-in for the Messages API on loopback, which the real SDK talks to."""

import inspect
import itertools
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal

import anyio
from aiohttp import web
from anyio.from_thread import start_blocking_portal

from warmcron.clock import Clock
from warmcron.simulator.answer import Accepted, compose
from warmcron.simulator.billing import Billed, Prices
from warmcron.simulator.cache import PromptCache
from warmcron.simulator.conversation import check_conversation
from warmcron.simulator.diagnostics import Fingerprints
from warmcron.simulator.prompt import lay_out
from warmcron.simulator.rejection import Rejected, error_body, invalid
from warmcron.simulator.request import check_parameters, decode_body, read_request
from warmcron.simulator.rules import ModelFacts, Rules
from warmcron.simulator.script import Asked, Broken, Fail, Fault, Model, PingHook, Reply, Say
from warmcron.simulator.sending import OVERLOADED, Sending, error_response, json_response
from warmcron.simulator.signatures import check_signatures
from warmcron.simulator.tokens import Json

__all__ = ["Billed", "Exchange", "ModelFacts", "Prices", "Rules", "Simulator"]

_MAX_BODY_BYTES = 128_000_000
# An idle connection that closed just as the client reused it would be a fault that nobody scripted.
_KEEP_IDLE_SECONDS = 10 * 365 * 86_400
# A full queue of connections costs each newcomer a real second.
_BACKLOG = 4096
# Answers still under way at the end are abandoned. To aiohttp, zero would mean waiting for ever.
_SHUTDOWN_SECONDS = 0.001

_TOKENS_BEFORE_AN_ERROR = 5
_NOT_KEPT = Asked({}, b"", {})
_PONG = Say(stop_reason="max_tokens")


@dataclass(slots=True)
class Exchange:
    """One request to /v1/messages. It counts as a success until it is known to have failed."""

    asked: Asked
    started_at: datetime
    model: str = ""
    is_ping: bool = False
    status: int = 200
    error: str | None = None
    message_id: str | None = None  # of the answer, once one is composed
    billed: Billed = field(default_factory=Billed)


class Simulator:
    def __init__(
        self,
        model: Model,
        *,
        clock: Clock = Clock(),  # noqa: B008 (frozen)
        rules: Rules = Rules(),  # noqa: B008 (frozen)
        models: Mapping[str, ModelFacts] | None = None,
        api_key: str | None = None,
        keep_bodies: bool = True,
        on_ping: PingHook | None = None,
    ) -> None:
        self.model = model
        self.on_ping = on_ping
        self.offers_counts = True  # not every gateway does
        self.counts = 0  # requests to count tokens
        self.exchanges: list[Exchange] = []
        # A running total, so that a long soak can empty `exchanges` and keep its bill.
        self.billed = Billed()
        self._clock = clock
        self._rules = rules
        self._models = models
        self._api_key = api_key
        self._keep_bodies = keep_bodies
        self._cache = PromptCache(rules)
        self._fingerprints = Fingerprints()
        self._serials = (f"sim{number:09}" for number in itertools.count(1))
        self._script_error: Exception | None = None

    def bill(self, prices: Prices) -> Decimal:
        return self.billed.cost(prices)

    @asynccontextmanager
    async def serve(self) -> AsyncIterator[str]:
        """Listen on a free port and yield the base URL. If the script raised, leaving raises that again."""
        app = web.Application(client_max_size=_MAX_BODY_BYTES)
        app.router.add_post("/v1/messages", self._messages)
        app.router.add_post("/v1/messages/count_tokens", self._count_tokens)
        app.router.add_route("*", "/{path:.*}", self._not_found)
        runner = web.AppRunner(
            app,
            access_log=None,
            handler_cancellation=True,
            keepalive_timeout=_KEEP_IDLE_SECONDS,
            shutdown_timeout=_SHUTDOWN_SECONDS,
        )
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, backlog=_BACKLOG).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            with anyio.CancelScope(shield=True):
                await runner.cleanup()
            error, self._script_error = self._script_error, None
            if error:
                raise error

    @contextmanager
    def serve_in_thread(self) -> Iterator[str]:
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(self.serve()) as base_url:
            yield base_url

    async def _not_found(self, _: web.Request) -> web.Response:
        return error_response(Fail(404), f"req_{next(self._serials)}")

    async def _count_tokens(self, http: web.Request) -> web.Response:
        request_id = f"req_{next(self._serials)}"
        self.counts += 1
        if not self.offers_counts:
            return error_response(Fail(404), request_id)
        try:
            accepted = self._accept(http, decode_body(await _read(http)), counting=True)
        except Rejected as rejected:
            return error_response(rejected.fail, request_id)
        return json_response({"input_tokens": accepted.prompt.tokens}, request_id)

    async def _messages(self, http: web.Request) -> web.StreamResponse:
        serial = next(self._serials)
        exchange = Exchange(_NOT_KEPT, self._clock.now())
        try:
            asked = await self._receive(http, exchange)
            return await self._answer(http, asked, exchange, serial)
        except Rejected as rejected:
            exchange.status = rejected.fail.status
            exchange.error = error_body(rejected.fail)["error"]["message"]
            self._charge(exchange, Billed())
            return error_response(rejected.fail, f"req_{serial}")
        except ConnectionError:
            # The client left between two writes. Its bill stands, and nobody reads this response.
            return web.Response()

    async def _receive(self, http: web.Request, exchange: Exchange) -> Asked:
        # Listed only once it has arrived whole, so that a test never finds one half filled in.
        try:
            raw = await _read(http)
        except Rejected:
            self.exchanges.append(exchange)
            raise
        self.exchanges.append(exchange)
        asked = Asked(decode_body(raw), raw, http.headers)
        exchange.asked = asked if self._keep_bodies else _NOT_KEPT
        exchange.model = sys.intern(str(asked.body.get("model", "")))
        exchange.is_ping = asked.body.get("max_tokens") == 0
        return asked

    def _accept(self, http: web.Request, body: Json, *, counting: bool) -> Accepted:
        key = http.headers.get("x-api-key") or http.headers.get("authorization", "").removeprefix("Bearer ")
        if self._api_key not in (None, key):
            raise Rejected(Fail(401))
        request = read_request(body, counting=counting)
        facts = ModelFacts() if self._models is None else self._models.get(request.model)
        if facts is None:
            raise Rejected(Fail(404, message=f"model: {request.model}"))
        check_parameters(request, facts)
        if counting and any(tool.get("type", "custom") != "custom" for tool in request.tools):
            raise invalid("Server tools are not supported in the count_tokens endpoint.")
        if counting and any(tool.get("defer_loading") for tool in request.tools):
            raise invalid("Deferred tools are not supported in the count_tokens endpoint.")
        check_conversation(request)
        prompt = lay_out(request, facts, self._rules)
        check_signatures(prompt.blocks)
        if prompt.tokens > facts.context_window and not counting:
            raise invalid(f"prompt is too long: {prompt.tokens} tokens > {facts.context_window} maximum")
        return Accepted(request, facts, prompt)

    async def _answer(
        self, http: web.Request, asked: Asked, exchange: Exchange, serial: str
    ) -> web.StreamResponse:
        accepted = self._accept(http, asked.body, counting=False)
        request = accepted.request
        visit = self._cache.look_up(accepted.prompt, accepted.facts.min_cacheable_tokens, exchange.started_at)
        # A client that leaves while the script is still deciding has paid for its input.
        self._charge(exchange, visit.billed)

        reply = await self._consult(asked, is_ping=exchange.is_ping)
        if isinstance(reply, Fail):
            raise Rejected(reply)
        say, fault = (reply.say, reply.how) if isinstance(reply, Broken) else (reply, None)
        if fault is Fault.ERROR_EVENT and not request.stream:
            raise Rejected(OVERLOADED)

        answer = compose(say, accepted, visit.billed, serial)
        exchange.message_id = answer.message["id"]
        answer.message["diagnostics"] = self._fingerprints.diagnose(
            request, accepted.prompt, answer.message["id"]
        )
        is_free = answer.is_free or (
            fault is Fault.ERROR_EVENT and not self._rules.mid_stream_error_is_billed
        )
        billed = Billed() if is_free else Billed.from_usage(answer.message["usage"])
        if fault is Fault.ERROR_EVENT:  # the server stops, so it generates no more than it has sent
            billed = replace(billed, output=min(billed.output, _TOKENS_BEFORE_AN_ERROR))
        self._charge(exchange, billed)
        renewed, written = ({}, {}) if is_free else (visit.renewed, visit.written)
        self._cache.keep(renewed | written if self._rules.readable_at_message_start else renewed)

        sending = Sending(http, f"req_{serial}", say, answer, fault, lambda: self._cache.keep(written))
        return await (sending.streamed() if request.stream else sending.whole())

    async def _consult(self, asked: Asked, *, is_ping: bool) -> Reply:
        script = self.on_ping if is_ping else self.model
        try:
            result = script(asked) if script else None
            reply = await result if inspect.isawaitable(result) else result
            if reply is None and is_ping:
                return _PONG
            if not isinstance(reply, Reply):
                raise TypeError(f"The script returned {reply!r}. Return a Say, a Fail or a Broken.")
        except Exception as error:
            self._script_error = self._script_error or error
            return Fail(500, message=f"The simulator's script raised {error!r}")
        return reply

    def _charge(self, exchange: Exchange, billed: Billed) -> None:
        self.billed += billed - exchange.billed
        exchange.billed = billed


async def _read(http: web.Request) -> bytes:
    try:
        return await http.read()
    except web.HTTPRequestEntityTooLarge:
        raise Rejected(Fail(413)) from None
