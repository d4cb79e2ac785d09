"""An occurrence's first step: run the gate, read the sources, list the tools, and freeze the plan."""

from dataclasses import dataclass, field

import msgspec

from warmcron.delivery import incidents
from warmcron.delivery.outbox import FINE
from warmcron.errors import WarmcronError
from warmcron.runs.cache import ttl_review
from warmcron.runs.lease import RunLease
from warmcron.runs.start import allowance, gate, opening, received, replay, survey
from warmcron.runs.start.survey import Survey
from warmcron.runs.state import Run
from warmcron.runs.tools import links
from warmcron.store.records import Occurrence, Outcome, ScheduleState
from warmcron.store.states import Reason, Status
from warmcron.store.transaction import Tx, digest
from warmcron.tools.tool import Tool
from warmcron.tools.toolset import operators_text


@dataclass(frozen=True)
class SetUpDone:
    """The result of `SetUp`: what was read, and either the session's tools or its end."""

    read: Survey
    tools: dict[str, Tool] = field(default_factory=dict)
    outcome: Outcome | None = None


async def set_up(lease: RunLease) -> SetUpDone | Outcome:
    """Run the gate, read the sources and list the tools. An `Outcome` ends the occurrence at no cost."""
    run, services = lease.run, lease.services
    with services.store.clock.move_on_at(run.deadline):
        read = await survey.take(lease)
        if isinstance(read, Outcome):
            return read
        if run.schedule.only_on_change and not run.progress.replays and (idle := read.idle_outcome()):
            return SetUpDone(read, outcome=idle)
        try:
            described = await services.toolbox.describe(run.definition.toolset)
        except WarmcronError as error:
            return SetUpDone(read, outcome=Outcome(Status.FAILED, Reason.TOOL_SETUP, str(error)))
        described = tuple(tool.masked(services.store.mask) for tool in described)
        return SetUpDone(read, opening.all_tools(run.definition, described))
    return Outcome(
        Status.FAILED,
        Reason.RUN_TIME,
        "Its time ran out before the gate, the sources and the tools were ready.",
    )


def freeze(tx: Tx, run: Run, done: SetUpDone) -> None:
    """Store what was read and, unless the session ends here, its tools, its plan and its first message."""
    survey.record(tx, run, done.read)
    if outcome := done.outcome or replay.lost(tx, run):
        run.end(tx, outcome)
        return
    definition, tools = run.definition, done.tools
    run.tools = tools
    run.plan = opening.plan_for(definition, tools, run.registry)
    run.plan = allowance.with_affordable_uses(run, run.cap_usd)
    if run.plans_cache:
        run.plan = ttl_review.with_chosen_ttls(tx, run)
    run.session.tools, run.session.plan = (
        tx.put_blob(msgspec.json.encode(tools)),
        tx.put_blob(run.plan.encoded),
    )
    due = tx.get(Occurrence, run.session.occurrence_id).scheduled_for
    memory = tx.get(ScheduleState, run.schedule.id).memory if "remember" in tools else ""
    gate_output = gate.shown(tx, run, done.read.gate_output) if done.read.gate_output else ""
    news = survey.shown(tx, run, done.read)
    if run.progress.replays:
        memory, gate_output, news = replay.shown(tx, run, memory, gate_output, news)
    now = due if run.progress.replays and run.session.trial else tx.now  # to be late would set it apart
    event = received.shown(tx, run, done.read.received)
    run.append(tx, opening.first_message(definition, due, now, memory, gate_output, news, event, tx.mask))
    links.note(tx, run, *operators_text(definition.toolset, run.schedule, definition.shared_text))
    log_frozen(tx, run)
    _report_left_out(tx, run)


def _report_left_out(tx: Tx, run: Run) -> None:
    reasons = {
        name: f"{name} is left out: {tool.left_out}." for name, tool in run.tools.items() if tool.left_out
    }
    for name, reason in reasons.items():
        tx.log("tool.left_out", run.session, "warning", tool=name, detail=reason)
    if run.session.trial:
        return
    if reasons:
        state = digest(" ".join(reasons).encode())[:12]
        text = "\n".join([f"{run.schedule.id} runs without some of its tools.", *reasons.values()])
    else:
        state, text = FINE, f"{run.schedule.id} has all of its tools again."
    audience, key = run.definition.audience, run.session.occurrence_id
    incidents.alert(tx, audience, "tools", state, text, cause=state, occurrence_id=key)


def log_frozen(tx: Tx, run: Run) -> None:
    tx.log(
        "context.frozen",
        run.session,
        model=run.plan.model,
        prefix_hash=run.plan.prefix_hash,
        epoch=run.progress.epoch,
        builder_version=run.plan.builder_version,
        breakpoints={each.place: each.ttl for each in run.plan.breakpoints},
    )
