"""Has the provider count the tokens that are so far known only by their bytes."""

from dataclasses import dataclass
from datetime import timedelta

from warmcron.context.content import stored_block
from warmcron.context.plan import Plan
from warmcron.context.request import Request
from warmcron.context.transcript import Block, Message, ToolResult, text_block
from warmcron.runs.actions import CountTokens
from warmcron.runs.lease import RunLease
from warmcron.runs.state import Run

_SHORTEST_WAIT = timedelta(seconds=2)
_LONGEST_WAIT = timedelta(seconds=20)


@dataclass(frozen=True)
class TokensCounted:
    messages: tuple[Message, ...]
    tokens: int | None  # None where the provider gave no count


async def count_tokens(lease: RunLease, wanted: CountTokens) -> TokensCounted:
    """Ask the provider to count the messages' tokens.

    A count is free and is not an attempt. Without an answer, the bound by bytes stands.
    """
    run, services, tokens = lease.run, lease.services, None
    clock = services.store.clock
    timeout = min(max((run.ends_at - clock.now()) / 10, _SHORTEST_WAIT), _LONGEST_WAIT)
    with clock.move_on_at(clock.now() + timeout):
        tokens = await services.provider.count(_request(run, wanted.messages), run.model)
    return TokensCounted(wanted.messages, tokens if isinstance(tokens, int) and tokens else None)


def _request(run: Run, messages: tuple[Message, ...]) -> Request:
    """Build the request to count. After the first reply it holds only what is new."""
    if not run.session.tokens.messages:
        return Request(run.plan, messages, max_tokens=1, payloads=run.payloads)
    blocks = [_as_text(block) for message in messages for block in message.parsed()]
    blocks += [stored_block(each) for message in messages for each in message.media]
    return Request(Plan(run.plan.model), (Message.of("user", blocks),), max_tokens=1, payloads=run.payloads)


def _as_text(block: Block) -> Block:
    if block["type"] == "tool_result":
        return text_block(ToolResult.from_block(block).text)
    return text_block(block.get("text") or str(block))
