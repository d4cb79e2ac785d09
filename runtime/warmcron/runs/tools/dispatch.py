"""Takes a turn's tool calls through permission, waits and execution to their results."""

from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto

import anyio
import msgspec

from warmcron.runs import children, prompts
from warmcron.runs.actions import Park, RunTools
from warmcron.runs.lease import RunLease
from warmcron.runs.model import drafts
from warmcron.runs.state import Run
from warmcron.runs.tools import finishing, links, outputs, permission, waits
from warmcron.runs.tools.own_tools import DELEGATE, FINISH, LOAD_SKILL, READ_OUTPUT, REMEMBER
from warmcron.store.records import Call, Wait
from warmcron.store.states import CallState, Pause, WaitState
from warmcron.store.transaction import Tx
from warmcron.tools.checks import needs_approval
from warmcron.tools.tool import Kind, Output

_LOGGED_CHARS = 500
_STOPPED = Output("The run's time ran out, so this call was stopped. It may have had effects.", is_error=True)


@dataclass(frozen=True)
class ToolsRan:
    """The result of `RunTools`: the outputs that are not yet stored."""

    results: list[tuple[Call, Output]]
    began: datetime


class _Effect(Enum):
    READS = auto()
    DELEGATES = auto()
    CHANGES = auto()


def settle(tx: Tx, run: Run) -> list[Call]:
    """Advance each tool call of the turn as far as it can go inside a transaction, and return them all.

    A call that can change something runs alone, in its place in the turn. Neighbours that only read run side
    by side, and so do neighbours that delegate. Approvals are all asked for at once.
    """
    if not run.messages or "tool_use" not in run.messages[-1].types:
        return []
    calls = sorted(tx.having(Call, "session_id", run.session.id), key=lambda call: call.position)
    ahead: set[_Effect] = set()  # of the earlier calls that are not done
    for index, call in enumerate(calls):
        if call.name != FINISH.name:
            effect = _effect(run, call)
            is_next = effect is None or not ahead or (ahead == {effect} and effect is not _Effect.CHANGES)
            calls[index] = call = _settle(tx, run, call, is_next)
            if effect and call.state is not CallState.DONE:
                ahead.add(effect)
    if all(call.state is CallState.DONE or call.name == FINISH.name for call in calls):
        for index, call in enumerate(calls):
            if call.state is not CallState.DONE and (objection := finishing.finish(tx, run, call, calls)):
                calls[index] = _refuse(tx, run, call, objection)
    return calls


def next_action(tx: Tx, run: Run, calls: list[Call]) -> RunTools | Park | None:
    """Start the ready tool calls, or park for the waiting ones. Returns None once all calls are done."""
    if ready := [call for call in calls if call.state is CallState.READY]:
        tx.update_all(Call, [{"key": call.id, "state": CallState.STARTED} for call in ready])
        for call in ready:
            tx.log("tool.call.started", run.session, tool=call.name, input=_logged_input(tx, call))
        longest = max(run.tools[call.name].timeout for call in ready)
        alone = all(call.state not in (CallState.WAITING, CallState.QUEUED) for call in calls)
        # An approved call stays on record as a wait for approval, since the cache planner learns by kind.
        pause = Pause.APPROVAL if run.session.pause is Pause.APPROVAL else Pause.TOOLS
        run.update(tx, pause=pause, pause_ends_by=tx.now + longest if alone else None)
        links.note_inputs(tx, run, ready)
        return RunTools(ready, links.toolsets_for(tx, run, ready))
    if waiting := [call for call in calls if call.state is CallState.WAITING]:
        return _park(tx, run, waiting)
    return None


def _effect(run: Run, call: Call) -> _Effect | None:
    """What a call does outside the journal, which decides what may run beside it. None for nothing."""
    tool = run.tools.get(call.name)
    if call.name == DELEGATE.name:
        return _Effect.DELEGATES
    if tool is None or tool.kind is Kind.RUNTIME:
        return None
    return _Effect.READS if tool.read_only else _Effect.CHANGES


def _settle(tx: Tx, run: Run, call: Call, is_next: bool) -> Call:
    call = _prepare(tx, run, call)
    if is_next and call.state in (CallState.READY, CallState.QUEUED):
        return _begin(tx, run, call)
    return tx.update(call, state=CallState.QUEUED) if call.state is CallState.READY else call


def _prepare(tx: Tx, run: Run, call: Call) -> Call:
    """Take a call through permission and waits. It is `READY` if only its turn is lacking."""
    match call.state:
        case CallState.NEW:
            return _permit(tx, run, call)
        case CallState.WAITING if call.wait_id:
            return _apply_answer(
                tx, run, call, waits.expire_if_due(tx, run.session, tx.get(Wait, call.wait_id))
            )
        case CallState.WAITING:
            report = children.report(tx, run, call)
            return call if report is None else _complete(tx, run, call, Output(report))
        case CallState.STARTED if run.tools[call.name].idempotent:
            return replace(call, state=CallState.READY)
        case CallState.STARTED:
            return _complete(tx, run, call, Output(prompts.UNKNOWN_OUTCOME, True), "tool.call.unknown")
    return call


def _permit(tx: Tx, run: Run, call: Call) -> Call:
    """Check a new call against the limit and the permissions, and ask for approval if it needs that."""
    if run.session.tool_calls >= run.schedule.limits.tool_calls:
        return _refuse(tx, run, call, "The limit of tool calls is reached.")
    run.update(tx, tool_calls=run.session.tool_calls + 1)
    if refusal := permission.refusal(run, call):
        return _refuse(tx, run, call, refusal)
    if tx.now < run.deadline and needs_approval(run.definition.toolset, run.tools[call.name], call.input):
        expiry = waits.approval_expiry(run.definition, tx.now, run.deadline)
        return _open_wait(tx, run, call, Pause.APPROVAL, expiry)
    return replace(call, state=CallState.READY)


def _begin(tx: Tx, run: Run, call: Call) -> Call:
    """Begin a call whose turn has come. The runtime's own tools run here, inside the transaction."""
    tool = run.tools[call.name]
    if tx.now >= run.deadline:
        return _refuse(tx, run, call, "The run's time is up.")
    if tool.kind is Kind.DEVICE:
        return _open_wait(tx, run, call, Pause.DEVICE, min(tx.now + tool.timeout, run.deadline))
    if tool.kind is Kind.LOCAL:
        return replace(call, state=CallState.READY)
    tx.log("tool.call.started", run.session, tool=call.name, input=_logged_input(tx, call))
    if call.name != DELEGATE.name:
        return _complete(tx, run, call, _run_own_tool(tx, run, call))
    if objection := children.spawn(tx, run, call):
        return _refuse(tx, run, call, objection)
    return tx.update(call, state=CallState.WAITING)


def _run_own_tool(tx: Tx, run: Run, call: Call) -> Output:
    """Run `read_output`, `remember` or `load_skill`."""
    match call.name:
        case READ_OUTPUT.name:
            return outputs.read_on(tx, run, call.input["id"], int(call.input["offset"]))
        case REMEMBER.name:
            run.update(tx, memory=tx.mask(call.input["text"]))
            return Output("Noted.")
    assert call.name == LOAD_SKILL
    skill = next(each for each in run.definition.toolset.skills if each.name == call.input["name"])
    if skill.allowed_tools is not None:
        run.update(tx, skill=skill.name)
    return Output(outputs.bounded(tx, run, skill.body))


def _open_wait(tx: Tx, run: Run, call: Call, kind: Pause, expires_at: datetime) -> Call:
    wait = waits.open_wait(tx, run.session, run.definition, call, kind, expires_at)
    return tx.update(call, state=CallState.WAITING, wait_id=wait.id)


def _apply_answer(tx: Tx, run: Run, call: Call, wait: Wait) -> Call:
    """Apply the state of an approval request or a device call to the tool call that waits for it."""
    match wait.state:
        case WaitState.OPEN:
            return call
        case WaitState.APPROVED:
            return replace(call, state=CallState.READY)
        case WaitState.REPLIED:
            return _complete(tx, run, call, Output(outputs.bounded(tx, run, wait.answer)))
        case WaitState.DENIED:
            return _refuse(tx, run, call, f"The operator denied this call. {wait.answer}".strip())
    if wait.kind is Pause.DEVICE:
        return _complete(tx, run, call, Output("The device did not answer in time.", is_error=True))
    return _refuse(tx, run, call, "The request for approval expired, so the call is denied.")


def _park(tx: Tx, run: Run, waiting: list[Call]) -> Park:
    """The wait for a turn's approvals, devices and children. The run wakes when any request expires."""
    requests = [tx.get(Wait, call.wait_id) for call in waiting if call.wait_id]
    ends = [wait.expires_at for wait in requests]
    wake_at = min(ends, default=None)
    if len(requests) < len(waiting):
        ends.append(children.last_deadline(tx, run))
    drafts.lower_hold(tx, run)
    on = requests[0].kind if requests else Pause.CHILDREN
    tx.log("run.parked", run.session, on=on, until=max(ends).isoformat())
    return Park(on, wake_at, max(ends))


async def run_tools(lease: RunLease, action: RunTools) -> ToolsRan:
    """Run the calls side by side. Each result is stored as it comes, the last one with the next intent."""
    calls, toolsets = action.calls, action.toolsets
    run, services = lease.run, lease.services
    clock, began = services.store.clock, services.store.clock.now()
    unstored = {call.id: (call, _STOPPED) for call in calls}
    running = set(unstored)

    async def execute(call: Call) -> None:
        output = await services.toolbox.call(toolsets[call.id], run.tools[call.name], call.input)
        running.remove(call.id)
        unstored[call.id] = call, output
        if running:
            ran = ToolsRan([unstored[call.id]], began)
            await lease.commit(lambda tx, run: store(tx, run, ran))
            del unstored[call.id]

    with clock.move_on_at(run.deadline):
        async with anyio.create_task_group() as group:
            for call in calls:
                group.start_soon(execute, call)
    return ToolsRan(list(unstored.values()), began)


def store(tx: Tx, run: Run, ran: ToolsRan) -> None:
    """Store tool results, masked and cut, and note the links on fetched pages."""
    seconds = round((tx.now - ran.began).total_seconds(), 3)
    for call, output in ran.results:
        if not output.is_error:
            links.note_page(tx, run, call, output.text)
        _complete(
            tx, run, call, Output(outputs.bounded(tx, run, output.text), output.is_error), seconds=seconds
        )


def _refuse(tx: Tx, run: Run, call: Call, why: str) -> Call:
    return _complete(tx, run, call, Output(outputs.bounded(tx, run, why), True), "tool.call.refused")


def _complete(
    tx: Tx, run: Run, call: Call, output: Output, event: str = "tool.call.completed", **fields: object
) -> Call:
    if output.is_error:
        fields["error"] = output.text[:_LOGGED_CHARS]
    level = "warning" if output.is_error else "info"
    tx.log(
        event, run.session, level, tool=call.name, is_error=output.is_error, chars=len(output.text), **fields
    )
    return tx.update(call, state=CallState.DONE, result=output.text, is_error=output.is_error)


def _logged_input(tx: Tx, call: Call) -> object:
    text = msgspec.json.encode(call.input).decode()
    return call.input if len(text) <= _LOGGED_CHARS else f"{tx.mask(text)[:_LOGGED_CHARS]}..."
