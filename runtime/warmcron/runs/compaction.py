"""Replaces a long history by the model's own summary, in a new epoch."""

from collections.abc import Sequence

from warmcron.context.transcript import Message, text_block
from warmcron.runs import drafts, sizing, wording
from warmcron.runs.run import Run
from warmcron.store.records import Call
from warmcron.store.transaction import Tx, digest

_NEAR = 0.8  # of the window or the cheapest price tier; leaves room for the summary and one more turn
_WORTH_IT = 0.3  # of the context is history; below this a summary frees too little
_LEAST_CALLS_LEFT = 3  # a run that is about to end cannot earn the summary's price back


def is_due(run: Run, calls: Sequence[Call]) -> bool:
    if (
        not calls
        or run.awaits_server_tool
        or run.model_call_limit - run.session.model_calls < _LEAST_CALLS_LEFT
    ):
        return False
    window = run.model.context_window
    window -= min(drafts.most_tokens(run), window // 4)
    owed = sum(len(call.result) for call in calls)
    tokens = sizing.likely_tokens(run, run.messages) + sizing.usual_tokens(owed)
    if tokens < _NEAR * min(window, run.model.tiers[0].up_to or window):
        return False
    history = sum(message.size for message in run.messages[1:]) + owed
    return history >= _WORTH_IT * (history + run.plan.prefix_size + run.messages[0].size)


def start_epoch(tx: Tx, run: Run, summary: str) -> None:
    """No thinking block crosses over, since each is bound to the messages before it."""
    old = run.messages
    run.messages = ()
    run.update(
        tx,
        epoch=run.session.epoch + 1,
        compacting=False,
        counted_messages=0,
        counted_tokens=sizing.prefix_tokens(tx, run),
        ping_at=None,
    )
    run.append(tx, old[0], Message.of("user", [text_block(wording.resumed_from(summary))]))
    tx.log(
        "context.rewritten",
        run.session,
        action="compact",
        position=1,
        epoch=run.session.epoch,
        old_hash=_hash(old),
        new_hash=_hash(run.messages),
    )


def _hash(messages: Sequence[Message]) -> str:
    return digest(b"\n".join(message.stored() for message in messages))
