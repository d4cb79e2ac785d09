"""The requests that a live check sends, and what they cost."""

from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import count
from typing import Any

from warmcron.budget.pricing import Exposure, likely_case, worst_case
from warmcron.budget.registry import Model, Registry
from warmcron.context.plan import Plan, place_breakpoints
from warmcron.context.request import Request, prefix_ping
from warmcron.context.transcript import Block, Message, ToolResult, text_block, tool_uses
from warmcron.runs.model import sizing
from warmcron.store.records import BatchTtls, new_id
from warmcron.store.states import Ttl

ANSWER = "violin"  # which only the tool's result has
_QUESTION = "What is in the green locker?"
_TOOL = {
    "name": "open_locker",
    "description": "Look into a locker.",
    "input_schema": {
        "type": "object",
        "properties": {"locker": {"type": "string", "enum": ["red", "blue", "white", "black", "green"]}},
        "required": ["locker"],
    },
}
_ROOM_TO_THINK = 1024  # output tokens
_ROOM_FOR_A_WORD = 16  # for a call of which only the usage matters
_USUAL_OUTPUT = 100
_BYTES_PER_TOKEN = 5  # more than text with figures takes, so that a prefix passes the model's minimum
_SHORTEST_PREFIX = 512  # tokens, so that the prefix is most of its prompt


@dataclass(frozen=True)
class Samples:
    """Builds one model's requests from the parts that runs use, and prices them."""

    registry: Registry
    name: str
    settings: dict[str, Any] = field(default_factory=dict)  # as in a `Plan`

    @property
    def model(self) -> Model:
        return self.registry.models[self.name]

    def question(self) -> Request:
        """A question that takes a tool to answer. It has no cache markers, which an endpoint may refuse."""
        room = min(_ROOM_TO_THINK, self.model.max_output_tokens)
        return Request(Plan(self.name, self.settings, (_TOOL,)), _said(_QUESTION), room)

    def tool_result(self, reply: list[Block]) -> Request:
        """The question again, with the model's reply and the result of each tool call in it."""
        asked, results = self.question(), [ToolResult(use["id"], ANSWER) for use in tool_uses(reply)]
        turn = (Message.of("assistant", reply), Message.answering(results))
        return replace(asked, messages=asked.messages + turn)

    def cold_plan(self, ttl: Ttl) -> Plan:
        """A prefix that is long enough to be cached, and new, so that no earlier check has cached it."""
        size = _BYTES_PER_TOKEN * max(self.model.min_cacheable_tokens, _SHORTEST_PREFIX)
        text, days = f"These are the hours of locker room {new_id()}.", count(1)
        while len(text) < size:
            text += f" On day {next(days)} it opens at nine and closes at five."
        return place_breakpoints(replace(self.question().plan, own_text=text), ttl, text_is_shared=False)

    def write(self, plan: Plan) -> Request:
        return self._short(plan, "Say OK.")

    def read(self, plan: Plan) -> Request:
        """A call that shares only the prefix with `write`, as a schedule's next occurrence does."""
        return self._short(plan, "Say OK once more.")

    def ping(self, plan: Plan) -> Request:
        return prefix_ping(plan, plan.prefix_hash)

    def batch(self) -> Request:
        live = self._short(self.question().plan, "Say OK.")
        return replace(live, batch_ttls=BatchTtls(Ttl.FIVE_MINUTES, Ttl.FIVE_MINUTES))

    def worst_usd(self, request: Request) -> Decimal:
        plan = request.plan
        tokens = sizing.prefix_at_most(plan, plan.prefix_size)
        tokens += sum(each.tokens_at_most for each in request.messages)
        # A reply's thinking can have more tokens than what is shown of it has bytes.
        tokens += request.max_tokens * sum(each.role == "assistant" for each in request.messages)
        # Some compatible servers answer a ping with one token.
        return worst_case(self.registry, self.model, _exposure(request, tokens), max(request.max_tokens, 1))

    def likely_usd(self, request: Request, *, is_warm: bool) -> Decimal:
        prefix = sizing.usual_tokens(request.plan.prefix_size)
        rest = sizing.usual_tokens(sum(each.size for each in request.messages)) + sizing.USUAL_TOOL_PREAMBLE
        exposure, output = _exposure(request, prefix + rest), min(request.max_tokens, _USUAL_OUTPUT)
        return likely_case(self.registry, self.model, exposure, prefix * is_warm, output)

    def _short(self, plan: Plan, text: str) -> Request:
        return Request(plan, _said(text), min(_ROOM_FOR_A_WORD, self.model.max_output_tokens))


def _said(text: str) -> tuple[Message, ...]:
    return (Message.of("user", [text_block(text)]),)


def _exposure(request: Request, tokens: int) -> Exposure:
    plan, is_batched = request.plan, request.batch_ttls is not None
    return Exposure(tokens, sizing.one_hour_at_most(plan), marked=bool(plan.breakpoints), batched=is_batched)
