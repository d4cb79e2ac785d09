"""The few changes to a transcript that do not append to it. Each starts a new epoch."""

from collections.abc import Sequence

from warmcron.context.transcript import THINKING, Message, pending_on_server, text_block
from warmcron.runs import prompts
from warmcron.runs.model import sizing
from warmcron.runs.state import Run
from warmcron.runs.tools import outputs
from warmcron.store.records import Attempt
from warmcron.store.transaction import Tx, digest
from warmcron.tools.tool import Output

_SHORTEST_RESULT = 1000  # halving a shorter one frees next to nothing


def replace_with_summary(tx: Tx, run: Run, summary: str) -> None:
    """Replace all messages after the first with a summary.

    No thinking block is kept, since each is bound to everything before it.
    """
    tokens = sizing.prefix_tokens(tx, run)
    resumed = Message.of("user", [text_block(prompts.resumed_from(summary))])
    _start_epoch(tx, run, "compact", 1, [resumed])
    run.update(tx, compacting=False, counted_messages=0, counted_tokens=tokens, ping_at=None)


def withdraw_server_calls(tx: Tx, run: Run) -> None:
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


def halve_last_results(tx: Tx, run: Run) -> bool:
    """Take back tool results that overflowed the window, to send them at half their length.

    Returns False if no result is long enough to be worth halving.
    """
    session = run.session
    results = [block for block in run.messages[-1].parsed() if block["type"] == "tool_result"]
    longest = max((len(block["content"]) for block in results), default=0)
    if longest < _SHORTEST_RESULT:
        return False
    uses = [block for block in run.messages[-2].parsed() if block["type"] == "tool_use"]
    halved = {
        block["tool_use_id"]: Output(
            outputs.bounded(tx, run, block["content"], longest // 2), "is_error" in block
        )
        for block in results
    }
    run.open_calls(tx, uses, halved)
    if session.counted_messages == len(run.messages):  # the count took in what is now withdrawn
        answered = tx.get(Attempt, session.last_attempt)
        run.update(
            tx, counted_tokens=answered.prompt_tokens + max(answered.output_tokens, run.messages[-2].size)
        )
    _start_epoch(tx, run, "halve_results", len(run.messages) - 1, [])
    # Any notice of a summary or a wrap-up was removed with the results, so it must be given again.
    run.update(tx, compacting=False, wrap_up=None, stuck=session.wrap_up or session.stuck)
    return True


def _start_epoch(tx: Tx, run: Run, action: str, position: int, rest: Sequence[Message]) -> None:
    """Start a new epoch, in which `rest` replaces the messages from `position` on."""
    old, run.messages, run.counts = run.messages, (), {}
    counted = min(run.session.counted_messages, position + len(rest))
    run.update(tx, epoch=run.session.epoch + 1, counted_messages=counted)
    run.append(tx, *old[:position], *rest)
    tx.log(
        "context.rewritten",
        run.session,
        action=action,
        position=position,
        epoch=run.session.epoch,
        old_hash=_hash(old),
        new_hash=_hash(run.messages),
    )


def _hash(messages: Sequence[Message]) -> str:
    return digest(b"\n".join(message.stored() for message in messages))
