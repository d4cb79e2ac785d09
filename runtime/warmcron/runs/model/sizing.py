"""How many tokens a request holds: at most, for the caps, and most likely, for planning."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from warmcron.budget.pricing import Exposure
from warmcron.context.content import likely_tokens
from warmcron.context.plan import Plan
from warmcron.context.transcript import Message
from warmcron.providers.provider import Reply
from warmcron.runs.state import Run
from warmcron.store.states import Ttl

# No token is shorter than a byte, so what the provider has not yet counted is bounded by its bytes.
# These allowances cover the tokens that the provider adds unseen.
_TOOL_PREAMBLE = 1000
USUAL_TOOL_PREAMBLE = 350
_SERVER_TOOL_PREAMBLE = 3000
_REPLY_FRAMING = 64
_BLOCK_FRAMING = 32
_BLOCK_ENVELOPE = 64  # bytes of a block that are JSON around its content
_COUNT_MARGIN = 1.1  # the provider calls its count an estimate
_SEARCH_RESULT = 30_000  # the API has no setting that bounds one; recorded ones reach about 17,000
_TOOL_SEARCHES = 2  # in one request, which no setting bounds either
_TOOLS_FOUND = 5  # by each search
_UNREAD_RESULT = 125_000  # a long PDF, whose encoded length says little about its tokens
_DENSE_BYTES_PER_TOKEN = 3
_USUAL_BYTES_PER_TOKEN = 4


@dataclass(frozen=True)
class Size:
    """A request's tokens, as an upper bound and as an estimate."""

    at_most: Exposure
    likely: Exposure
    countable: int  # the request's bytes that the provider could still be asked to count


def size_of(run: Run, new: Sequence[Message] = ()) -> Size:
    """The size of a request that adds `new` to the transcript."""
    plan, (at_most, likely, countable) = run.plan, _prompt_tokens(run, uncounted(run, new))
    one_hour, known = one_hour_at_most(plan), run.session.tokens.one_hour
    one_hour = one_hour if known is None else min(one_hour, known)
    bound = _with_server_tools(plan, Exposure(at_most, one_hour, marked=bool(plan.breakpoints)))
    usual = replace(
        bound,
        prompt_tokens=likely,
        one_hour_tokens=_likely_one_hour(run, likely) if known is None else one_hour,
        server_tool_tokens=bound.server_tool_tokens // 2,
    )
    return Size(bound, usual, countable)


def uncounted(run: Run, new: Sequence[Message]) -> tuple[Message, ...]:
    """The messages, `new` included, that no reply's usage has covered yet."""
    return (*run.messages[run.session.tokens.messages :], *new)


def prefix_at_most(plan: Plan, size: int) -> int:
    """An upper bound on the tokens in the first `size` bytes of a plan's prefix."""
    return size + _TOOL_PREAMBLE + _server_preamble(plan)


def one_hour_at_most(plan: Plan) -> int:
    """An upper bound on the tokens that the plan's markers cache for an hour."""
    sizes = [each.size for each in plan.breakpoints if each.ttl is Ttl.ONE_HOUR]
    return prefix_at_most(plan, max(sizes)) if sizes else 0


def counted_at_most(count: int, messages: Sequence[Message]) -> int:
    """An upper bound on the tokens of messages that the provider has counted."""
    framing = _REPLY_FRAMING + _BLOCK_FRAMING * sum(len(message.blocks) for message in messages)
    return round(count * _COUNT_MARGIN) + framing


def usual_tokens(size: int) -> int:
    """Estimate the tokens in `size` bytes of ordinary text."""
    return size // _USUAL_BYTES_PER_TOKEN


def reply_tokens(reply: Reply, message: Message) -> int:
    """The tokens that a reply adds to the context."""
    by_bytes = _dense_tokens(message.size - _BLOCK_ENVELOPE * len(message.blocks))
    if reply.usage is None:
        return message.size + _REPLY_FRAMING
    total, first = reply.usage.total, reply.first_pass
    if not any(kind.endswith("_tool_result") for kind in message.types):
        return max(total.output, by_bytes) + _REPLY_FRAMING
    # A server-side result is billed as new input by the pass that reads it. A paused turn's last is unread.
    read = total.input + total.cache_write - first.input - first.cache_write
    unread = _dense_tokens(len(message.blocks[-1])) if message.types[-1].endswith("_tool_result") else 0
    by_usage = total.output + read + min(unread, _UNREAD_RESULT)
    # Without markers every pass bills all earlier results again, and then the bytes are the closer bound.
    return (
        by_usage if total.cache_write or total.cache_read else min(by_usage, message.size)
    ) + _REPLY_FRAMING


def _prompt_tokens(run: Run, unseen: tuple[Message, ...]) -> tuple[int, int, int]:
    """The prompt's tokens at most, its likely tokens, and the bytes that could still be counted."""
    counted, plan = run.session.tokens, run.plan
    size = sum(message.tokens_at_most for message in unseen)
    if counted.messages:
        at_most, likely = counted.total, counted.total - _REPLY_FRAMING
        outside_a_count, countable = likely, size
    else:  # the prefix is counted together with the first message
        at_most = counted.total or prefix_at_most(plan, plan.prefix_size)
        likely = counted.total or _dense_tokens(plan.prefix_size)
        outside_a_count, countable = _server_preamble(plan), size + plan.prefix_size
    if count := run.counts.get(unseen):
        by_count = outside_a_count + counted_at_most(count, unseen)
        return min(at_most + size, by_count), outside_a_count + count, 0
    likely += _dense_tokens(sum(message.size for message in unseen))
    likely += sum(likely_tokens(each) for message in unseen for each in message.media)
    return at_most + size, likely, countable if run.model.counting and None not in run.counts.values() else 0


def _likely_one_hour(run: Run, prompt_tokens: int) -> int:
    """Estimate the tokens cached for an hour, before the provider has reported them.

    The marked bytes are assumed to be as dense in tokens as the rest of the prompt.
    """
    marked = max((each.size for each in run.plan.breakpoints if each.ttl is Ttl.ONE_HOUR), default=0)
    size = run.plan.prefix_size + sum(each.size for each in run.messages)
    tokens = (prompt_tokens - USUAL_TOOL_PREAMBLE) * marked // size
    return tokens if tokens >= run.model.min_cacheable_tokens else 0


def _dense_tokens(size: int) -> int:
    return size // _DENSE_BYTES_PER_TOKEN


def _server_preamble(plan: Plan) -> int:
    return _SERVER_TOOL_PREAMBLE * sum("type" in tool for tool in plan.tools)


def _with_server_tools(plan: Plan, exposure: Exposure) -> Exposure:
    """Add what the provider's own tools can put into the context during the request."""
    web = [tool for tool in plan.tools if "max_uses" in tool]
    deferred = plan.deferred_sizes
    if not web and not deferred:
        return exposure
    results = sum(tool["max_uses"] * tool.get("max_content_tokens", _SEARCH_RESULT) for tool in web)
    return replace(
        exposure,
        server_tool_uses=sum(tool["max_uses"] for tool in web) + _TOOL_SEARCHES * bool(deferred),
        server_tool_tokens=results + _dense_tokens(sum(deferred[-_TOOL_SEARCHES * _TOOLS_FOUND :])),
        web_searches=sum(tool["max_uses"] for tool in web if tool["name"] == "web_search"),
    )
