"""A schedule's due times. Pure: every answer follows from the schedule and the time given."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

from cronsim import CronSim

from warmcron.config.durations import format_duration
from warmcron.config.schedule import Schedule
from warmcron.config.zones import instants_of

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# Ends the search for a wildcard job whose every time falls where the clocks jump forward.
_SEARCH_YEARS = 50
# Keeps a clock that is years ahead from stalling the daemon while it counts.
_MOST_COUNTED = 100_000
_DAY = timedelta(days=1)


class Timetable(ABC):
    """A series of due times. Its methods take aware times in any zone, and answer in UTC."""

    @abstractmethod
    def next_after(self, moment: datetime) -> datetime | None:
        """The first due time strictly after the moment."""

    @abstractmethod
    def last_until(self, moment: datetime) -> datetime | None:
        """The newest due time at or before the moment."""

    @abstractmethod
    def describe(self) -> str:
        """A short phrase, such as "every 15m"."""

    def notes(self) -> list[str]:
        """Ways in which the timetable may not be what its author expects."""
        return []

    def times(self, after: datetime, until: datetime) -> Iterator[datetime]:
        """The due times in (after, until], in order."""
        due = self.next_after(after)
        while due is not None and due <= until:
            yield due
            due = self.next_after(due)

    def count(self, after: datetime, until: datetime) -> int:
        """How many due times lie in (after, until]."""
        return sum(1 for _ in islice(self.times(after, until), _MOST_COUNTED))

    def period(self, around: datetime) -> timedelta | None:
        """The gap between the newest due time at or before `around` and the one after it."""
        last, following = self.last_until(around), self.next_after(around)
        return following - last if last and following else None


@dataclass(frozen=True)
class Never(Timetable):
    """The timetable of a schedule that only a webhook or `after` starts."""

    def next_after(self, moment: datetime) -> None:
        return None

    def last_until(self, moment: datetime) -> None:
        return None

    def describe(self) -> str:
        return ""


@dataclass(frozen=True)
class Once(Timetable):
    at: datetime
    zone: ZoneInfo

    def next_after(self, moment: datetime) -> datetime | None:
        return self.at if self.at > moment else None

    def last_until(self, moment: datetime) -> datetime | None:
        return self.at if self.at <= moment else None

    def describe(self) -> str:
        return f"once, at {self.at.astimezone(self.zone):%Y-%m-%d %H:%M:%S} ({self.zone})"


@dataclass(frozen=True)
class Interval(Timetable):
    """A fixed period, counted from the Unix epoch so that a restart never moves it."""

    every: timedelta

    def next_after(self, moment: datetime) -> datetime | None:
        return self._due((moment - EPOCH) // self.every + 1)

    def last_until(self, moment: datetime) -> datetime | None:
        return self._due((moment - EPOCH) // self.every)

    def count(self, after: datetime, until: datetime) -> int:
        return (until - EPOCH) // self.every - (after - EPOCH) // self.every

    def describe(self) -> str:
        return f"every {format_duration(self.every)}"

    def notes(self) -> list[str]:
        if self.every % _DAY:
            return []
        return ["`every` counts from the Unix epoch, so this runs at 00:00 UTC. Use cron to choose the time."]

    def _due(self, count: int) -> datetime | None:
        with suppress(OverflowError):
            return EPOCH + count * self.every
        return None


@dataclass(frozen=True)
class Cron(Timetable):
    """Vixie cron. cronsim walks the naive wall clock, and daylight saving is resolved here."""

    expression: str
    zone: ZoneInfo

    def next_after(self, moment: datetime) -> datetime | None:
        later: list[datetime] = []
        for instants in self._walk(moment, reverse=False):
            later += [instant for instant in instants if instant > moment]
            if instants[0] > moment:
                break
        return min(later, default=None)

    def last_until(self, moment: datetime) -> datetime | None:
        earlier: list[datetime] = []
        for instants in self._walk(moment, reverse=True):
            earlier += [instant for instant in instants if instant <= moment]
            if instants[-1] <= moment:
                break
        return max(earlier, default=None)

    def describe(self) -> str:
        phrase = CronSim(self.expression, EPOCH).explain()
        return f"{phrase[0].lower()}{phrase[1:]} ({self.zone})"

    def notes(self) -> list[str]:
        minute, hour, day, _, weekday = self.expression.split()
        notes = []
        if not day.startswith("*") and not weekday.startswith("*"):
            notes.append(
                f"Both day fields are set, so a day that matches either one is due: "
                f"day {day} of the month, or weekday {weekday}."
            )
        for field, size, unit in ((minute, 60, "hour"), (hour, 24, "day")):
            if (step := re.fullmatch(r"\*/(\d+)", field)) and size % int(step[1]):
                notes.append(f"The step {field} starts again each {unit}. For an even pace, use `every`.")
        return notes

    def _walk(self, moment: datetime, *, reverse: bool) -> Iterator[list[datetime]]:
        """The instants of each matching wall time, going away from the moment."""
        with suppress(OverflowError):  # the calendar's ends
            wall = moment.astimezone(self.zone).replace(tzinfo=None, fold=0)
            # Within a repeated hour, wall times on the far side of the moment have an instant on this side.
            both = instants_of(wall, self.zone)
            repeat = both[-1] - both[0]
            # Given a fraction of a second, cronsim's backward walk includes the second itself.
            start = wall.replace(microsecond=1) + repeat if reverse else wall - repeat
            walls = CronSim(self.expression, start, reverse=reverse)
            near = takewhile(lambda match: abs(match.year - wall.year) <= _SEARCH_YEARS, walls)
            yield from filter(None, map(self._instants, near))

    def _instants(self, wall: datetime) -> list[datetime]:
        """The instants at which a matching wall time is due.

        A wildcard job follows the clock. A fixed time runs at its first instant, or as a gap ends.
        """
        minute, hour, *_ = self.expression.split()
        if minute.startswith("*") or hour.startswith("*"):
            return instants_of(wall, self.zone)
        while not (instants := instants_of(wall, self.zone)):
            wall += timedelta(minutes=1)
        return instants[:1]


def timetable_of(schedule: Schedule) -> Timetable:
    zone = ZoneInfo(schedule.timezone)
    if schedule.cron is not None:
        return Cron(schedule.cron, zone)
    if schedule.every is not None:
        return Interval(schedule.every)
    return Once(schedule.at, zone) if schedule.at else Never()


def describe_triggers(schedule: Schedule) -> str:
    """All that starts a schedule, in a short phrase such as "every 15m, and after collect"."""
    events = ["on a webhook" if schedule.webhook else "", f"after {schedule.after}" if schedule.after else ""]
    return ", and ".join(filter(None, [timetable_of(schedule).describe(), *events]))
