"""Runs the tool calls that are ready: their intent, their execution, and their results."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial

import anyio

from warmcron.runs.actions import RunTools
from warmcron.runs.lease import RunLease
from warmcron.runs.state import Run
from warmcron.runs.tools import dispatch, links, media, outputs
from warmcron.store.records import Call
from warmcron.store.states import CallState, WaitKind
from warmcron.store.transaction import Tx
from warmcron.tools.marks import note
from warmcron.tools.media.converter import Shown
from warmcron.tools.tool import Output

_STOPPED = Shown("The run's time ran out, so this call was stopped. It may have had effects.", is_error=True)
_UNCONVERTED = note("The run's time ran out before this result's images and PDFs could be shown.")


@dataclass(frozen=True)
class ToolsRan:
    """The result of `RunTools`: the outputs that are not yet stored, by their calls' positions."""

    outputs: dict[int, Shown]
    began: datetime


def start(tx: Tx, run: Run, action: RunTools) -> None:
    """Record that the calls are started, and how long they can take."""
    session = run.session
    for call in action.calls:
        call.state = CallState.STARTED
        dispatch.log_start(tx, run, call)
    longest = max(run.tools[call.name].timeout for call in action.calls)
    alone = all(call.state not in (CallState.WAITING, CallState.QUEUED) for call in run.calls)
    session.wait_ends_by = tx.now + longest if alone else None
    # An approved call stays on record as a wait for approval, since the cache planner learns by kind.
    if session.waits_for is not WaitKind.APPROVAL:
        session.waits_for = WaitKind.TOOLS
    links.note_inputs(tx, run, action.calls)
    run.shown_urls = links.shown_among(tx, run, action.calls)


async def run_tools(lease: RunLease, action: RunTools) -> ToolsRan:
    """Run the calls side by side. Each result is stored as it comes, the last one with the next intent."""
    run, services = lease.run, lease.services
    clock, began = services.store.clock, services.store.clock.now()
    unstored = {call.position: _STOPPED for call in action.calls}
    running = set(unstored)
    fitting = anyio.Lock()  # each result's images and PDFs get the room that those before have left

    async def store(call: Call, shown: Shown) -> None:
        running.remove(call.position)
        unstored[call.position] = shown
        if running:
            await lease.commit(partial(record, ToolsRan({call.position: shown}, began)))
            del unstored[call.position]

    async def execute(call: Call) -> None:
        output = await services.toolbox.call(links.toolset_for(run, call), run.tools[call.name], call.input)
        if not output.attachments:
            await store(call, Shown(output.text, output.is_error))
            return
        unstored[call.position] = Shown(f"{_UNCONVERTED}\n{output.text}", output.is_error)
        async with output.held(), fitting:
            await store(call, await media.show(lease, output))

    with clock.move_on_at(run.deadline):
        async with anyio.create_task_group() as group:
            for call in action.calls:
                group.start_soon(execute, call)
    return ToolsRan(unstored, began)


def record(ran: ToolsRan, tx: Tx, run: Run) -> None:
    """Store tool results, masked and cut, and note the links on fetched pages."""
    seconds = round((tx.now - ran.began).total_seconds(), 3)
    for position, output in ran.outputs.items():
        call = run.calls[position]
        if not output.is_error:
            links.note_page(tx, run, call, output.text)
        shown = Output(outputs.bounded(tx, run, output.text), output.is_error)
        call.media = media.keep(tx, run, output)
        labels = {} if output.pieces is None else {"media": [each.label for each in call.media]}
        dispatch.complete(tx, run, call, shown, "tool.call.completed", seconds=seconds, **labels)
