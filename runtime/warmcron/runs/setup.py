"""An occurrence's first step: ask the gate, list the tools, and freeze the plan."""

from functools import partial

import msgspec

from warmcron.delivery.outbox import FINE, alert_on_change
from warmcron.errors import WarmcronError
from warmcron.runs import opening, outputs
from warmcron.runs.journal import Journal, Record
from warmcron.runs.run import Run
from warmcron.runs.warmth import ttl_review
from warmcron.store.records import Occurrence, ScheduleState
from warmcron.store.states import Reason, Status
from warmcron.store.transaction import Tx, digest
from warmcron.tools.tool import Tool

_GATE_ERROR_CHARS = 500


async def set_up(journal: Journal) -> Record:
    run, services = journal.run, journal.services
    with services.store.clock.move_on_at(run.deadline):
        gate_output = await _ask_gate(journal) if run.schedule.gate else ""
        if not isinstance(gate_output, str):
            return gate_output
        try:
            described = await services.toolbox.describe(run.definition.kit)
        except WarmcronError as error:
            return _end(Status.FAILED, Reason.TOOL_SETUP, str(error))
        described = tuple(tool.masked(services.store.mask) for tool in described)
        return partial(_freeze, opening.all_tools(run.definition, described), gate_output)
    return _end(Status.FAILED, Reason.RUN_TIME, "Its time ran out before the gate and the tools were ready.")


async def _ask_gate(journal: Journal) -> str | Record:
    """The gate's output, or the end of the run."""
    schedule, store = journal.run.schedule, journal.services.store
    gate = await journal.services.toolbox.run_gate(journal.run.definition.kit)
    if gate.exit_status == 1:
        return _end(Status.SKIPPED, Reason.GATE, "The gate found nothing to do.")
    if gate.exit_status != 0:
        how = "did not finish" if gate.exit_status is None else f"exited with {gate.exit_status}"
        said = store.mask(gate.error).strip()[-_GATE_ERROR_CHARS:]
        return _end(Status.FAILED, Reason.GATE_FAILED, f"The gate {how}. {said}".strip())
    if schedule.only_on_change:
        state = await store.read(lambda tx: tx.get(ScheduleState, schedule.id))
        if state.gate_digest == digest(gate.output.encode()):
            return _end(
                Status.SKIPPED, Reason.UNCHANGED, "The gate's output is the same as at the last success."
            )
    return gate.output


def _end(status: Status, reason: Reason, detail: str) -> Record:
    return lambda tx, run: run.end(tx, status, reason, detail)


def _freeze(tools: dict[str, Tool], gate_output: str, tx: Tx, run: Run) -> None:
    run.tools = tools
    run.plan = opening.plan_for(run.definition, tools, run.registry)
    if run.plans_cache:
        run.plan = ttl_review.with_chosen_ttls(tx, run)
    run.update(
        tx,
        tools=tx.keep(msgspec.json.encode(tools)),
        plan=tx.keep(run.plan.encoded),
        gate_digest=digest(gate_output.encode()),
    )
    due = tx.get(Occurrence, run.session.occurrence_id).scheduled_for
    memory = tx.get(ScheduleState, run.schedule.id).memory if "remember" in tools else ""
    shown = outputs.bounded(tx, run, gate_output)
    run.append(tx, opening.first_message(run.schedule, due, tx.now, memory, shown))
    log_frozen(tx, run)
    _report_left_out(tx, run)


def _report_left_out(tx: Tx, run: Run) -> None:
    reasons = {
        name: f"{name} is left out: {tool.left_out}." for name, tool in run.tools.items() if tool.left_out
    }
    for name, reason in reasons.items():
        tx.log("tool.left_out", run.session, "warning", tool=name, detail=reason)
    if reasons:
        state = digest(" ".join(reasons).encode())[:12]
        text = "\n".join([f"{run.schedule.id} runs without some of its tools.", *reasons.values()])
    else:
        state, text = FINE, f"{run.schedule.id} has all of its tools again."
    alert_on_change(
        tx, run.definition.audience, "tools", state, text, occurrence_id=run.session.occurrence_id
    )


def log_frozen(tx: Tx, run: Run) -> None:
    tx.log(
        "context.frozen",
        run.session,
        model=run.plan.model,
        prefix_hash=run.plan.prefix_hash,
        epoch=run.session.epoch,
        builder_version=run.plan.builder_version,
        breakpoints={each.place: each.ttl for each in run.plan.breakpoints},
    )
