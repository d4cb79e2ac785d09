"""Estimates when an event will next start a schedule, from its backlog and from what it follows."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import cache
from statistics import median_low

from warmcron.config.loader import Config
from warmcron.config.schedule import Schedule
from warmcron.config.timetable import Timetable, timetable_of
from warmcron.runs.cache import prefixes
from warmcron.runs.lifecycle import backlog
from warmcron.store.records import Occurrence, ScheduleState, Session
from warmcron.store.states import Status
from warmcron.store.transaction import Tx

_HISTORY = 48  # occurrences
_SAMPLE = 16  # of the members that one schedule follows
_DEEPEST = 16  # steps of a pipeline that are looked back along
_SOON = timedelta(seconds=30)


class ComingEvents:
    """The estimates of one transaction. A webhook's event cannot be foreseen until it is in the backlog."""

    def __init__(
        self,
        tx: Tx,
        config: Config,
        live_runs: Callable[[str], Sequence[Session]],
        next_due: Callable[[Timetable], datetime | None],
    ) -> None:
        self._tx, self._pipelines = tx, config.pipelines
        self._live_runs, self._next_due = live_runs, next_due
        self._ended = cache(self._newest_ended)

    def next_call(self, schedule: Schedule) -> datetime | None:
        """When an event next reaches the schedule's model, put off by as many as its gate usually skips."""
        start = self._next_event(schedule, _DEEPEST)
        if start and schedule.gate:
            return self._put_off(start, schedule, lambda each: each.model_calls > 0)
        return start

    def _next_event(self, schedule: Schedule, depth: int) -> datetime | None:
        if waiting := backlog.oldest(self._tx, schedule.id):
            return None if waiting.reason else self._end_of_live_run(schedule) or self._tx.now
        predecessors = self._pipelines.predecessors(schedule)[:_SAMPLE] if depth else ()
        return min(filter(None, (self._next_success(each, depth - 1) for each in predecessors)), default=None)

    def _next_success(self, schedule: Schedule, depth: int) -> datetime | None:
        end, state = self._end_of_live_run(schedule), self._tx.find(ScheduleState, schedule.id)
        if end is None and schedule.enabled and not (state and state.paused):
            starts = (self._next_due(timetable_of(schedule)), self._next_event(schedule, depth))
            start = min(filter(None, starts), default=None)
            end = start and start + self._usual_length(schedule)
        return end and self._put_off(end, schedule, lambda each: each.status is Status.SUCCEEDED)

    def _end_of_live_run(self, schedule: Schedule) -> datetime | None:
        """When the run that is first in line will end. If it is N minutes overdue, assume N more."""
        now = self._tx.now
        for session in self._live_runs(schedule.id)[:1]:
            end = (session.started_at or now) + self._usual_length(schedule)
            return now + max(abs(end - now), _SOON)
        return None

    def _usual_length(self, schedule: Schedule) -> timedelta:
        lengths = [
            each.ended_at - each.started_at
            for each in self._ended(schedule.id)
            if each.model_calls and each.started_at and each.ended_at
        ]
        return median_low(lengths or [_SOON])

    def _put_off(
        self, at: datetime, schedule: Schedule, counts: Callable[[Occurrence], bool]
    ) -> datetime | None:
        """Add the time that the schedule usually spends on occurrences that do not count."""
        ended = self._ended(schedule.id)
        hits = sum(map(counts, ended))
        if hits == len(ended):
            return at
        if hits < 2:  # the one that wrote the entry is no evidence of another
            return None
        gap = (ended[0].scheduled_for - ended[-1].scheduled_for) / (len(ended) - 1)
        return at + gap * (len(ended) - hits) / (hits - 1)

    def _newest_ended(self, schedule_id: str) -> list[Occurrence]:
        return prefixes.newest_ended(self._tx, schedule_id, _HISTORY)
