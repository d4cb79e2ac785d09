"""What a child starts with: its plan, and its share of the parent's money."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import ROUND_DOWN, Decimal

from warmcron.budget import tracker
from warmcron.context.plan import Plan
from warmcron.runs import allowance, drafts, opening
from warmcron.runs.own_tools import DELEGATE, MAX_CHILDREN
from warmcron.runs.run import Run
from warmcron.store.records import ZERO, Call, Session
from warmcron.store.states import Ttl
from warmcron.store.transaction import Tx

_SMALLEST_SHARE = Decimal("0.000001")


def settle(tx: Tx, parent: Run, child: Run) -> tuple[Plan, Decimal]:
    """The parent keeps its wrap-up's reserve, and an equal part of the rest for its own work.

    Where equal parts are too small to work with, the shares overlap. The parent's cap still holds, since
    every child reserves under it too, and the children then take turns.
    """
    left = max(
        parent.session.cap_usd - tracker.spent_by(tx, parent.session.id) - parent.session.held_usd, ZERO
    )
    part = left / (_children_of_this_turn(tx, parent) + 1)
    child = replace(child, plan=_plan(parent, child.session.allowed or ()))
    child.plan = allowance.with_affordable_uses(child, part)
    need = allowance.ROOM * drafts.modest_outlay(child)
    return child.plan, min(max(part, need), left).quantize(_SMALLEST_SHARE, ROUND_DOWN)


def top_up(tx: Tx, child: Run, calls: Sequence[Call]) -> None:
    """Let a child's share grow to pay for its next call, while the occurrence is well within its cap.

    Work seldom splits evenly, and the one child with the large part must not stop a job that is cheap.
    """
    if not child.session.lineage:
        return
    root, *between = (tx.get(Session, each) for each in child.session.lineage)
    as_root = replace(child, session=replace(child.session, cap_usd=root.cap_usd))
    if tracker.spent_by(tx, root.id) >= as_root.cap_usd * drafts.SAFE_SHARE:
        return
    need = drafts.modest_outlay(as_root, calls)

    def share(session: Session, keeps: Decimal) -> Decimal:
        wanted = min(tracker.spent_by(tx, session.id) + keeps + need, root.cap_usd)
        return max(session.cap_usd, wanted.quantize(_SMALLEST_SHARE, ROUND_DOWN))

    child.update(tx, cap_usd=share(child.session, ZERO))
    for ancestor in between:
        tx.update(ancestor, cap_usd=share(ancestor, ancestor.held_usd))


def _children_of_this_turn(tx: Tx, parent: Run) -> int:
    turn = tx.having(Call, "session_id", parent.session.id)
    asked = [call.input.get("tasks") for call in turn if call.name == DELEGATE.name]
    return min(sum(len(tasks) for tasks in asked if isinstance(tasks, list)), MAX_CHILDREN)


def _plan(parent: Run, allowed: tuple[str, ...]) -> Plan:
    """A server-side tool cannot be refused at call time, so only the tools array can limit it."""
    tools = tuple(tool for tool in parent.plan.tools if "max_uses" not in tool or tool["name"] in allowed)
    plan = replace(parent.plan, tools=tools).for_child(parent.schedule.child_model)
    model = parent.registry.models[plan.model]
    if model.markers != parent.model.markers:
        plan = opening.with_markers(plan, parent.definition, model, Ttl.FIVE_MINUTES)
    return plan
