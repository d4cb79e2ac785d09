"""A stand-in for the Messages API on loopback, which the real SDK talks to."""

import asyncio
import inspect
import itertools
import random
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial

import anyio
from aiohttp import web
from anyio.from_thread import start_blocking_portal

from warmcron.clock import Clock
from warmcron.simulator.answer import Accepted, Answer, compose
from warmcron.simulator.batches import Batch, Batching, read_items
from warmcron.simulator.billing import Billed, Prices
from warmcron.simulator.cache import PromptCache
from warmcron.simulator.conversation import check_conversation
from warmcron.simulator.diagnostics import Fingerprints
from warmcron.simulator.flaws import Flaw, Flaws
from warmcron.simulator.prompt import lay_out
from warmcron.simulator.rejection import Rejected, error_body, invalid
from warmcron.simulator.request import check_parameters, decode_body, read_request
from warmcron.simulator.rules import ModelFacts, Rules
from warmcron.simulator.script import Asked, Broken, Fail, Fault, Model, PingHook, Reply, Say
from warmcron.simulator.sending import OVERLOADED, Sending, error_response, json_response
from warmcron.simulator.signatures import check_signatures
from warmcron.simulator.tokens import Json

__all__ = ["Batching", "Billed", "Exchange", "ModelFacts", "Prices", "Rules", "Simulator"]

_MAX_BODY_BYTES = 128_000_000
# An idle connection that closed just as the client reused it would be a fault that nobody scripted.
_KEEP_IDLE_SECONDS = 10 * 365 * 86_400
# A full queue of connections costs each newcomer a real second.
_BACKLOG = 4096
# Answers still under way at the end are abandoned. To aiohttp, zero would mean waiting for ever.
_SHUTDOWN_SECONDS = 0.001

_BATCHES = "/v1/messages/batches"
_NOT_IN_A_BATCH = ("stream", "speed", "fallbacks")
_BATCH_DISCOUNT = Decimal("0.5")
_TOKENS_BEFORE_AN_ERROR = 5
_NOT_KEPT = Asked({}, b"", {})
_PONG = Say(stop_reason="max_tokens")


@dataclass(slots=True)
class Exchange:
    """One request, live or in a batch that has started. It is a success until it is known to have failed."""

    asked: Asked
    started_at: datetime
    model: str = ""
    is_ping: bool = False
    is_batched: bool = False
    status: int = 200
    error: str | None = None
    message_id: str | None = None  # of the answer, once one is composed
    billed: Billed = field(default_factory=Billed)


@dataclass(frozen=True)
class _Generated:
    say: Say
    answer: Answer
    fault: Fault | None
    on_first_token: Callable[[], None]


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
        self.flaws = Flaws()
        self.counts = 0  # requests to count tokens
        self.exchanges: list[Exchange] = []
        # A running total, so that a long soak can empty `exchanges` and keep its bill.
        self.billed = Billed()
        self.billed_in_batches = Billed()  # a part of `billed`
        self.batching = Batching()
        self.batches: dict[str, Batch] = {}
        self._clock = clock
        self._rules = rules
        self._models = models
        self._api_key = api_key
        self._keep_bodies = keep_bodies
        self._cache = PromptCache(rules)
        self._batch_cache = PromptCache(rules)
        self._ping_cache = PromptCache(rules)
        self._batched_requests = itertools.count()
        self._processing: set[asyncio.Task[None]] = set()
        self._fingerprints = Fingerprints()
        self._serials = (f"sim{number:09}" for number in itertools.count(1))
        self._script_error: Exception | None = None

    def bill(self, prices: Prices) -> Decimal:
        return self.billed.cost(prices) - self.billed_in_batches.token_cost(prices) * _BATCH_DISCOUNT

    @asynccontextmanager
    async def serve(self) -> AsyncIterator[str]:
        """Listen on a free port and yield the base URL. If the script raised, leaving raises that again."""
        app = web.Application(client_max_size=_MAX_BODY_BYTES)
        app.router.add_post("/v1/messages", self._messages)
        app.router.add_post("/v1/messages/count_tokens", self._count_tokens)
        app.router.add_post(_BATCHES, self._batches)
        app.router.add_get(_BATCHES + "/{id}", self._batches)
        app.router.add_get(_BATCHES + "/{id}/{verb:results}", self._batches)
        app.router.add_post(_BATCHES + "/{id}/{verb:cancel}", self._batches)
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
            for task in self._processing:
                task.cancel()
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
            accepted = self._accept(http.headers, decode_body(await _read(http)), counting=True)
        except Rejected as rejected:
            return error_response(rejected.fail, request_id)
        tokens = accepted.prompt.tokens // (2 if Flaw.UNDERCOUNTS in self.flaws else 1)
        return json_response({"input_tokens": tokens}, request_id)

    async def _messages(self, http: web.Request) -> web.StreamResponse:
        serial = next(self._serials)
        exchange = Exchange(_NOT_KEPT, self._clock.now())
        try:
            asked = await self._receive(http, exchange)
            made = await self._generate(asked, exchange, serial)
            sending = Sending(http, f"req_{serial}", made.say, made.answer, made.fault, made.on_first_token)
            return await (sending.streamed() if asked.body.get("stream") else sending.whole())
        except Rejected as rejected:
            self._reject(exchange, rejected.fail)
            return error_response(rejected.fail, f"req_{serial}")
        except ConnectionError:
            # The client left between two writes. Its bill stands, and nobody reads this response.
            return web.Response()

    async def _batches(self, http: web.Request) -> web.Response:
        request_id = f"req_{next(self._serials)}"
        try:
            self._authenticate(http.headers)
            if not self.batching.offered:
                raise Rejected(Fail(404))
            key = http.match_info.get("id")
            batch = self.batches.get(key) if key else self._create_batch(await _read(http), http.headers)
            if batch is None:
                raise Rejected(Fail(404))
            match http.match_info.get("verb"):
                case "results":
                    return web.Response(body=batch.result_lines(), content_type="application/x-jsonl")
                case "cancel":
                    batch.cancel(self._clock.now())
                case None if not key:
                    await anyio.sleep(self.batching.confirm_seconds)
            return json_response(batch.described(str(http.url.origin())), request_id)
        except Rejected as rejected:
            return error_response(rejected.fail, request_id)

    def _create_batch(self, raw: bytes, headers: Mapping[str, str]) -> Batch:
        items, now, how = read_items(raw), self._clock.now(), self.batching
        batch = Batch(f"msgbatch_{next(self._serials)}", len(items), now, now + timedelta(seconds=how.expiry))
        self.batches[batch.id] = batch
        run = partial(self._run_batched, headers)
        self._processing.add(task := asyncio.create_task(batch.process(items, run, how, self._clock)))
        task.add_done_callback(self._processing.discard)
        return batch

    async def _run_batched(self, headers: Mapping[str, str], raw: bytes) -> Json:
        """Run one request of a batch. Only now is it checked, as the API does."""
        exchange = Exchange(_NOT_KEPT, self._clock.now(), is_batched=True)
        try:
            asked = self._list(raw, headers, exchange)
            if exchange.is_ping or any(map(asked.body.get, _NOT_IN_A_BATCH)):
                raise invalid(f"A batch takes neither max_tokens: 0 nor any of {', '.join(_NOT_IN_A_BATCH)}.")
            made = await self._generate(asked, exchange, next(self._serials))
        except Rejected as rejected:
            self._reject(exchange, rejected.fail)
            return {"type": "errored", "error": error_body(rejected.fail)}
        await anyio.sleep(made.say.first_token_seconds)
        made.on_first_token()
        await anyio.sleep(made.say.seconds - made.say.first_token_seconds)
        message = made.answer.message
        usage = None if made.fault is Fault.NO_USAGE else message["usage"] | {"service_tier": "batch"}
        return {"type": "succeeded", "message": message | {"usage": usage}}

    async def _receive(self, http: web.Request, exchange: Exchange) -> Asked:
        # Listed only once it has arrived whole, so that a test never finds one half filled in.
        try:
            raw = await _read(http)
        except Rejected:
            self.exchanges.append(exchange)
            raise
        return self._list(raw, http.headers, exchange)

    def _list(self, raw: bytes, headers: Mapping[str, str], exchange: Exchange) -> Asked:
        self.exchanges.append(exchange)
        asked = Asked(decode_body(raw), raw, headers)
        exchange.asked = asked if self._keep_bodies else _NOT_KEPT
        exchange.model = sys.intern(str(asked.body.get("model", "")))
        exchange.is_ping = asked.body.get("max_tokens") == 0
        return asked

    def _authenticate(self, headers: Mapping[str, str]) -> None:
        key = headers.get("x-api-key") or headers.get("authorization", "").removeprefix("Bearer ")
        if self._api_key not in (None, key):
            raise Rejected(Fail(401))

    def _accept(self, headers: Mapping[str, str], body: Json, *, counting: bool) -> Accepted:
        self._authenticate(headers)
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

    async def _generate(self, asked: Asked, exchange: Exchange, serial: str) -> _Generated:
        if Flaw.DROPS_TOOLS in self.flaws:
            asked = replace(asked, body=asked.body | {"tools": []})
        accepted = self._accept(asked.headers, asked.body, counting=False)
        request, cache = accepted.request, self._cache
        if exchange.is_batched and not self.batching.shares_cache:
            cache = self._batch_cache
        if exchange.is_ping and Flaw.PINGS_MISS in self.flaws:
            cache = self._ping_cache
        misses = self._misses() if exchange.is_batched else self.flaws.misses()
        prompt = self.flaws.as_received(accepted.prompt, is_ping=exchange.is_ping)
        readable = PromptCache(self._rules) if misses else cache
        visit = readable.look_up(prompt, accepted.facts.min_cacheable_tokens, exchange.started_at)
        if Flaw.HOUR_IS_SHORT in self.flaws:
            visit = visit.for_five_minutes(exchange.started_at)
        if exchange.is_ping and Flaw.PINGS_DO_NOT_RENEW in self.flaws:
            visit = replace(visit, renewed={})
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
        cache.keep(renewed | written if self._rules.readable_at_message_start else renewed)
        return _Generated(say, answer, fault, lambda: cache.keep(written))

    def _misses(self) -> bool:
        """Whether the next batched request finds the cache empty. The same seed gives the same misses."""
        draw = random.Random(f"{self.batching.seed}/{next(self._batched_requests)}").random()
        return draw >= self.batching.hit_rate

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

    def _reject(self, exchange: Exchange, fail: Fail) -> None:
        exchange.status, exchange.error = fail.status, error_body(fail)["error"]["message"]
        self._charge(exchange, Billed())

    def _charge(self, exchange: Exchange, billed: Billed) -> None:
        self.billed += billed - exchange.billed
        if exchange.is_batched:
            self.billed_in_batches += billed - exchange.billed
        exchange.billed = billed


async def _read(http: web.Request) -> bytes:
    try:
        return await http.read()
    except web.HTTPRequestEntityTooLarge:
        raise Rejected(Fail(413)) from None
