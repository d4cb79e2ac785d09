"""A session's time: work until its `deadline`, and the wrap-up from there until `ends_at`."""

from datetime import datetime, timedelta

from warmcron.runs.definition import Definition
from warmcron.runs.state import Run
from warmcron.store.records import Session
from warmcron.store.states import Source

_WRAP_UP_SHARE = 0.15
_LONGEST_WRAP_UP = timedelta(minutes=10)


def from_start(definition: Definition, parent: Session | None, now: datetime) -> tuple[datetime, datetime]:
    """The `deadline` and `ends_at` of a session that starts now.

    A child ends by its parent's deadline, which leaves the parent its own wrap-up.
    """
    span = definition.schedule.limits.run_time
    if parent and parent.deadline:
        own = timedelta(seconds=definition.delegation.child_wall_seconds)
        span = max(min(own, parent.deadline - now), timedelta(0))
    return now + span - _wrap_up_time(span), now + span


def wrap_up_by(run: Run, now: datetime) -> datetime:
    """The time by which a wrap-up that starts now must end.

    A run whose whole time passed while nothing worked on it still gets to report, once.
    """
    if now < run.ends_at:
        return run.ends_at
    return now + _wrap_up_time(run.schedule.limits.run_time)


def is_too_late(run: Run, now: datetime) -> bool:
    """Whether the run is a child past its end, whose wrap-up would make its parent late."""
    return run.session.source is Source.CHILD and now >= run.ends_at


def _wrap_up_time(span: timedelta) -> timedelta:
    return min(span * _WRAP_UP_SHARE, _LONGEST_WRAP_UP)
