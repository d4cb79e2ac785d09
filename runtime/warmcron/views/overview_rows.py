"""The rows of the overview page: one for each schedule, and one for each fleet as a whole."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from warmcron.config.loader import Config
from warmcron.store.states import Status
from warmcron.views.agenda import Agenda, agenda
from warmcron.views.occurrences import Summary
from warmcron.views.overview import Activity, FleetView, Overview, ScheduleView, Spend, members_of


@dataclass(frozen=True)
class Row:
    name: str
    schedules: Sequence[ScheduleView]  # one, or a fleet's members
    fleet: FleetView | None = None

    @property
    def today(self) -> Spend | None:
        return (self.fleet or self.schedules[0]).today

    @cached_property
    def states(self) -> Counter[Activity]:
        return Counter(each.state for each in self.schedules)

    @cached_property
    def outcomes(self) -> Counter[Status]:
        """How many of its schedules stand at each status, by their latest occurrence."""
        return Counter(run.status for run in map(_latest, self.schedules) if run)

    @property
    def latest(self) -> Summary | None:
        return _latest(self.schedules[0])

    @cached_property
    def live(self) -> list[Summary]:
        return [run for each in self.schedules for run in each.live]

    @property
    def backlog(self) -> int:
        """How many events wait for their turn."""
        return sum(run.session_id is None for run in self.live)

    @cached_property
    def next_due(self) -> datetime | None:
        return min((each.next_due for each in self.schedules if each.next_due), default=None)


def rows(
    shown: Overview, fleet: str | None = None, find: str = "", status: Status | None = None
) -> list[Row]:
    """The rows by name. A fleet is one row, unless its members are asked for or searched."""
    if fleet or find or status:
        found = (Row(each.schedule_id, [each]) for each in shown.schedules)
        named = (row for row in found if find.strip().casefold() in row.name.casefold())
        return [row for row in named if not status or status in row.outcomes]
    alone = (Row(each.schedule_id, [each]) for each in shown.schedules if not each.fleet)
    fleets = (Row(each.fleet, members, each) for each, members in members_of(shown).items())
    return sorted((*alone, *fleets), key=lambda row: row.name)


def agendas(listed: Sequence[Row], config: Config, now: datetime) -> dict[str, Agenda]:
    """The coming day of each row that the config has a timetable for."""
    schedules = {row.name: config.schedules.get(row.schedules[0].schedule_id) for row in listed}
    return {name: agenda(schedule, now) for name, schedule in schedules.items() if schedule}


def _latest(schedule: ScheduleView) -> Summary | None:
    """The run at work, or else the first event that waits, or else the last that has ended."""
    return min(schedule.live, key=lambda run: run.session_id is None, default=schedule.last)
