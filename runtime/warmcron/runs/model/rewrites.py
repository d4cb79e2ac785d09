"""The few changes to a transcript that do not append to it. Each starts a new epoch."""

from collections.abc import Sequence

from warmcron.context.transcript import THINKING, Message, ToolResult, pending_on_server, text_block
from warmcron.runs import prompts
from warmcron.runs.model import attempts
from warmcron.runs.state import Run
from warmcron.runs.tools import outputs
from warmcron.store.records import Limit
from warmcron.store.transaction import Tx, digest
from warmcron.tools.tool import Output

_SHORTEST_RESULT = 1000  # halving a shorter one frees next to nothing


def replace_with_summary(tx: Tx, run: Run, summary: str) -> None:
    """Replace all messages after the first with a summary.

    No thinking block is kept, since each is bound to everything before it.
    """
    resumed = Message.of("user", [text_block(prompts.resumed_from(summary))])
    _start_epoch(tx, run, "compact", 1, [resumed])
    run.session.tokens.messages, run.session.tokens.total = 0, attempts.smallest_prompt(tx, run.session.id)
    run.progress.compacting, run.keep_alive.ping_at = False, None


def withdraw_server_calls(tx: Tx, run: Run, limit: Limit) -> None:
    """Take the server-side calls that have not run out of the last reply, so that text can follow it."""
    position = max(at for at, message in enumerate(run.messages) if message.role == "assistant")
    blocks = run.messages[position].parsed()
    pending = pending_on_server(blocks)
    kept = [
        block
        for at, block in enumerate(blocks)
        if not pending[at] and not (block["type"] in THINKING and any(pending[:at]))
    ]
    while kept and kept[-1]["type"] in THINKING:
        kept.pop()
    reply = [Message.of("assistant", kept)] if kept else []
    _start_epoch(tx, run, "withdraw_server_calls", position, [*reply, *run.messages[position + 1 :]])
    run.progress.stuck = limit  # the transcript now needs the notice, even if the limit passes


def withdraw_media(tx: Tx, run: Run, refusal: str) -> bool:
    """Put a sentence in place of the images and PDFs that the provider has just refused.

    Returns False if the request added none.
    """
    last, why = run.messages[-1], f"the provider refused them. {tx.mask(refusal).rstrip('.')}"
    if not last.media:
        return False
    blocks = (
        ToolResult.from_block(block).without_media(why).block if block["type"] == "tool_result" else block
        for block in last.parsed()
    )
    message = Message.of("user", blocks)
    if run.session.tokens.messages == len(run.messages):  # the count did not take in the sentences
        run.session.tokens.total += max(message.size - last.size, 0) + len(why.encode()) * len(last.media)
    _start_epoch(tx, run, "withdraw_media", len(run.messages) - 1, [message])
    return True


def halve_last_results(tx: Tx, run: Run) -> bool:
    """Take back tool results that overflowed the window, to send them at half their length.

    Returns False if no result is long enough to be worth halving.
    """
    progress, tokens = run.progress, run.session.tokens
    results = [block for block in run.messages[-1].parsed() if block["type"] == "tool_result"]
    longest = max((len(block["content"]) for block in results), default=0)
    if longest < _SHORTEST_RESULT:
        return False
    halved = {
        block["tool_use_id"]: Output(
            outputs.bounded(tx, run, block["content"], longest // 2), "is_error" in block
        )
        for block in results
    }
    if tokens.messages == len(run.messages):  # the count took in what is now withdrawn
        assert run.last_call
        tokens.total = run.last_call.prompt_tokens + max(run.last_call.output_tokens, run.messages[-2].size)
    _start_epoch(tx, run, "halve_results", len(run.messages) - 1, [])
    run.open_calls(halved)
    # Any notice of a summary or a wrap-up was removed with the results, so it must be given again.
    progress.compacting, progress.wrap_up, progress.stuck = False, None, progress.wrap_up or progress.stuck
    return True


def _start_epoch(tx: Tx, run: Run, action: str, position: int, rest: Sequence[Message]) -> None:
    """Start a new epoch, in which `rest` replaces the messages from `position` on."""
    old, run.messages, run.counts = run.messages, (), {}
    run.session.tokens.messages = min(run.session.tokens.messages, position + len(rest))
    run.progress.epoch += 1
    run.append(tx, *old[:position], *rest)
    run.payloads = {each.blob: run.payloads[each.blob] for each in run.media}
    tx.log(
        "context.rewritten",
        run.session,
        action=action,
        position=position,
        epoch=run.progress.epoch,
        old_hash=_hash(old),
        new_hash=_hash(run.messages),
    )


def _hash(messages: Sequence[Message]) -> str:
    return digest(b"\n".join(message.stored() for message in messages))
