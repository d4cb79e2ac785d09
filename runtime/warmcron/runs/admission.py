"""Decides whether the next model call is work, a summary or the wrap-up, and reserves its price."""

from collections.abc import Sequence
from datetime import timedelta

from warmcron.budget import tracker
from warmcron.budget.tracker import Purse
from warmcron.runs import compaction, counting, deadlines, drafts, limits, model_call, wording
from warmcron.runs.drafts import Draft
from warmcron.runs.journal import Services, Step
from warmcron.runs.run import Run
from warmcron.runs.warmth import first_writer
from warmcron.store.records import Call, Limit
from warmcron.store.states import Pause, Reason, Status
from warmcron.store.transaction import Tx

_LOOK_AGAIN = timedelta(seconds=30)  # money that comes free wakes a waiting run, but a new day does not
_WORTH_ONE_CALL = (Reason.MODEL_CALLS, Reason.COST_USD, Reason.RUN_TIME)  # even if that call is the first


def admit(tx: Tx, run: Run, calls: Sequence[Call], services: Services) -> Step | None:
    """`calls` are finished, and the model has not seen their results. None means the run parked or ended."""
    if tx.now < run.deadline and _waits_its_turn(tx, run, services):
        return None
    caps = tracker.caps_of(tx, run.session, run.schedule, services.catalog.config.settings.budget)
    purse = tracker.purse(tx, caps, run.session)
    if counting.would_help(run, purse):
        return counting.count
    limit = run.session.wrap_up or limits.reached(run, calls, tx.now)
    draft = _wrap_up(tx, run, calls, purse, limit) if limit else _work(tx, run, calls, purse)
    if draft is None:
        first_writer.step_aside(tx, run)
        return None
    if calls:
        limits.note_turn(tx, run, calls)
        tx.delete(Call, "session_id", run.session.id)
    run.append(tx, *draft.new)
    return model_call.open_call(tx, run, draft, [cap.account for cap in caps], services.owner)


def _waits_its_turn(tx: Tx, run: Run, services: Services) -> bool:
    if until := services.backoff.holds_until(run.plan.model, run.session.id, tx.now):
        run.park(tx, Pause.RETRY, min(until, run.deadline))
    elif until := first_writer.wait_until(tx, run):
        run.park(tx, Pause.PREFIX, min(until, run.deadline))
    return until is not None


def _work(tx: Tx, run: Run, calls: Sequence[Call], purse: Purse) -> Draft | None:
    """Only real spend makes a call smaller. Other runs' reservations are waited for."""
    summarise = not run.session.compacting and compaction.is_due(run, calls)
    notice = wording.SUMMARISE if summarise else None
    draft = drafts.work(run, calls, notice, purse.free)
    if draft is None or draft.max_tokens < drafts.most_tokens(run):
        at_best = drafts.work(run, calls, notice, purse.free_at_best)
        # Runs that each hold a wrap-up's reserve must not all wait for one another's.
        cannot_deadlock = purse.has_attempts_in_flight or not (draft or run.session.held_usd)
        if at_best and at_best != draft and cannot_deadlock:
            return _wait_for_money(tx, run, purse)
    if draft is None:
        return _wrap_up(tx, run, calls, purse, limits.lacking(run, calls, purse))
    if draft.worst + draft.hold > purse.free_now:
        return _wait_for_money(tx, run, purse)
    if summarise:
        run.update(tx, compacting=True)
    return draft


def _wrap_up(tx: Tx, run: Run, calls: Sequence[Call], purse: Purse, limit: Limit) -> Draft | None:
    session = run.session
    if not session.model_calls and limit.reason not in _WORTH_ONE_CALL:
        run.end(tx, Status.SKIPPED, limit.reason, limit.detail)
        return None
    notice = None if session.wrap_up else wording.wrap_up(limit.detail)  # a retry has had it
    draft = drafts.wrap_up(run, calls, notice, purse.free_now if tx.now >= run.deadline else purse.free)
    if draft is None or deadlines.is_too_late(run, tx.now):
        run.cut_short(tx, limit.reason, limit.detail)
        return None
    if draft.worst > purse.free_now:
        return _wait_for_money(tx, run, purse)
    if not session.wrap_up:
        tx.log("limit.reached", session, "warning", reason=limit.reason, detail=limit.detail)
    run.update(tx, wrap_up=limit, compacting=False, ends_at=deadlines.wrap_up_by(run, tx.now))
    return draft


def _wait_for_money(tx: Tx, run: Run, purse: Purse) -> Draft | None:
    if run.session.pause is not Pause.BUDGET:
        tx.log("run.parked", run.session, on=Pause.BUDGET, cap=purse.tightest.reason)
    run.park(tx, Pause.BUDGET, min(tx.now + _LOOK_AGAIN, run.deadline))
    return None
