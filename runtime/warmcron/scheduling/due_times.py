"""Accounts for every due time: it runs, or it is recorded as skipped or missed."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from itertools import islice

from warmcron.config.durations import format_duration
from warmcron.config.names import file_of
from warmcron.config.schedule import Schedule
from warmcron.config.timetable import EPOCH, Timetable, timetable_of
from warmcron.delivery import incidents
from warmcron.delivery.outbox import FINE
from warmcron.runs.definition import Catalog
from warmcron.runs.lifecycle.schedule_state import pause_of_fleet
from warmcron.scheduling import broken, intake, removals, renames
from warmcron.scheduling.triggers import Firing
from warmcron.store.records import Outcome, ScheduleState
from warmcron.store.states import Reason, Status
from warmcron.store.transaction import Tx

STORED_MISSES = 200  # of one outage; older ones are only counted, so that a long one cannot flood the store
_LONGEST_CATCH_UP = timedelta(hours=12)
_TIMER_SLACK = timedelta(seconds=30)  # a running daemon that fires this late is still on time


@dataclass(frozen=True)
class Roster:
    """The enabled schedules, as they stood at one moment."""

    at: datetime
    names: dict[Timetable, list[str]]
    owed: list[str]  # those with a due time that was not yet accounted for


def register(tx: Tx, catalog: Catalog) -> None:
    """Store each enabled schedule's timetable. No earlier time is owed, except that of an `at` schedule.

    A broken file's schedules keep their place, and so owe their due times once it is mended.
    """
    mended = broken.account_for(tx, catalog.config)
    known = {state.id: state for state in tx.where(ScheduleState)}
    new = []
    for schedule in catalog.config.schedules.values():
        if schedule.enabled:
            state = known.pop(schedule.id, None)
            timetable, since = _timetable_key(schedule), EPOCH if schedule.at else tx.now
            if state is None:
                paused = pause_of_fleet(tx, schedule.id)
                new.append(
                    ScheduleState(id=schedule.id, timetable=timetable, accounted_until=since, paused=paused)
                )
            elif state.timetable != timetable:
                if state.timetable and not schedule.at:
                    since = mended.get(file_of(schedule.id), since)
                state.timetable, state.accounted_until = timetable, since
    tx.add_all(new)
    gone = [
        each for each in known.values() if each.timetable and file_of(each.id) not in catalog.config.stopped
    ]
    removals.retire(tx, catalog.config, gone)
    renames.carry_over(tx, catalog.config)


def roster(tx: Tx, catalog: Catalog) -> Roster:
    """Group a registered catalog's enabled schedules by timetable, and list those that owe a due time."""
    accounted = {state.id: state.accounted_until for state in tx.where(ScheduleState)}
    newest = cache(lambda timetable: timetable.last_until(tx.now))
    found = Roster(tx.now, {}, [])
    for schedule in catalog.config.schedules.values():
        if schedule.enabled:
            timetable = timetable_of(schedule)
            found.names.setdefault(timetable, []).append(schedule.id)
            if (due := newest(timetable)) and due > accounted[schedule.id]:
                found.owed.append(schedule.id)
    return found


def account_for(tx: Tx, catalog: Catalog, schedule: Schedule, awake_since: datetime) -> None:
    """Record a schedule's due times up to now. Only the newest can still run."""
    state, timetable = tx.get(ScheduleState, schedule.id), timetable_of(schedule)
    owed = list(islice(_newest_first(timetable, state.accounted_until, tx.now), STORED_MISSES + 1))
    if not owed:
        return
    missed = timetable.count(state.accounted_until, owed[-1]) - 1
    state.accounted_until = owed[0]
    if missed:
        tx.log("schedule.missed", schedule.id, "warning", count=missed, before=owed[-1].isoformat())

    for due in reversed(owed):
        if intake.occurrence_of(tx, schedule.id, firing := Firing.due_at(due)):
            continue
        if outcome := _why_not(schedule, state, due, owed[0], tx.now, awake_since):
            intake.skip(tx, schedule, firing, outcome)
            missed += outcome.status is Status.MISSED
        else:
            intake.start(tx, catalog, schedule, firing)
    if not state.paused:
        times = f"{missed} due time{'s' * (missed != 1)}"
        text = f"{schedule.id} missed {times}, as the daemon was not running, or could not run it."
        audience = catalog.define(schedule).audience
        incidents.alert(tx, audience, "missed", "missed" if missed else FINE, text * bool(missed), cause="")


def _why_not(
    schedule: Schedule,
    state: ScheduleState,
    due: datetime,
    newest: datetime,
    now: datetime,
    awake_since: datetime,
) -> Outcome | None:
    """The outcome of a due time that is skipped or missed, or None if it runs."""
    if state.paused:
        return Outcome(Status.SKIPPED, Reason.PAUSED, state.paused)
    if due < newest:
        return Outcome(
            Status.MISSED, Reason.SUPERSEDED, "The daemon did not run before the next time was due."
        )
    allowed, late = catch_up(schedule, due), now - due
    if late <= allowed or (due >= awake_since and late <= _TIMER_SLACK):
        return None
    by = format_duration(timedelta(seconds=round(late.total_seconds())))
    return Outcome(
        Status.MISSED, Reason.TOO_LATE, f"It is {by} late; catch_up is {format_duration(allowed)}."
    )


def catch_up(schedule: Schedule, due: datetime) -> timedelta:
    """How late a due time may still run: as configured, or else half its period and at most 12 hours."""
    if schedule.catch_up is not None:
        return schedule.catch_up
    period = timetable_of(schedule).period(due)
    return min(period / 2, _LONGEST_CATCH_UP) if period else _LONGEST_CATCH_UP


def _newest_first(timetable: Timetable, after: datetime, until: datetime) -> Iterator[datetime]:
    while (due := timetable.last_until(until)) and due > after:
        yield due
        until = due - datetime.resolution


def _timetable_key(schedule: Schedule) -> str:
    if schedule.cron:
        return f"{schedule.cron} {schedule.timezone}"
    return str(schedule.every or schedule.at or "events")
