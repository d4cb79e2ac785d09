"""Takes a turn's tool calls through permission, waits and order, until each is done or ready to run."""

from datetime import datetime
from enum import Enum, auto
from typing import assert_never

import msgspec

from warmcron.errors import abridged
from warmcron.runs import children, prompts
from warmcron.runs.start import replay
from warmcron.runs.state import Run
from warmcron.runs.tools import asking, finishing, outputs, permission, waits
from warmcron.runs.tools.own_tools import DELEGATE, FINISH, LOAD_SKILL, READ_OUTPUT, REMEMBER
from warmcron.store.records import Call, Wait
from warmcron.store.states import CallState, WaitKind, WaitState
from warmcron.store.transaction import Tx
from warmcron.tools.checks import needs_approval
from warmcron.tools.tool import Kind, Output

_LOGGED_CHARS = 500
_OLD_MEMORY = "This memory is not saved, since it would replace that of a later run."


class _Effect(Enum):
    READS = auto()
    DELEGATES = auto()
    CHANGES = auto()


def advance_calls(tx: Tx, run: Run) -> None:
    """Advance each tool call of the turn as far as it can go inside a transaction.

    A call that can change something runs alone, in its place in the turn. Neighbours that only read run side
    by side, and so do neighbours that delegate. Approvals are all asked for at once.
    """
    ahead: set[_Effect] = set()  # of the earlier calls that are not done
    for call in (each for each in run.calls if each.name != FINISH.name):
        effect = _effect(run, call)
        _prepare(tx, run, call)
        is_next = effect is None or not ahead or (ahead == {effect} and effect is not _Effect.CHANGES)
        if is_next and call.state is CallState.QUEUED:
            _begin(tx, run, call)
        if effect and call.state is not CallState.DONE:
            ahead.add(effect)
    if all(call.state is CallState.DONE or call.name == FINISH.name for call in run.calls):
        for call in run.calls:
            if call.state is not CallState.DONE and (objection := finishing.finish(tx, run, call)):
                _refuse(tx, run, call, objection)


def _effect(run: Run, call: Call) -> _Effect | None:
    """What a call does outside the journal, which decides what may run beside it. None for nothing."""
    tool = run.tools.get(call.name)
    if call.name == DELEGATE.name:
        return _Effect.DELEGATES
    if tool is None or tool.kind is Kind.RUNTIME:
        return None
    return _Effect.READS if tool.read_only else _Effect.CHANGES


def _prepare(tx: Tx, run: Run, call: Call) -> None:
    """Take a call through permission and waits. It is `QUEUED` if only its turn is lacking."""
    match call.state:
        case CallState.NEW:
            _permit(tx, run, call)
        case CallState.WAITING if call.wait_id:
            _apply_answer(tx, run, call, tx.get(Wait, call.wait_id))
        case CallState.WAITING if (report := children.report(tx, run, call)) is not None:
            complete(tx, run, call, Output(report))
        case CallState.STARTED if (tool := run.tools.get(call.name)) and tool.idempotent:
            call.state = CallState.QUEUED
        case CallState.STARTED:
            complete(tx, run, call, Output(prompts.UNKNOWN_OUTCOME, True), "tool.call.unknown")


def _permit(tx: Tx, run: Run, call: Call) -> None:
    """Check a new call against the limit and the permissions, and ask for approval if it needs that."""
    if run.progress.tool_calls >= run.schedule.limits.tool_calls:
        _refuse(tx, run, call, "The limit of tool calls is reached.")
        return
    run.progress.tool_calls += 1
    if refusal := permission.refusal(run, call):
        _refuse(tx, run, call, refusal)
    elif tx.now < run.deadline and needs_approval(run.definition.toolset, run.tools[call.name], call.input):
        _open_wait(
            tx, run, call, WaitKind.APPROVAL, waits.approval_expiry(run.definition, tx.now, run.deadline)
        )
    else:
        call.state = CallState.QUEUED


def _begin(tx: Tx, run: Run, call: Call) -> None:
    """Begin a call whose turn has come. The runtime's own tools run here, inside the transaction."""
    tool = run.tools[call.name]
    if tx.now >= run.deadline:
        _refuse(tx, run, call, "The run's time is up.")
    elif tool.kind is Kind.DEVICE:
        _open_wait(tx, run, call, WaitKind.DEVICE, min(tx.now + tool.timeout, run.deadline))
    elif tool.kind is Kind.LOCAL:
        call.state = CallState.READY
    else:
        log_start(tx, run, call)
        if call.name != DELEGATE.name:
            complete(tx, run, call, _run_own_tool(tx, run, call))
        elif objection := children.spawn(tx, run, call):
            _refuse(tx, run, call, objection)
        else:
            call.state = CallState.WAITING


def _run_own_tool(tx: Tx, run: Run, call: Call) -> Output:
    """Run `read_output`, `remember` or `load_skill`."""
    match call.name:
        case READ_OUTPUT.name:
            return outputs.read_kept(tx, run, call.input["id"], int(call.input["offset"]))
        case REMEMBER.name:
            if replay.has_old_memory(tx, run):
                tx.log("memory.discarded", run.session, "warning", detail=_OLD_MEMORY)
            else:
                run.progress.memory = tx.mask(call.input["text"])
            return Output("Noted.")
    assert call.name == LOAD_SKILL
    skill = next(each for each in run.definition.toolset.skills if each.name == call.input["name"])
    if skill.allowed_tools is not None:
        run.progress.skill = skill.name
    return Output(outputs.bounded(tx, run, skill.body))


def _open_wait(tx: Tx, run: Run, call: Call, kind: WaitKind, expires_at: datetime) -> None:
    call.wait_id = asking.open_wait(tx, run, call, kind, expires_at).id
    call.state = CallState.WAITING


def _apply_answer(tx: Tx, run: Run, call: Call, wait: Wait) -> None:
    """Apply the state of an approval request or a device call to the tool call that waits for it."""
    waits.expire_if_due(tx, run.session, wait)
    match wait.state:
        case WaitState.OPEN:
            pass
        case WaitState.APPROVED:
            call.state = CallState.QUEUED
        case WaitState.REPLIED:
            complete(tx, run, call, Output(outputs.bounded(tx, run, wait.answer)))
        case WaitState.DENIED:
            _refuse(tx, run, call, f"The operator denied this call. {wait.answer}".strip())
        case WaitState.EXPIRED | WaitState.WITHDRAWN:
            if wait.kind is WaitKind.APPROVAL:
                _refuse(tx, run, call, "The request for approval expired, so the call is denied.")
            else:
                complete(tx, run, call, Output(f"The {wait.kind} did not answer in time.", is_error=True))
        case state:
            assert_never(state)


def _refuse(tx: Tx, run: Run, call: Call, why: str) -> None:
    complete(tx, run, call, Output(outputs.bounded(tx, run, why), True), "tool.call.refused")


def complete(
    tx: Tx, run: Run, call: Call, output: Output, event: str = "tool.call.completed", **fields: object
) -> None:
    """Give a call its result, and log that."""
    if output.is_error:
        fields["error"] = abridged(output.text, _LOGGED_CHARS)
    level = "warning" if output.is_error else "info"
    tx.log(
        event, run.session, level, tool=call.name, is_error=output.is_error, chars=len(output.text), **fields
    )
    call.state, call.result, call.is_error = CallState.DONE, output.text, output.is_error


def log_start(tx: Tx, run: Run, call: Call) -> None:
    text = msgspec.json.encode(call.input).decode()
    shown = call.input if len(text) <= _LOGGED_CHARS else f"{tx.mask(text)[:_LOGGED_CHARS]}..."
    tx.log("tool.call.started", run.session, tool=call.name, input=shown)
