"""Decides whether the next model call is work, a summary or the wrap-up, and reserves its price."""

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal

from warmcron.budget import tracker
from warmcron.budget.tracker import Headroom
from warmcron.runs import children, prompts
from warmcron.runs.actions import CallModel, CountTokens, End, Park
from warmcron.runs.cache import first_writer, session_cache
from warmcron.runs.lease import Services
from warmcron.runs.lifecycle import deadlines
from warmcron.runs.model import compaction, drafts, limits, model_call, rewrites, sizing
from warmcron.runs.model.drafts import Draft, Money
from warmcron.runs.state import Run
from warmcron.runs.tools import outputs
from warmcron.store.records import ZERO, Attempt, Call, Limit
from warmcron.store.schema import attempts
from warmcron.store.states import Pause, Reason, Status
from warmcron.store.transaction import Tx

_BUDGET_POLL = timedelta(seconds=30)  # money that comes free wakes a waiting run, but a new day does not
_WORTH_ONE_CALL = (Reason.MODEL_CALLS, Reason.COST_USD, Reason.RUN_TIME)  # even if that call is the first
_IDLE = timedelta(minutes=1)
# About what a wrap-up really costs, of the worst case that is held for it.
_USUAL_WRAP_UP = Decimal("0.2")


def next_action(
    tx: Tx, run: Run, calls: Sequence[Call], services: Services
) -> CallModel | CountTokens | Park | End:
    """Reserve the next model call, or return the count, wait or ending that comes in its place.

    `calls` are the finished tool calls whose results the model has yet to see.
    """
    if tx.now < run.deadline and (wait := _wait_for_turn(tx, run, services)):
        return wait
    children.top_up(tx, run, calls)
    caps = tracker.caps_of(tx, run.session, run.schedule, services.catalog.config.settings.budget)
    # A child and its parent send the same prefix, and need not each keep the price of missing it.
    borrowed = drafts.cold_prompt(run) if run.session.parent_id else ZERO
    headroom = tracker.headroom(tx, caps, run.session, borrowed)
    limit = run.session.wrap_up or limits.reached(run, calls, tx.now)
    draft = _wrap_up(tx, run, calls, headroom, limit) if limit else _work(tx, run, calls, headroom)
    if isinstance(draft, Park | End):
        first_writer.step_aside(tx, run)
    if not isinstance(draft, Draft):
        return draft
    if calls:
        limits.note_turn(tx, run, calls)
        tx.delete(Call, "session_id", run.session.id)
    for text in draft.cut:
        outputs.keep(tx, run, text)
    is_counted = run.counts.get(sizing.uncounted(run, draft.new))
    run.append(tx, *draft.new)
    if is_counted:  # a retry or a keep-alive of this request needs no second count
        run.update(tx, counted_tokens=draft.exposure.prompt_tokens, counted_messages=len(run.messages))
    run.counts = {}
    return model_call.open_call(tx, run, draft, [cap.account for cap in caps], services.owner)


def _wait_for_turn(tx: Tx, run: Run, services: Services) -> Park | None:
    """The wait, if any, for a failing model to recover or for another session to write the prefix."""
    if until := services.backoff.holds_until(run.plan.model, run.session.id, tx.now):
        return Park(Pause.RETRY, min(until, run.deadline))
    if until := first_writer.wait_until(tx, run):
        return Park(Pause.PREFIX, min(until, run.deadline))
    return None


def _work(tx: Tx, run: Run, calls: Sequence[Call], headroom: Headroom) -> Draft | CountTokens | Park | End:
    """Draft an ordinary call or a summary, or the wrap-up if neither fits."""
    summarise = not run.session.compacting and compaction.is_due(run, calls)
    if summarise and sizing.size_of(run, new := drafts.whole(run, calls)).countable:
        return CountTokens(sizing.uncounted(run, new))  # a summary is too dear to buy on an estimate
    money = _money_for_work(tx, run, headroom)
    cached = session_cache.warm_tokens(tx, run)
    draft = drafts.work(run, calls, prompts.SUMMARISE if summarise else None, money, cached)
    if isinstance(draft, CountTokens):
        return draft
    if draft is None:
        return _wrap_up(tx, run, calls, headroom, limits.lacking(run, calls, headroom))
    if draft.needs > money.free_now:
        return _wait_for_money(tx, run, headroom)
    if summarise:
        run.update(tx, compacting=True)
    return draft


def _money_for_work(tx: Tx, run: Run, headroom: Headroom) -> Money:
    """The money that an ordinary call may use, given the reserves for other sessions' wrap-ups.

    Those reserves delay a session's start, but do not stop a session under way: sessions that each hold one
    would otherwise wait for one another for ever. Nor does a start wait for sessions that are all idle, as
    they can be for hours.
    """
    is_held_up = headroom.left() < headroom.left(holds=0)
    if run.session.held_usd or (is_held_up and _is_idle(tx)):
        return Money(headroom.left(_USUAL_WRAP_UP), headroom.free_now(_USUAL_WRAP_UP))
    return Money(headroom.left(holds=0), headroom.free_now())


def _is_idle(tx: Tx) -> bool:
    """Whether the newest model call, of any session, ended a while ago."""
    newest = tx.where(Attempt, attempts.c.max_tokens > 0, order=[attempts.c.id.desc()], limit=1)
    return all(each.ended_at and each.ended_at <= tx.now - _IDLE for each in newest)


def _wrap_up(
    tx: Tx, run: Run, calls: Sequence[Call], headroom: Headroom, limit: Limit
) -> Draft | CountTokens | Park | End:
    """Draft the last call after a limit is reached, or end the run if that call cannot be made."""
    session = run.session
    if not session.model_calls and limit.reason not in _WORTH_ONE_CALL:
        run.end(tx, Status.SKIPPED, limit.reason, limit.detail)
        return End()
    if run.awaits_server_tool:
        rewrites.withdraw_server_calls(tx, run)
        run.update(tx, stuck=limit)  # the transcript now needs the notice, even if the limit passes
    notice = None if session.wrap_up else prompts.wrap_up(limit.detail)  # a retry's transcript has the notice
    free_now = headroom.free_now(holds=0)
    money = Money(free_now if tx.now >= run.deadline else headroom.left(holds=0), free_now)
    draft = drafts.wrap_up(run, calls, notice, money)
    if draft is None or deadlines.is_too_late(run, tx.now):
        run.cut_short(tx, limit.reason, limit.detail)
        return End()
    if isinstance(draft, CountTokens):
        return draft
    if draft.needs > free_now:
        return _wait_for_money(tx, run, headroom)
    if not session.wrap_up:
        tx.log("limit.reached", session, "warning", reason=limit.reason, detail=limit.detail)
    run.update(tx, wrap_up=limit, compacting=False, ends_at=deadlines.wrap_up_by(run, tx.now))
    return draft


def _wait_for_money(tx: Tx, run: Run, headroom: Headroom) -> Park:
    if run.session.pause is not Pause.BUDGET:
        tx.log("run.parked", run.session, on=Pause.BUDGET, cap=headroom.busiest.reason)
    return Park(Pause.BUDGET, min(tx.now + _BUDGET_POLL, run.deadline))
