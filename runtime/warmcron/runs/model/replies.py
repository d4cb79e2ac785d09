"""Acts on a model's reply, according to its stop reason."""

from typing import Any

from warmcron.config.schedule import DEFAULT_MAX_TOKENS
from warmcron.context.transcript import THINKING, Message, text_block, text_of, tool_uses
from warmcron.providers.provider import Reply, Stop
from warmcron.runs import prompts
from warmcron.runs.model import drafts, rewrites, sizing
from warmcron.runs.state import Run
from warmcron.runs.tools import finishing
from warmcron.runs.tools.own_tools import FINISH, REMEMBER
from warmcron.store.records import Limit, Outcome
from warmcron.store.states import Reason, Status
from warmcron.store.transaction import Tx
from warmcron.tools.checks import input_problem
from warmcron.tools.tool import Output

Blocks = list[dict[str, Any]]

_COMPLETE = (Stop.END_TURN, Stop.STOP_SEQUENCE, Stop.TOOL_USE)
_CUT_OFF = (Stop.MAX_TOKENS, Stop.SERVER_TIMEOUT)
_DISCARDED = (Stop.REFUSAL, Stop.SCHEMA_FAILED)
_CUT_OFFS_BEFORE_WRAP_UP = 3
_STALE_FILES = "The last turn's tool calls were not run, so an attached file may be out of date."
_MORE_ROOM = 4  # times `max_tokens`, after a reply is cut off


def take(tx: Tx, run: Run, reply: Reply, unpriced: str | None) -> None:
    """Add a reply to the transcript, and open its tool calls, end the run or prepare another request."""
    progress, stop = run.progress, reply.stop_reason
    blocks = [] if stop in _DISCARDED else _sendable(reply)
    _append_reply(tx, run, reply, blocks)
    if run.session.outcome:
        return
    if unpriced:
        run.end(tx, run.failed(Reason.UNPRICED, unpriced))
    elif stop == Stop.REFUSAL:
        detail = f"The model refused: {reply.refusal or 'no reason given'}"
        run.end(tx, Outcome(Status.FAILED, Reason.REFUSAL, detail))
    elif progress.wrap_up:
        _take_wrap_up(tx, run, progress.wrap_up, blocks)
    elif stop in (Stop.PAUSE_TURN, Stop.SCHEMA_FAILED):
        pass  # the next request lets the server go on, or try again
    elif stop == Stop.CONTEXT_WINDOW:
        run.end(tx, run.cut_short(Reason.CONTEXT_WINDOW, "The context window is full."))
    elif stop not in (*_COMPLETE, *_CUT_OFF):
        detail = f"The model stopped for a reason that this version does not know: {stop}."
        run.end(tx, run.failed(Reason.UNEXPECTED_STOP, detail))
    elif progress.compacting:
        _take_summary(tx, run, reply, blocks)
    elif stop in _CUT_OFF:
        _take_cut_off(tx, run, reply, blocks)
    else:
        _take_turn(tx, run, reply, blocks)


def _sendable(reply: Reply) -> Blocks:
    """The reply's content, without the blocks that the API would refuse in a later request."""
    # Blank text is refused, but a thinking block is bound to everything before it.
    bound = max((at for at, block in enumerate(reply.content) if block["type"] in THINKING), default=0)
    blocks = [
        block
        for at, block in enumerate(reply.content)
        if block["type"] != "text" or (block["text"] if at < bound else block["text"].strip())
    ]
    if reply.stop_reason in _CUT_OFF:
        # A turn cannot end in the middle of thinking, or on a server-side call without its result.
        while blocks and blocks[-1]["type"] in (*THINKING, "server_tool_use"):
            blocks.pop()
    says_nothing = all(block["type"] in THINKING or block.get("text", "").isspace() for block in blocks)
    return [] if says_nothing else blocks


def _append_reply(tx: Tx, run: Run, reply: Reply, blocks: Blocks) -> None:
    """Append a reply to the transcript, and update the session's counts of calls and tokens."""
    message = Message.of("assistant", blocks)
    if blocks:
        run.append(tx, message)
    tokens, streaks = run.session.tokens, run.session.streaks
    if prompt := reply.first_pass.prompt or (reply.usage.total.prompt if reply.usage else 0):
        tokens.total = prompt + (sizing.reply_tokens(reply, message) if blocks else 0)
        tokens.messages = len(run.messages)
    if not (run.progress.compacting and reply.stop_reason in _COMPLETE):
        run.progress.model_calls += 1
    streaks.crashes, streaks.retries, streaks.failing_since, streaks.unreadable = 0, 0, None, False


def _take_turn(tx: Tx, run: Run, reply: Reply, blocks: Blocks) -> None:
    """Handle a complete reply: open its tool calls, end with its text, or ask once more if it is empty."""
    streaks = run.session.streaks
    if uses := tool_uses(blocks):
        garbled = Output("The input of this call is not a JSON object.", is_error=True)
        run.open_calls(dict.fromkeys(reply.garbled, garbled))
        if any(use["name"] != FINISH.name for use in uses):
            streaks.empty_replies = streaks.cut_off_replies = 0
    elif text := _final_text(reply.content):
        if objection := finishing.finish_with_text(tx, run, text):
            _reject(tx, run, blocks, objection)
    elif streaks.empty_replies:
        finishing.fail_as_empty(tx, run)
    else:
        streaks.empty_replies = 1
        _reject(tx, run, blocks, prompts.EMPTY_REPLY)


def _take_cut_off(tx: Tx, run: Run, reply: Reply, blocks: Blocks) -> None:
    """Ask for a cut-off reply again, with a higher `max_tokens` if only the default was in its way."""
    assert run.last_call
    had, model, progress = run.last_call.max_tokens, run.model, run.progress
    more = min(had * _MORE_ROOM, model.max_output_tokens, model.context_window // 2)
    is_default = run.schedule.max_tokens is None and had == drafts.most_tokens(run)
    was_refused = progress.max_tokens == DEFAULT_MAX_TOKENS
    if grows := is_default and not was_refused and reply.stop_reason == Stop.MAX_TOKENS and more > had:
        progress.max_tokens = more
    _reject(tx, run, blocks, prompts.REDO_WITH_ROOM if grows else prompts.REDO_BRIEFLY)
    run.session.streaks.cut_off_replies += 1
    if run.session.streaks.cut_off_replies >= _CUT_OFFS_BEFORE_WRAP_UP:
        progress.stuck = Limit(Reason.MAX_TOKENS, "Replies keep running into the output limit.")


def _take_summary(tx: Tx, run: Run, reply: Reply, blocks: Blocks) -> None:
    if reply.stop_reason in _COMPLETE and not tool_uses(blocks) and (summary := text_of(blocks)):
        rewrites.replace_with_summary(tx, run, summary)
    else:
        _reject(tx, run, blocks, "A summary was due.")
        run.progress.compacting = False
        run.progress.stuck = Limit(
            Reason.CONTEXT_WINDOW, "The context is nearly full and was not summarised."
        )


def _take_wrap_up(tx: Tx, run: Run, limit: Limit, blocks: Blocks) -> None:
    inputs = {use["name"]: use["input"] for use in tool_uses(blocks)}
    valid = {
        tool.name: inputs[tool.name]
        for tool in (FINISH, REMEMBER)
        if tool.name in inputs and tool.name in run.tools and not input_problem(tool, inputs[tool.name])
    }
    if REMEMBER.name in valid:
        run.progress.memory = tx.mask(valid[REMEMBER.name]["text"])
    said = valid.get(FINISH.name, {})
    answer = said.get("text", "").strip() or (text_of(blocks) if set(inputs) <= set(valid) else "")
    result = None if said.get("status") == "quiet" else answer or run.notes()
    if said.get("files") and said["status"] != "quiet" and set(inputs) - set(valid):
        result = f"{result or ''}\n\n{_STALE_FILES}".lstrip()
    finishing.wrap_up(tx, run, Outcome(Status.PARTIAL, limit.reason, limit.detail, result), said)


def _reject(tx: Tx, run: Run, blocks: Blocks, why: str) -> None:
    """Tell the model why its reply was not acted on, as an error for each tool call or else as text."""
    if uses := tool_uses(blocks):
        run.open_calls({use["id"]: Output(why, is_error=True) for use in uses})
    elif not run.awaits_server_tool:
        run.append(tx, Message.of("user", [text_block(why)]))


def _final_text(blocks: Blocks) -> str:
    """The text after the last server-side result, or all the text if none follows.

    Text before that result only says what the model is about to do.
    """
    results = [at for at, block in enumerate(blocks) if block["type"].endswith("_tool_result")]
    return text_of(blocks[results[-1] :] if results else blocks) or text_of(blocks)
