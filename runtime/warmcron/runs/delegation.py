"""The delegation manager: starts children on the parent's prefix, and reports how they ended."""

from dataclasses import replace
from datetime import datetime, timedelta
from decimal import ROUND_DOWN, Decimal

from warmcron.budget import tracker
from warmcron.context.plan import Plan
from warmcron.context.transcript import Message, text_block
from warmcron.money import exact
from warmcron.runs import opening, outputs, permission, sizing, wording
from warmcron.runs.own_tools import ALWAYS_ALLOWED, DELEGATE, MAX_CHILDREN, REMEMBER
from warmcron.runs.run import Run
from warmcron.runs.setup import log_frozen
from warmcron.runs.status import live_children
from warmcron.store.records import Call, Session, new_id
from warmcron.store.states import LIVE, Source, Ttl
from warmcron.store.transaction import Topic, Tx
from warmcron.tools.tool import Kind

_SMALLEST_SHARE = Decimal("0.000001")


def spawn(tx: Tx, parent: Run, call: Call) -> str | None:
    """Queue one child for each task, or return why none was started."""
    tasks = call.input["tasks"]
    siblings = live_children(tx, parent.session)
    if len(siblings) + len(tasks) > MAX_CHILDREN:
        return f"At most {MAX_CHILDREN} children work at once. Delegate these tasks in a later turn."
    inherited = _inheritable(parent)
    wanted = {name for task in tasks for name in task.get("tools", ())}
    if beyond := sorted(wanted - {*inherited, *ALWAYS_ALLOWED}):
        return f"A child may not use {', '.join(beyond)}. It can have: {', '.join(inherited) or 'no tools'}."

    share = _share(tx, parent)
    for index, task in enumerate(tasks):
        allowed = tuple(name for name in inherited if name in task.get("tools", inherited))
        _start(tx, parent, call, index, task["objective"], allowed, share)
    tx.ring(Topic.RUNS)
    return None


def report(tx: Tx, parent: Run, call: Call) -> str | None:
    """Every child's outcome, in the order of the tasks, once all have ended."""
    children = [
        each for each in tx.having(Session, "parent_id", parent.session.id) if each.call_id == call.id
    ]
    if any(child.status in LIVE for child in children):
        return None
    parts = []
    for number, child in enumerate(sorted(children, key=lambda each: each.created_at), 1):
        assert child.outcome
        why = f" ({child.outcome.reason}): {child.outcome.detail}" if child.outcome.reason else ""
        result = outputs.bounded(tx, parent, child.outcome.result or "", outputs.PAGE_CHARS // len(children))
        parts.append(f"Task {number}: {child.status}{why}\n{wording.quoted('result', result)}")
    return "\n\n".join(parts)


def last_deadline(tx: Tx, parent: Run) -> datetime:
    """When the children will have ended, unless they must queue for a worker."""
    limit = timedelta(seconds=parent.definition.delegation.child_wall_seconds)
    return max(
        ((child.started_at or tx.now) + limit for child in live_children(tx, parent.session)), default=tx.now
    )


def _inheritable(parent: Run) -> list[str]:
    barred = {*ALWAYS_ALLOWED, REMEMBER.name}
    if len(parent.session.lineage) + 1 >= parent.definition.delegation.max_depth:
        barred.add(DELEGATE.name)
    return [name for name in permission.callable_tools(parent) if name not in barred]


def _share(tx: Tx, parent: Run) -> Decimal:
    """An equal part of what the parent has left beyond its wrap-up, with one part kept for its own work."""
    turn = tx.having(Call, "session_id", parent.session.id)
    asked = [call.input.get("tasks") for call in turn if call.name == DELEGATE.name]
    children = min(sum(len(tasks) for tasks in asked if isinstance(tasks, list)), MAX_CHILDREN)
    left = parent.session.cap_usd - tracker.spent_by(tx, parent.session.id) - parent.session.held_usd
    return max(left / (children + 1), Decimal(0)).quantize(_SMALLEST_SHARE, ROUND_DOWN)


def _start(
    tx: Tx, parent: Run, call: Call, index: int, objective: str, allowed: tuple[str, ...], share: Decimal
) -> None:
    above = parent.session
    plan, withdrawn = _plan(parent, allowed)
    session = Session(
        id=new_id(),
        schedule_id=above.schedule_id,
        occurrence_id=above.occurrence_id,
        source=Source.CHILD,
        lineage=(*above.lineage, above.id),
        parent_id=above.id,
        call_id=call.id,
        created_at=tx.now + timedelta(microseconds=index),  # keeps the order of the tasks
        definition=above.definition,
        registry=above.registry,
        tools=above.tools,
        plan=tx.keep(plan.encoded),
        allowed=allowed,
        cap_usd=share,
        wake_at=tx.now,
        counted_tokens=sizing.prefix_tokens(tx, parent) if plan.model == parent.plan.model else 0,
    )
    child = Run(tx.add(session), parent.definition, parent.registry, plan, parent.tools)
    brief = wording.child_brief(objective, allowed, child.model_call_limit)
    child.append(tx, Message.of("user", [text_block(brief)]))
    facts = {"parent_session_id": above.id, "tools": allowed, "cap_usd": exact(share)}
    tx.log("child.spawned", session, "info", objective=objective[:200], **facts)
    log_frozen(tx, child)
    if withdrawn:
        detail = f"{', '.join(withdrawn)} cannot be refused at call time, so the child has other tools."
        tx.log(
            "context.rewritten",
            session,
            action="withdraw_server_tools",
            position=0,
            detail=detail,
            old_hash=parent.plan.prefix_hash,
            new_hash=plan.prefix_hash,
        )


def _plan(parent: Run, allowed: tuple[str, ...]) -> tuple[Plan, list[str]]:
    on_server = [tool for tool in parent.tools.values() if tool.kind is Kind.SERVER]
    withdrawn = [
        tool.name for tool in on_server if "max_uses" in tool.definition and tool.name not in allowed
    ]
    tools = tuple(tool for tool in parent.plan.tools if tool["name"] not in withdrawn)
    plan = replace(parent.plan, tools=tools).for_child(parent.schedule.child_model)
    model = parent.registry.models[plan.model]
    if model.markers != parent.model.markers:
        plan = opening.with_markers(plan, parent.definition, model, Ttl.FIVE_MINUTES)
    return plan, withdrawn
