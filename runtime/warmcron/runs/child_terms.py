"""What a child starts with: its plan, and its share of the parent's money."""

from dataclasses import replace
from decimal import ROUND_DOWN, Decimal

from warmcron.budget import tracker
from warmcron.context.plan import Plan
from warmcron.runs import drafts, opening
from warmcron.runs.own_tools import DELEGATE, MAX_CHILDREN
from warmcron.runs.run import Run
from warmcron.store.records import ZERO, Call
from warmcron.store.states import Ttl
from warmcron.store.transaction import Tx

_ROOM = Decimal("1.5")  # over its first call's reservation, so that a child can also make a second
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
    # Each use of a server-side tool is reserved in full, so a child has as many as its part covers.
    for uses in range(max(tool.get("max_uses", 1) for tool in parent.plan.tools), 0, -1):
        plan = _plan(parent, child.session.allowed or (), uses)
        need = _ROOM * drafts.least_outlay(replace(child, plan=plan))
        if need <= part:
            break
    return plan, min(max(part, need), left).quantize(_SMALLEST_SHARE, ROUND_DOWN)


def _children_of_this_turn(tx: Tx, parent: Run) -> int:
    turn = tx.having(Call, "session_id", parent.session.id)
    asked = [call.input.get("tasks") for call in turn if call.name == DELEGATE.name]
    return min(sum(len(tasks) for tasks in asked if isinstance(tasks, list)), MAX_CHILDREN)


def _plan(parent: Run, allowed: tuple[str, ...], uses: int) -> Plan:
    """A server-side tool cannot be refused at call time, so only the tools array can limit it."""
    tools = tuple(
        {**tool, "max_uses": min(tool["max_uses"], uses)} if "max_uses" in tool else tool
        for tool in parent.plan.tools
        if "max_uses" not in tool or tool["name"] in allowed
    )
    plan = replace(parent.plan, tools=tools).for_child(parent.schedule.child_model)
    model = parent.registry.models[plan.model]
    if model.markers != parent.model.markers:
        plan = opening.with_markers(plan, parent.definition, model, Ttl.FIVE_MINUTES)
    return plan
