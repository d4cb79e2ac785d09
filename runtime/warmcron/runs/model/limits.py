"""Finds the limit, if any, that makes the next model call the wrap-up."""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from warmcron.budget.tracker import Headroom
from warmcron.money import dollars
from warmcron.runs.model import drafts
from warmcron.runs.state import Run
from warmcron.store.records import ZERO, Call, Limit
from warmcron.store.states import Reason
from warmcron.store.transaction import digest

_REPEATS = 8  # the same calls with the same results so many times running is a loop, not polling


def reached(run: Run, now: datetime) -> Limit | None:
    """The limit on time, calls or repetition that the run has reached, or one noted earlier."""
    progress, streaks, calls = run.progress, run.session.streaks, run.calls
    if now >= run.deadline:
        return Limit(Reason.RUN_TIME, "The run's time is up.")
    if progress.model_calls + 1 >= run.model_call_limit:
        return Limit(Reason.MODEL_CALLS, f"The limit of {run.model_call_limit} model calls is reached.")
    if calls and progress.tool_calls >= run.schedule.limits.tool_calls:
        return Limit(Reason.TOOL_CALLS, f"The limit of {progress.tool_calls} tool calls is reached.")
    if calls and streaks.repeats + 1 >= _REPEATS and _digest(calls) == streaks.last_turn:
        return Limit(Reason.REPEATED_CALL, f"The same call gave the same result {_REPEATS} times in a row.")
    return progress.stuck


def in_the_way(run: Run, headroom: Headroom) -> Limit:
    """The limit that leaves no room for more work: the context window, or else the tightest cap."""
    if not drafts.fits_window(run):
        return Limit(Reason.CONTEXT_WINDOW, "The context window is full.")
    cap = headroom.tightest
    assert cap.limit is not None
    left = f"{dollars(max(headroom.left(holds=0), ZERO))} is left of {cap.reason} = {dollars(cap.limit)}"
    return Limit(cap.reason, f"{left}, too little for the worst case of more work.")


def note_turn(run: Run) -> None:
    """Count how many turns in a row have had these same tool calls and results."""
    streaks, turn = run.session.streaks, _digest(run.calls)
    streaks.repeats = streaks.repeats + 1 if turn == streaks.last_turn else 1
    streaks.last_turn = turn


def _digest(calls: Sequence[Call]) -> str:
    return digest(msgspec.json.encode([(call.name, call.input, call.result, *call.media) for call in calls]))
