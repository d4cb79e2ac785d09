"""The coming day's due times."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from warmcron.config.schedule import Schedule
from warmcron.config.timetable import describe_triggers, timetable_of

_AHEAD = timedelta(days=1)
_FINEST = timedelta(minutes=10)  # bounds the work for a schedule that is due every second


@dataclass(frozen=True)
class DueTime:
    at: datetime
    position: float  # from 0, which is now, to 1, a day from now


@dataclass(frozen=True)
class Agenda:
    timetable: str
    times: list[DueTime]  # of those closer together than a chart can show, only the first


def agenda(schedule: Schedule, now: datetime) -> Agenda:
    """A schedule's due times in the next 24 hours, placed for a chart."""
    timetable, times, after = timetable_of(schedule), [], now
    while (due := timetable.next_after(after)) and due <= now + _AHEAD:
        times.append(DueTime(due, (due - now) / _AHEAD))
        after = due + _FINEST - datetime.resolution
    return Agenda(describe_triggers(schedule), times)


def hours_ahead(now: datetime, zone: str) -> list[DueTime]:
    """The next 24 whole hours in a time zone, placed for a chart."""
    last = now - timedelta(
        minutes=now.astimezone(ZoneInfo(zone)).minute, seconds=now.second, microseconds=now.microsecond
    )
    hours = (last + timedelta(hours=count) for count in range(1, 25))
    return [DueTime(hour, (hour - now) / _AHEAD) for hour in hours]
