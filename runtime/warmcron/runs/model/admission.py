"""Decides whether the next model call is work, a summary or the wrap-up, and what it may spend. Pure."""

from dataclasses import replace
from datetime import timedelta
from decimal import Decimal

from warmcron.budget.tracker import Headroom
from warmcron.runs import prompts
from warmcron.runs.actions import Action, CallModel, CountTokens, End, Park, WithdrawServerCalls
from warmcron.runs.lifecycle import deadlines
from warmcron.runs.model import compaction, drafts, limits, sizing
from warmcron.runs.model.drafts import Funds
from warmcron.runs.situation import Situation
from warmcron.runs.state import Run
from warmcron.store.records import Limit, Outcome
from warmcron.store.states import Reason, Status, WaitKind

_BUDGET_POLL = timedelta(seconds=30)  # money that comes free wakes a waiting run, but a new day does not
_WORTH_ONE_CALL = (Reason.MODEL_CALLS, Reason.COST_USD, Reason.RUN_TIME)  # even if that call is the first
# About what a wrap-up really costs, of the worst case that is held for it.
_USUAL_WRAP_UP = Decimal("0.2")


def next_call(run: Run, situation: Situation) -> Action:
    """The next model call, or the count, wait or ending that comes in its place."""
    limit = run.progress.wrap_up or limits.reached(run, situation.now)

    def within(headroom: Headroom) -> Action:
        seen = replace(situation, headroom=headroom)
        return _wrap_up(run, seen, limit) if limit else _work(run, seen)

    action = within(situation.headroom)
    if isinstance(action, Park) and situation.after_batches:
        # A batch keeps its money for hours. Make do without that, unless the run would end for lack of it.
        smaller = within(situation.after_batches)
        if isinstance(smaller, CountTokens) or (isinstance(smaller, CallModel) and smaller.wraps_up == limit):
            return smaller
    return action


def _work(run: Run, situation: Situation) -> Action:
    """An ordinary call or a summary, or the wrap-up if neither fits."""
    summarise = not run.progress.compacting and compaction.is_due(run)
    if summarise and sizing.size_of(run, new := drafts.uncut_results(run)).countable:
        return CountTokens(sizing.uncounted(run, new))  # a summary is too dear to buy on an estimate
    funds = _funds_for_work(run, situation)
    draft = drafts.work(run, prompts.SUMMARISE if summarise else None, funds, situation.cached_tokens)
    if isinstance(draft, CountTokens):
        return draft
    if draft is None:
        return _wrap_up(run, situation, limits.in_the_way(run, situation.headroom))
    if draft.needs > funds.free_now:
        return _wait_for_money(run, situation)
    return _routed(run, CallModel(draft, situation.headroom.caps, asks_for_summary=summarise), situation)


def _funds_for_work(run: Run, situation: Situation) -> Funds:
    """The money that an ordinary call may use, given the reserves for other sessions' wrap-ups.

    Those reserves delay a session's start, but do not stop a session under way: sessions that each hold one
    would otherwise wait for one another for ever. Nor does a start wait for sessions that are all idle, as
    they can be for hours.
    """
    headroom = situation.headroom
    if run.session.held_usd or situation.holders_are_idle:
        return Funds(headroom.left(_USUAL_WRAP_UP), headroom.free_now(_USUAL_WRAP_UP))
    return Funds(headroom.left(holds=0), headroom.free_now())


def _wrap_up(run: Run, situation: Situation, limit: Limit) -> Action:
    """The last call after a limit is reached, or the end if that call cannot be made."""
    headroom, now = situation.headroom, situation.now
    if not run.progress.model_calls and limit.reason not in _WORTH_ONE_CALL:
        return End(Outcome(Status.SKIPPED, limit.reason, limit.detail))
    if run.awaits_server_tool:
        return WithdrawServerCalls(limit)
    notice = None if run.progress.wrap_up else prompts.wrap_up(limit.detail)  # a retry's transcript has it
    free_now = headroom.free_now(holds=0)
    draft = drafts.wrap_up(
        run, notice, Funds(free_now if now >= run.deadline else headroom.left(holds=0), free_now)
    )
    if draft is None or deadlines.is_too_late(run, now):
        return End(run.cut_short(limit.reason, limit.detail))
    if isinstance(draft, CountTokens):
        return draft
    if draft.needs > free_now:
        return _wait_for_money(run, situation)
    return _routed(run, CallModel(draft, headroom.caps, wraps_up=limit), situation)


def _routed(run: Run, call: CallModel, situation: Situation) -> CallModel:
    """Give a call its route. It was sized at live prices, so it can still go live if its batch is late."""
    if situation.routing is None:
        return call
    ttls = situation.routing.choice.ttls
    draft = drafts.in_batch(run, call.draft, ttls) if ttls else call.draft
    return replace(call, draft=draft, routing=situation.routing)


def _wait_for_money(run: Run, situation: Situation) -> Park:
    wake_at = min(situation.now + _BUDGET_POLL, run.deadline)
    return Park(WaitKind.BUDGET, wake_at, cap=situation.headroom.busiest.reason)
