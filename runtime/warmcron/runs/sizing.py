"""How many tokens a request holds: at most, for money, and roughly, for the context window."""

from collections.abc import Sequence

from warmcron.budget.pricing import Exposure
from warmcron.context.plan import Plan
from warmcron.context.transcript import Message
from warmcron.providers.provider import Reply
from warmcron.runs.run import Run
from warmcron.store.records import Attempt
from warmcron.store.schema import attempts
from warmcron.store.states import Ttl
from warmcron.store.transaction import Tx

# No token is shorter than a byte, so what the provider has not yet counted is bounded by its bytes.
# These cover the tokens that it adds unseen.
_TOOL_PREAMBLE = 1000
_SERVER_TOOL_PREAMBLE = 3000
_REPLY_FRAMING = 64
_SEARCH_RESULT = 30_000  # the API has no setting that bounds one; recorded ones reach about 17,000
_DENSEST_BYTES_PER_TOKEN = 2
_DENSE_BYTES_PER_TOKEN = 3
_USUAL_BYTES_PER_TOKEN = 4


def prefix_at_most(plan: Plan, size: int) -> int:
    on_server = sum("type" in tool for tool in plan.tools)
    return size + _TOOL_PREAMBLE + on_server * _SERVER_TOOL_PREAMBLE


def exposure(run: Run, messages: Sequence[Message]) -> Exposure:
    session, plan = run.session, run.plan
    counted = session.counted_tokens or prefix_at_most(plan, plan.prefix_size)
    prompt = counted + sum(message.size for message in messages[session.counted_messages :])
    on_server = [tool for tool in plan.tools if "max_uses" in tool]
    return Exposure(
        prompt_tokens=prompt,
        one_hour_tokens=one_hour_at_most(plan),
        server_tool_uses=sum(tool["max_uses"] for tool in on_server),
        server_tool_tokens=sum(
            tool["max_uses"] * tool.get("max_content_tokens", _SEARCH_RESULT) for tool in on_server
        ),
        web_searches=sum(tool["max_uses"] for tool in on_server if tool["name"] == "web_search"),
    )


def one_hour_at_most(plan: Plan) -> int:
    sizes = [each.size for each in plan.breakpoints if each.ttl is Ttl.ONE_HOUR]
    return prefix_at_most(plan, max(sizes)) if sizes else 0


def likely_tokens(run: Run, messages: Sequence[Message]) -> int:
    session = run.session
    counted = session.counted_tokens or run.plan.prefix_size // _DENSE_BYTES_PER_TOKEN
    return counted + sum(each.size for each in messages[session.counted_messages :]) // _DENSE_BYTES_PER_TOKEN


def dense_tokens(run: Run, messages: Sequence[Message]) -> int:
    """More than any but contrived text comes to."""
    uncounted = exposure(run, messages).prompt_tokens - run.session.counted_tokens
    return run.session.counted_tokens + uncounted // _DENSEST_BYTES_PER_TOKEN


def usual_tokens(size: int) -> int:
    return size // _USUAL_BYTES_PER_TOKEN


def reply_tokens(reply: Reply, message: Message) -> int:
    """What a reply adds to the context. Server-side results are in its bytes but not in its output count."""
    output = reply.usage.total.output if reply.usage else message.size
    return max(output, message.size // _DENSE_BYTES_PER_TOKEN) + _REPLY_FRAMING


def prefix_tokens(tx: Tx, run: Run) -> int:
    """The session's smallest counted prompt, which bounds its prefix; zero if none was counted."""
    counted = tx.where(Attempt, attempts.c.session_id == run.session.id, attempts.c.message_id.is_not(None))
    return min((each.prompt_tokens for each in counted if each.prompt_tokens and each.messages), default=0)
