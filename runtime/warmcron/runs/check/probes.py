"""Tests each assumption on one model's endpoint, and gives it a verdict."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from enum import StrEnum

import anyio

from warmcron.budget.registry import Feature
from warmcron.budget.usage import Tokens
from warmcron.cache.misses import found_its_entry
from warmcron.config.durations import format_duration
from warmcron.context.plan import Plan
from warmcron.context.request import Request
from warmcron.context.transcript import text_of, tool_uses
from warmcron.providers.provider import Reply, Stop
from warmcron.runs.check.samples import ANSWER, Samples
from warmcron.runs.check.sender import Failed, NotTested, Refused, Sender
from warmcron.runs.findings import BAD_REQUEST, excess_output
from warmcron.runs.model import sizing
from warmcron.store.records import ZERO
from warmcron.store.states import Assumption, Ttl

WAIT = timedelta(minutes=7)  # well past five, since an entry is not deleted on the dot
BATCH_WAIT = timedelta(minutes=2)
_PING_AFTER = timedelta(minutes=4)
_SETTLE = timedelta(seconds=2)  # for a new entry to reach all of a provider's machines
_TRIES = 3  # reads that must all miss, since one can by chance
_BAD_CREDENTIALS = (401, 403)
_CACHE = (Assumption.CACHE_WRITE, Assumption.CACHE_READ)
_LASTING = (Assumption.HOUR_LASTS, Assumption.PING_RENEWS)
_NEEDS = {
    Assumption.COUNTING: Feature.COUNTING,
    Assumption.CACHE_WRITE: Feature.MARKERS,
    Assumption.CACHE_READ: Feature.MARKERS,
    Assumption.HOUR_WRITE: Feature.ONE_HOUR,
    Assumption.HOUR_LASTS: Feature.ONE_HOUR,
    Assumption.PING: Feature.PINGS,
    Assumption.PING_RENEWS: Feature.PINGS,
    Assumption.BATCHES: Feature.BATCHES,
}
# What must have held before each assumption can be tested.
_AFTER = {
    Assumption.USAGE: (Assumption.MODEL,),
    Assumption.TOOLS: (Assumption.MODEL,),
    Assumption.BATCHES: (Assumption.MODEL,),
    **dict.fromkeys((Assumption.COUNTING, *_CACHE), (Assumption.MODEL, Assumption.USAGE)),
    Assumption.HOUR_WRITE: (Assumption.MODEL, *_CACHE),
    Assumption.PING: (Assumption.MODEL, *_CACHE),
    Assumption.HOUR_LASTS: (Assumption.MODEL, Assumption.HOUR_WRITE),
    Assumption.PING_RENEWS: (Assumption.MODEL, Assumption.PING),
}


class Verdict(StrEnum):
    HELD = "held"
    FAILED = "failed"
    NOT_TESTED = "not_tested"


@dataclass(frozen=True)
class Scope:
    """What is to be tested of one model, and what that costs."""

    samples: Samples
    uses_batches: bool
    waits: bool

    def left_out(self, assumption: Assumption) -> str | None:
        """Why an assumption is not to be tested, if it is not."""
        model, feature = self.samples.model, _NEEDS.get(assumption)
        if feature and not model.has(feature):
            return "This endpoint is known to lack it."
        if feature is Feature.ONE_HOUR and not model.prices_one_hour:
            return "The model has no one-hour price."
        if assumption is Assumption.BATCHES and not self.uses_batches:
            return "No schedule on this model has ready_within."
        return "It takes --wait." if assumption in _LASTING and not self.waits else None

    @property
    def likely_usd(self) -> Decimal:
        return sum((self.samples.likely_usd(each, is_warm=warm) for each, warm in self._requests()), ZERO)

    @property
    def at_most_usd(self) -> Decimal:
        """The worst case of each request, and one more question. What they leave unspent pays for repeats."""
        requests = [self.samples.question(), *(each for each, _ in self._requests())]
        return sum(map(self.samples.worst_usd, requests), ZERO)

    def _requests(self) -> Iterator[tuple[Request, bool]]:
        """What a sound endpoint is sent, and whether each request finds its prefix cached."""
        samples = self.samples
        short, long = map(samples.cold_plan, Ttl)
        write, write_hour = (samples.write(short), False), (samples.write(long), False)
        read, ping = (samples.read(short), True), (samples.ping(short), True)
        call = {"type": "tool_use", "id": "", "name": "", "input": {}}
        sent = {
            Assumption.MODEL: [(samples.question(), False)],
            Assumption.TOOLS: [(samples.tool_result([call]), False)],
            Assumption.CACHE_WRITE: [write],
            Assumption.CACHE_READ: [read],
            Assumption.HOUR_WRITE: [write_hour],
            Assumption.HOUR_LASTS: [*[write_hour] * _TRIES, read, write, write],
            Assumption.PING: [ping],
            Assumption.PING_RENEWS: [*[write, ping] * _TRIES, read, write, write],
            Assumption.BATCHES: [(samples.batch(), False)],
        }
        return (each for assumption in sent if not self.left_out(assumption) for each in sent[assumption])


@dataclass
class Probes:
    """One model's tests. Each returns what showed its assumption to hold, or raises Failed or NotTested."""

    scope: Scope
    sender: Sender
    verdicts: dict[Assumption, tuple[Verdict, str]] = field(default_factory=dict)

    @property
    def samples(self) -> Samples:
        return self.scope.samples

    def verdict(self, assumption: Assumption) -> tuple[Verdict, str]:
        if known := self.verdicts.get(assumption):
            return known
        return Verdict.NOT_TESTED, self._obstacle(assumption) or "The check was stopped."

    async def run(self) -> None:
        if not (reply := await self._first_call()):
            return
        plan = self.samples.cold_plan(Ttl.FIVE_MINUTES)
        async with anyio.create_task_group() as group:
            group.start_soon(self._test, Assumption.BATCHES, self._batch)
            await self._test(Assumption.USAGE, self._usage, reply)
            await self._test(Assumption.TOOLS, self._tools, reply)
            await self._test(Assumption.COUNTING, self._counting, reply)
            await self._test(Assumption.CACHE_WRITE, self._cache_write, plan)
            await self._test(Assumption.CACHE_READ, self._cache_read, plan)
            await self._test(Assumption.PING, self._ping, plan)
            await self._test(Assumption.HOUR_WRITE, self._hour_write)
            group.start_soon(self._test, Assumption.HOUR_LASTS, self._hour_lasts)
            group.start_soon(self._test, Assumption.PING_RENEWS, self._ping_renews)

    async def _test[*Args](
        self, assumption: Assumption, probe: Callable[[*Args], Awaitable[str]], *args: *Args
    ) -> None:
        if assumption in self.verdicts or self._obstacle(assumption):
            return
        try:
            self.verdicts[assumption] = Verdict.HELD, await probe(*args)
        except Failed as error:
            # Credentials that have expired in mid-check say nothing of the feature.
            is_of_the_key = isinstance(error, Refused) and error.status == 401
            self.verdicts[assumption] = Verdict.NOT_TESTED if is_of_the_key else Verdict.FAILED, str(error)
        except NotTested as error:
            self.verdicts[assumption] = Verdict.NOT_TESTED, str(error)

    def _obstacle(self, assumption: Assumption) -> str | None:
        if why := self.scope.left_out(assumption):
            return why
        unmet = (each for each in _AFTER.get(assumption, ()) if self.verdict(each)[0] is not Verdict.HELD)
        return next((f"It needs {each} to hold." for each in unmet), None)

    async def _first_call(self) -> Reply | None:
        """Test the key and the model, which one reply proves."""
        try:
            reply = await self.sender.send(self.samples.question())
        except (Refused, NotTested) as error:
            self.verdicts[Assumption.KEY] = Verdict.NOT_TESTED, "It needs an answer from the model."
            if not isinstance(error, Refused):
                self.verdicts[Assumption.MODEL] = Verdict.NOT_TESTED, str(error)
            elif error.status in _BAD_CREDENTIALS:
                self.verdicts[Assumption.KEY] = Verdict.FAILED, str(error)
                self.verdicts[Assumption.MODEL] = Verdict.NOT_TESTED, f"It needs {Assumption.KEY} to hold."
            else:
                self.verdicts[Assumption.MODEL] = Verdict.FAILED, str(error)
            return None
        self.verdicts[Assumption.KEY] = Verdict.HELD, "The request was accepted."
        self.verdicts[Assumption.MODEL] = Verdict.HELD, "It answered."
        return reply

    async def _usage(self, reply: Reply) -> str:
        if reply.usage is None or not reply.usage.total.prompt:
            raise Failed("The reply did not say how many tokens it used.")
        if self.sender.unpriced:
            raise Failed(self.sender.unpriced)
        return f"It reported {reply.usage.total.prompt:,} tokens in and {reply.usage.total.output:,} out."

    async def _tools(self, reply: Reply) -> str:
        _require_stop(reply, Stop.TOOL_USE, Stop.END_TURN)
        if reply.garbled or not tool_uses(reply.content):
            raise Failed("Asked what only a tool could tell it, the model made no valid tool call.")
        answer = await self.sender.send(self.samples.tool_result(list(reply.content)))
        if ANSWER not in text_of(answer.content).lower():
            _require_stop(answer, Stop.END_TURN)
            raise Failed("The model called the tool, but its answer did not have the tool's result.")
        return "It called a tool and used the result."

    async def _counting(self, reply: Reply) -> str:
        request, billed = self.samples.question(), reply.first_pass.prompt
        counted = await self.sender.count(request)
        words = f"It counted {counted:,} tokens, and billed {billed:,}."
        if billed > sizing.counted_at_most(counted, request.messages):
            raise Failed(f"{words} A reservation would be too small.")
        return words

    async def _cache_write(self, plan: Plan) -> str:
        try:
            seen = await self._tokens(self.samples.write(plan))
        except Refused as error:
            if error.status in BAD_REQUEST:  # it differs from the first call by its markers
                self.verdicts[Assumption.CACHE_READ] = Verdict.FAILED, "A request with markers is refused."
            raise
        if not seen.cache_write:
            raise Failed(
                f"It reported no write for a marked prompt of {seen.prompt:,} tokens. It may ignore markers, "
                "or the model's min_cacheable_tokens may be too low."
            )
        return f"It wrote {seen.cache_write:,} tokens."

    async def _cache_read(self, plan: Plan) -> str:
        written = 0
        for _ in range(_TRIES):  # each miss writes the prefix again
            seen = await self._tokens(self.samples.read(plan))
            if _is_hit(seen):
                return f"It read {seen.cache_read:,} tokens."
            written += seen.cache_write
            await self._wait_until(self._now() + _SETTLE)
        if not written:  # markers that cost nothing can stay
            raise NotTested("Nothing was written that could be read.")
        raise Failed(f"It charged for writing a prefix, and then missed it {_TRIES} times in a row.")

    async def _ping(self, plan: Plan) -> str:
        for attempt in range(_TRIES):
            if attempt:  # a ping that missed has written an entry, perhaps where only pings can read it
                (plan,) = await self._written(Ttl.FIVE_MINUTES, 1)
                await self._wait_until(self._now() + _SETTLE)
            seen = await self._tokens(self.samples.ping(plan))
            if failure := excess_output(seen):
                raise Failed(failure)
            if _is_hit(seen) and found_its_entry(seen):
                return f"It read {seen.cache_read:,} tokens, with {seen.output} of output."
        raise Failed(f"Pings missed what a call had just cached, {_TRIES} times in a row.")

    async def _hour_write(self) -> str:
        seen = await self._tokens(self.samples.write(self.samples.cold_plan(Ttl.ONE_HOUR)))
        if not seen.cache_write_1h:
            raise Failed("Asked to write for an hour, it reported no one-hour write.")
        return f"It wrote {seen.cache_write_1h:,} tokens for an hour."

    async def _hour_lasts(self) -> str:
        began = self._now()
        plans = await self._written(Ttl.ONE_HOUR, _TRIES)
        (control,) = await self._written(Ttl.FIVE_MINUTES, 1)
        await self._wait_until(self._now() + WAIT)
        return await self._outlasts(control, plans, began + Ttl.ONE_HOUR.lifetime, "one-hour")

    async def _ping_renews(self) -> str:
        began = self._now()
        *plans, control = await self._written(Ttl.FIVE_MINUTES, _TRIES + 1)
        read_at = self._now() + WAIT
        await self._wait_until(began + _PING_AFTER)
        pinged_at = self._now()
        # A ping that misses writes its entry anew, which shows nothing of renewal.
        pinged = [each for each in plans if _is_hit(await self._tokens(self.samples.ping(each)))]
        if not pinged:
            raise NotTested("The entries were gone before their pings.")
        await self._wait_until(read_at)
        return await self._outlasts(control, pinged, pinged_at + Ttl.FIVE_MINUTES.lifetime, "pinged")

    async def _outlasts(self, control: Plan, plans: list[Plan], expiry: datetime, kind: str) -> str:
        """Show that one of the entries is still there, while a plain one that is no older has gone."""
        after = f"after {WAIT.seconds // 60} minutes"
        for plan in plans:
            if _is_hit(await self._tokens(self.samples.read(plan))):
                if _is_hit(await self._tokens(self.samples.read(control))):
                    raise NotTested(f"Even a plain five-minute entry was still there {after}.")
                return f"A {kind} entry was still there {after}, and a plain one was gone."
        if self._now() >= expiry:
            raise NotTested("The entries could not be read in time.")
        if len(plans) < _TRIES:
            raise NotTested("Too few pings found their entries to tell a failure from chance.")
        raise Failed(f"All of {len(plans)} {kind} entries were gone {after}.")

    async def _batch(self) -> str:
        until = self._now() + (WAIT if self.scope.waits else BATCH_WAIT)
        result = await self.sender.batch(self.samples.batch(), until)
        return f"One was answered in {format_duration(timedelta(seconds=max(round(result.seconds), 1)))}."

    async def _written(self, ttl: Ttl, count: int) -> list[Plan]:
        plans = [self.samples.cold_plan(ttl) for _ in range(count)]
        for plan in plans:
            await self._tokens(self.samples.write(plan))
        return plans

    async def _tokens(self, request: Request) -> Tokens:
        reply = await self.sender.send(request)
        if reply.usage is None or reply.stop_reason == Stop.REFUSAL:
            raise NotTested("A reply was a refusal, or had no usage.")
        return reply.usage.total

    def _now(self) -> datetime:
        return self.sender.clock.now()

    async def _wait_until(self, moment: datetime) -> None:
        await self.sender.clock.sleep_until(moment)


def _is_hit(seen: Tokens) -> bool:
    """Whether a request read its prefix. Some servers read the first few tokens of any prompt."""
    return 2 * seen.cache_read > seen.prompt


def _require_stop(reply: Reply, *telling: Stop) -> None:
    if reply.stop_reason not in telling:
        raise NotTested(f"The reply stopped for {reply.stop_reason}.")
