"""The delegation manager: starts children on the parent's prefix, and reports how they ended."""

from dataclasses import replace
from datetime import datetime, timedelta
from decimal import ROUND_DOWN, Decimal

from warmcron.budget import tracker
from warmcron.context.plan import Plan
from warmcron.context.transcript import Message, text_block
from warmcron.money import exact
from warmcron.runs import prompts
from warmcron.runs.lifecycle.status import live_children
from warmcron.runs.model import attempts, drafts
from warmcron.runs.start import allowance, opening
from warmcron.runs.start.setup import log_frozen
from warmcron.runs.state import Run
from warmcron.runs.tools import outputs, permission
from warmcron.runs.tools.own_tools import ALWAYS_ALLOWED, DELEGATE, MAX_CHILDREN, REMEMBER
from warmcron.store.records import ZERO, Call, Session, TokenCounts, new_id
from warmcron.store.states import LIVE, Source, Ttl
from warmcron.store.transaction import Topic, Tx

_LOGGED_CHARS = 200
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

    tracker.hold(tx, parent.session, drafts.hold_after_reply(parent))
    for index, task in enumerate(tasks):
        allowed = tuple(name for name in inherited if name in task.get("tools", inherited))
        _start(tx, parent, call, index, task["objective"], allowed)
    tx.notify(Topic.RUNS)
    return None


def report(tx: Tx, parent: Run, call: Call) -> str | None:
    """The delegate call's result: each child's outcome, in task order. None while a child is live."""
    children = [each for each in tx.find_by(Session, parent_id=parent.session.id) if each.call_id == call.id]
    if any(child.status in LIVE for child in children):
        return None
    parts = []
    for number, child in enumerate(sorted(children, key=lambda each: each.created_at), 1):
        assert child.outcome
        why = f" ({child.outcome.reason}): {child.outcome.detail}" if child.outcome.reason else ""
        result = outputs.bounded(tx, parent, child.outcome.result or "", outputs.PAGE_CHARS // len(children))
        parts.append(f"Task {number}: {child.status}{why}\n{prompts.quoted('result', result)}")
    return "\n\n".join(parts)


def last_deadline(tx: Tx, parent: Run) -> datetime:
    """The time by which the live children will have ended, unless they must queue for a worker."""
    limit = timedelta(seconds=parent.definition.delegation.child_wall_seconds)
    return max(
        ((child.started_at or tx.now) + limit for child in live_children(tx, parent.session)), default=tx.now
    )


def _inheritable(parent: Run) -> list[str]:
    barred = {*ALWAYS_ALLOWED, REMEMBER.name}
    if len(parent.session.lineage) + 1 >= parent.definition.delegation.max_depth:
        barred.add(DELEGATE.name)
    return [name for name in permission.callable_tools(parent) if name not in barred]


def _start(tx: Tx, parent: Run, call: Call, index: int, objective: str, allowed: tuple[str, ...]) -> None:
    above = parent.session
    same_model = parent.schedule.child_model in (None, parent.plan.model)
    session = Session(
        id=new_id(),
        schedule_id=above.schedule_id,
        occurrence_id=above.occurrence_id,
        source=Source.CHILD,
        trial=above.trial,
        lineage=(*above.lineage, above.id),
        parent_id=above.id,
        call_id=call.id,
        created_at=tx.now + timedelta(microseconds=index),  # keeps the order of the tasks
        definition=above.definition,
        registry=above.registry,
        tools=above.tools,
        allowed=allowed,
        cap_usd=above.cap_usd / MAX_CHILDREN,  # until its share is worked out
        wake_at=tx.now,
        tokens=TokenCounts(total=attempts.smallest_prompt(tx, above.id) if same_model else 0),
    )
    child = Run(session, parent.definition, parent.registry, tools=parent.tools)
    task = "\n\n".join([*opening.about_folders(parent.definition.toolset), objective])
    brief = Message.of("user", [text_block(prompts.child_brief(task, allowed, child.model_call_limit))])
    child.plan, session.cap_usd = _plan_and_share(tx, parent, replace(child, messages=(brief,)))
    session.plan = tx.put_blob(child.plan.encoded)
    tx.add(session)
    child.append(tx, brief)

    facts = {"parent_session_id": above.id, "tools": allowed, "cap_usd": exact(session.cap_usd)}
    tx.log("child.spawned", session, "info", objective=tx.mask(objective)[:_LOGGED_CHARS], **facts)
    log_frozen(tx, child)
    if child.plan.tools != parent.plan.tools:
        tx.log(
            "context.rewritten",
            session,
            action="limit_server_tools",
            position=0,
            old_hash=parent.plan.prefix_hash,
            new_hash=child.plan.prefix_hash,
        )


def _plan_and_share(tx: Tx, parent: Run, child: Run) -> tuple[Plan, Decimal]:
    """Choose a child's plan and its share of the parent's cap.

    The parent keeps its wrap-up's reserve, and an equal part of the rest for its own work. Where equal parts
    are too small to work with, the shares overlap. The parent's cap still holds, since every child reserves
    under it too, and the children then take turns.
    """
    left = max(
        parent.session.cap_usd - tracker.spent_by(tx, parent.session.id) - parent.session.held_usd, ZERO
    )
    part = left / (_children_of_this_turn(parent) + 1)
    child = replace(child, plan=_plan(parent, child.session.allowed or ()))
    child.plan = allowance.with_affordable_uses(child, part)
    need = allowance.ROOM * drafts.price_of_a_turn(child)
    return child.plan, min(max(part, need), left).quantize(_SMALLEST_SHARE, ROUND_DOWN)


def top_up(tx: Tx, child: Run) -> None:
    """Let a child's share grow to pay for its next call, while the occurrence is well within its cap.

    Work seldom splits evenly, and the one child with the large part must not stop a job that is cheap.
    """
    if not child.session.lineage:
        return
    root, *between = (tx.get(Session, each) for each in child.session.lineage)
    as_root = replace(child, session=replace(child.session, cap_usd=root.cap_usd))
    if tracker.spent_by(tx, root.id) >= as_root.cap_usd * drafts.SAFE_SHARE:
        return
    need = drafts.price_of_a_turn(as_root)

    def share(session: Session, keeps: Decimal) -> Decimal:
        wanted = min(tracker.spent_by(tx, session.id) + keeps + need, root.cap_usd)
        return max(session.cap_usd, wanted.quantize(_SMALLEST_SHARE, ROUND_DOWN))

    child.session.cap_usd = share(child.session, ZERO)
    for ancestor in between:
        ancestor.cap_usd = share(ancestor, ancestor.held_usd)


def _children_of_this_turn(parent: Run) -> int:
    asked = [call.input.get("tasks") for call in parent.calls if call.name == DELEGATE.name]
    return min(sum(len(tasks) for tasks in asked if isinstance(tasks, list)), MAX_CHILDREN)


def _plan(parent: Run, allowed: tuple[str, ...]) -> Plan:
    """The parent's plan for a child, without the server-side tools that the child may not use.

    A server-side tool cannot be refused at call time, so only the tools array can limit it.
    """
    tools = tuple(tool for tool in parent.plan.tools if "max_uses" not in tool or tool["name"] in allowed)
    plan = replace(parent.plan, tools=tools).for_child(parent.schedule.child_model)
    model = parent.registry.models[plan.model]
    if model.markers != parent.model.markers:
        plan = opening.with_markers(plan, parent.definition, model, Ttl.FIVE_MINUTES)
    return plan
