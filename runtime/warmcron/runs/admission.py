"""Decides whether the next model call is work, a summary or the wrap-up, and reserves its price."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from decimal import Decimal
from functools import partial

import msgspec

from warmcron.budget import tracker
from warmcron.budget.tracker import Room
from warmcron.money import dollars
from warmcron.runs import compaction, drafts, model_call, wording
from warmcron.runs.drafts import Draft
from warmcron.runs.journal import Services, Step
from warmcron.runs.run import Run
from warmcron.runs.warmth import first_writer
from warmcron.store.records import Call, Limit
from warmcron.store.states import Pause, Reason, Status
from warmcron.store.transaction import Tx, digest

_REPEATS = 8  # the same calls with the same results so many times running is a loop, not polling
_LOOK_AGAIN = timedelta(seconds=30)  # money that comes free wakes a waiting run, but a new day does not


def admit(tx: Tx, run: Run, calls: Sequence[Call], services: Services) -> Step | None:
    """`calls` are the finished tool calls whose results the model has not yet seen."""
    session = run.session
    if tx.now < run.deadline and _must_wait(tx, run, services):
        return None
    caps = tracker.caps_of(tx, session, run.schedule, services.catalog.config.settings.budget)
    rooms = tracker.rooms(tx, caps, session)
    tightest = min(rooms, key=lambda room: room.free)

    limit = session.wrap_up or _reached_limit(tx, run, calls)
    compacting = limit is None and (session.compacting or compaction.is_due(run, calls))
    draft = None
    if limit is None:
        notice = wording.SUMMARISE if compacting and not session.compacting else None
        work = partial(drafts.work, run, calls, notice)
        draft = work(tightest.free)
        if _worth_waiting(run, rooms, draft, work):
            return _wait_for_money(tx, run, tightest)
        limit = None if draft else _lack(run, calls, tightest)
    if limit is not None:
        draft = _last_call(tx, run, calls, limit, tightest)
    if draft is None:
        return None
    if draft.worst + draft.hold > min(room.free_now for room in rooms):
        return _wait_for_money(tx, run, min(rooms, key=lambda room: room.free_now))

    if limit and not session.wrap_up:
        tx.log("limit.reached", session, "warning", reason=limit.reason, detail=limit.detail)
    turn = _digest(calls)
    repeats = {"last_turn": turn, "repeats": _repeats(run, turn)} if calls else {}
    run.update(tx, wrap_up=limit, compacting=compacting and not limit, **repeats)
    if calls:
        tx.delete(Call, "session_id", session.id)
    run.append(tx, *draft.new)
    return model_call.open_call(tx, run, draft, [cap.account for cap in caps], services.owner)


def _must_wait(tx: Tx, run: Run, services: Services) -> bool:
    if until := services.backoff.holds_until(run.plan.model, run.session.id, tx.now):
        run.park(tx, Pause.RETRY, min(until, run.deadline))
    elif until := first_writer.wait_until(tx, run):
        run.park(tx, Pause.PREFIX, min(until, run.deadline))
    return until is not None


def _reached_limit(tx: Tx, run: Run, calls: Sequence[Call]) -> Limit | None:
    session = run.session
    if tx.now >= run.deadline:
        return Limit(Reason.RUN_TIME, "The run's time is up.")
    if session.model_calls + 1 >= run.model_call_limit:
        return Limit(Reason.MODEL_CALLS, f"The limit of {run.model_call_limit} model calls is reached.")
    if calls and session.tool_calls >= run.schedule.limits.tool_calls:
        return Limit(Reason.TOOL_CALLS, f"The limit of {session.tool_calls} tool calls is reached.")
    if calls and _repeats(run, _digest(calls)) >= _REPEATS:
        return Limit(Reason.REPEATED_CALL, f"The same call gave the same result {_REPEATS} times in a row.")
    return session.stuck


def _digest(calls: Sequence[Call]) -> str:
    return digest(msgspec.json.encode([(call.name, call.input, call.result) for call in calls]))


def _repeats(run: Run, turn: str) -> int:
    return run.session.repeats + 1 if turn == run.session.last_turn else 1


def _worth_waiting(
    run: Run, rooms: Sequence[Room], draft: Draft | None, work: Callable[[Decimal], Draft | None]
) -> bool:
    """Whether only other runs' wrap-up reserves keep this call small, and waiting cannot deadlock."""
    if draft and draft.max_tokens == drafts.most_tokens(run):
        return False
    # The run's own caps are left out: what its parent holds there does not come free while it waits.
    ideal = work(min(room.free if room.cap.reason is Reason.COST_USD else room.unspent for room in rooms))
    if ideal is None or (draft and ideal.max_tokens <= draft.max_tokens):
        return False
    blocks_nobody = not run.session.held_usd and not run.session.lineage
    return (blocks_nobody and draft is None) or min(rooms, key=lambda room: room.free).account.reserved > 0


def _wait_for_money(tx: Tx, run: Run, room: Room) -> Step | None:
    if run.session.pause is not Pause.BUDGET:
        tx.log("run.parked", run.session, on=Pause.BUDGET, cap=room.cap.reason)
    first_writer.step_aside(tx, run)
    later = tx.now + _LOOK_AGAIN
    run.park(tx, Pause.BUDGET, min(later, run.deadline) if tx.now < run.deadline else later)
    return None


def _lack(run: Run, calls: Sequence[Call], room: Room) -> Limit:
    if not drafts.fits_window(run, calls):
        return Limit(Reason.CONTEXT_WINDOW, "The context window is full.")
    assert room.cap.limit is not None
    left = f"{dollars(max(room.free, Decimal(0)))} is left of {room.cap.reason} = {dollars(room.cap.limit)}"
    return Limit(room.cap.reason, f"{left}, too little for the worst case of more work.")


def _last_call(tx: Tx, run: Run, calls: Sequence[Call], limit: Limit, room: Room) -> Draft | None:
    """Draft the wrap-up, or end the run where one makes no sense."""
    session = run.session
    begun = session.model_calls > 0
    if not begun and limit.reason not in (Reason.MODEL_CALLS, Reason.COST_USD, Reason.RUN_TIME):
        run.end(tx, Status.SKIPPED, limit.reason, limit.detail)
    else:
        # Nothing may follow a turn that the server has paused, and a retry has had its notice.
        silent = session.wrap_up or (run.messages[-1].role == "assistant" and not calls)
        if draft := drafts.wrap_up(run, calls, None if silent else wording.wrap_up(limit.detail), room.free):
            return draft
        run.end(tx, Status.PARTIAL if begun else Status.FAILED, limit.reason, limit.detail, run.notes())
    first_writer.step_aside(tx, run)
    return None
