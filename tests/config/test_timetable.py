from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warmcron.config.schedule import Schedule
from warmcron.config.timetable import timetable_of

MINUTE = timedelta(minutes=1)
NEW_YORK = "America/New_York"

# Expression, zone, a moment, and the due times that follow it. Times are UTC, and in 2027 unless they say.
CASES = {
    "zero is Sunday": ("0 9 * * 0", "UTC", "01-02T12:00", "01-03T09:00 01-10T09:00 01-17T09:00 01-24T09:00"),
    "seven is Sunday": ("0 9 * * 7", "UTC", "01-02T12:00", "01-03T09:00 01-10T09:00 01-17T09:00 01-24T09:00"),
    "one is Monday": ("0 9 * * 1", "UTC", "01-02T12:00", "01-04T09:00 01-11T09:00 01-18T09:00 01-25T09:00"),
    "numbered working days": (
        "0 9 * * 1-5",
        "UTC",
        "01-02T12:00",
        "01-04T09:00 01-05T09:00 01-06T09:00 01-07T09:00 01-08T09:00 01-11T09:00",
    ),
    "weekday steps start on Sunday": (
        "0 9 * * */2",
        "UTC",
        "01-02T12:00",
        "01-03T09:00 01-05T09:00 01-07T09:00 01-09T09:00",
    ),
    "named working days": (
        "0 9 * * mon-fri",
        "UTC",
        "01-02T12:00",
        "01-04T09:00 01-05T09:00 01-06T09:00 01-07T09:00 01-08T09:00 01-11T09:00",
    ),
    "upper-case range from Sunday": (
        "0 9 * * SUN-TUE",
        "UTC",
        "01-02T12:00",
        "01-03T09:00 01-04T09:00 01-05T09:00 01-10T09:00",
    ),
    "step over named days": (
        "0 9 * * mon-fri/2",
        "UTC",
        "01-02T12:00",
        "01-04T09:00 01-06T09:00 01-08T09:00 01-11T09:00",
    ),
    "named months": (
        "0 0 1 jan,jul *",
        "UTC",
        "01-02T12:00",
        "07-01T00:00 2028-01-01T00:00 2028-07-01T00:00 2029-01-01T00:00",
    ),
    "either day field": (
        "0 0 13 * fri",
        "UTC",
        "01-02T12:00",
        "01-08T00:00 01-13T00:00 01-15T00:00 01-22T00:00",
    ),
    "starred day field needs both": (
        "0 0 */2 * mon",
        "UTC",
        "01-02T12:00",
        "01-11T00:00 01-25T00:00 02-01T00:00 02-15T00:00",
    ),
    "minute step restarts hourly": (
        "*/35 * * * *",
        "UTC",
        "01-02T12:00",
        "01-02T12:35 01-02T13:00 01-02T13:35 01-02T14:00",
    ),
    "step as wide as the hour": (
        "*/60 * * * *",
        "UTC",
        "01-02T12:00",
        "01-02T13:00 01-02T14:00 01-02T15:00 01-02T16:00",
    ),
    "months without a 31st": (
        "0 0 31 * *",
        "UTC",
        "01-02T12:00",
        "01-31T00:00 03-31T00:00 05-31T00:00 07-31T00:00",
    ),
    "29 February": ("0 0 29 2 *", "UTC", "01-02T12:00", "2028-02-29T00:00 2032-02-29T00:00"),
    "strictly later": ("0 12 * * *", "UTC", "01-02T12:00", "01-03T12:00 01-04T12:00"),
    "time in the gap runs as it ends": (
        "30 2 * * *",
        NEW_YORK,
        "03-13T17:00",
        "03-14T07:00 03-15T06:30 03-16T06:30",
    ),
    "two times in the gap are one run": (
        "0,30 2 * * *",
        NEW_YORK,
        "03-13T17:00",
        "03-14T07:00 03-15T06:00 03-15T06:30",
    ),
    "asked just after the gap": ("30 2 * * *", NEW_YORK, "03-14T07:10", "03-15T06:30 03-16T06:30"),
    "repeated time runs first only": (
        "30 1 * * *",
        NEW_YORK,
        "11-06T16:00",
        "11-07T05:30 11-08T06:30 11-09T06:30",
    ),
    "asked inside the repeated hour": ("30 1 * * *", NEW_YORK, "11-07T06:10", "11-08T06:30 11-09T06:30"),
    "wildcard runs in both hours": (
        "*/30 * * * *",
        NEW_YORK,
        "11-07T04:45",
        "11-07T05:00 11-07T05:30 11-07T06:00 11-07T06:30 11-07T07:00",
    ),
    "wall time holds across the change": (
        "0 9 * * *",
        NEW_YORK,
        "03-13T05:00",
        "03-13T14:00 03-14T13:00 03-15T13:00",
    ),
    "half-hour gap": (
        "15 2 * * *",
        "Australia/Lord_Howe",
        "10-02T01:30",
        "10-02T15:30 10-03T15:15 10-04T15:15",
    ),
    "wildcard across a half-hour shift": (
        "0 */6 * * *",
        "Australia/Lord_Howe",
        "10-02T12:30",
        "10-02T13:30 10-02T19:00 10-03T01:00",
    ),
    "day that begins with a gap": (
        "0 12 * * sun",
        "America/Santiago",
        "09-01T16:00",
        "09-05T15:00 09-12T15:00",
    ),
    "morning keeps its hour": ("0 9 * * *", "America/Toronto", "03-13T00:00", "03-13T14:00 03-14T13:00"),
    "Monday east of UTC": ("10 4 * * 1-5", "Asia/Singapore", "01-02T00:00", "01-03T20:10"),
    "Sunday by name": ("0 0 * * SUN", "UTC", "01-02T12:00", "01-03T00:00"),
    "a day matching both fields runs once": (
        "0 0 1,15 * 5",
        "UTC",
        "2026-12-31T12:00",
        "01-01T00:00 01-08T00:00 01-15T00:00 01-22T00:00 01-29T00:00",
    ),
    "a range may end on Sunday": (
        "0 0 * * sat-sun",
        "UTC",
        "01-01T12:00",
        "01-02T00:00 01-03T00:00 01-09T00:00",
    ),
    "a macro": ("@weekly", "UTC", "01-02T12:00", "01-03T00:00 01-10T00:00"),
    "a day that a zone skipped": (
        "0 9 * * *",
        "Pacific/Apia",
        "2011-12-29T20:00",
        "2011-12-30T10:00 2011-12-30T19:00",
    ),
}


def utc(text):
    return datetime.fromisoformat(text if text[4] == "-" else f"2027-{text}").replace(tzinfo=UTC)


def timetable(zone="UTC", **when):
    return timetable_of(Schedule(id="job", timezone=zone, prompt="Look.", workspace=Path("/srv"), **when))


@pytest.mark.parametrize("case", CASES)
def test_cron_is_due_when_vixie_cron_would_run_it(case):
    cron, zone, after, following = CASES[case]
    table, expected = timetable(zone, cron=cron), [utc(text) for text in following.split()]
    assert list(table.times(utc(after), expected[-1])) == expected
    assert [table.last_until(due) for due in expected] == expected
    assert [table.last_until(due - timedelta(microseconds=1)) for due in expected[1:]] == expected[:-1]


@pytest.mark.parametrize("night", ["03-14T00:00", "11-07T00:00"])
@pytest.mark.parametrize(("when", "minutes"), [({"cron": "*/15 * * * *"}, 15), ({"every": "2h"}, 120)])
def test_a_steady_pace_holds_while_the_clocks_change(night, when, minutes):
    start = utc(night)
    times = timetable(NEW_YORK, **when).times(start, start + timedelta(hours=12))
    assert list(times) == [start + step * MINUTE for step in range(minutes, 721, minutes)]


def field(low, high, likely):
    """A cron field's text, with the values that it stands for."""
    value = st.sampled_from(likely) | st.integers(low, high)
    return st.one_of(
        st.just(("*", range(low, high + 1))),
        st.integers(1, high).map(lambda step: (f"*/{step}", range(low, high + 1, step))),
        st.lists(value, min_size=1, max_size=3).map(lambda values: (",".join(map(str, values)), values)),
        st.tuples(value, value)
        .map(sorted)
        .map(lambda ends: ("{}-{}".format(*ends), range(ends[0], ends[1] + 1))),
    )


def watch_the_clock(fields, zone, start, end):
    """Cron as a daemon does it: wake each minute, read the wall clock, and notice when it jumps."""
    minutes, hours, days, weekdays = (values for _, values in fields)
    starred = [text.startswith("*") for text, _ in fields]

    def matches(wall):
        on_day = (wall.day in days, wall.isoweekday() in weekdays or wall.isoweekday() % 7 in weekdays)
        return wall.minute in minutes and wall.hour in hours and (all if any(starred[2:]) else any)(on_day)

    due, now = [], start
    latest = start.astimezone(zone).replace(tzinfo=None)
    while (now := now + MINUTE) <= end:
        wall = now.astimezone(zone).replace(tzinfo=None)
        unseen = [latest + (step + 1) * MINUTE for step in range((wall - latest) // MINUTE)]
        if any(map(matches, [wall] if any(starred[:2]) else unseen)):
            due.append(now)
        latest = max(latest, wall)
    return due


CLOCK_CHANGES = [
    (NEW_YORK, "03-14T07:00"),
    (NEW_YORK, "11-07T06:00"),
    ("Europe/Dublin", "10-31T01:00"),
    ("Australia/Lord_Howe", "04-03T15:00"),
    ("Australia/Lord_Howe", "10-02T15:30"),
    ("America/Santiago", "04-04T03:00"),
    ("America/Santiago", "09-05T04:00"),
    ("Antarctica/Troll", "03-28T01:00"),
    ("Antarctica/Troll", "10-31T01:00"),
]
ANY_DAY = st.just(("*", range(32)))


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    fields=st.tuples(
        field(0, 59, [0, 30]),
        field(0, 23, [0, 1, 2, 3, 23]),
        ANY_DAY | field(1, 31, [3, 4, 5, 7, 14, 28, 31]),
        ANY_DAY | field(0, 7, [0, 6, 7]),
    ),
    change=st.sampled_from(CLOCK_CHANGES),
    offsets=st.lists(st.floats(-9000, 9000), min_size=5, max_size=5),
)
def test_cron_agrees_with_a_daemon_that_watches_the_clock(fields, change, offsets):
    zone, middle = ZoneInfo(change[0]), utc(change[1])
    start, end = middle - timedelta(hours=14), middle + timedelta(hours=14)
    table = timetable(zone.key, cron="{} {} {} * {}".format(*(text for text, _ in fields)))
    expected = watch_the_clock(fields, zone, start, end)
    assert list(table.times(start, end)) == expected
    for moment in (middle + timedelta(seconds=offset) for offset in offsets):
        following, last = table.next_after(moment.astimezone(zone)), table.last_until(moment)
        assert (following if following <= end else None) == min(
            (t for t in expected if t > moment), default=None
        )
        assert (last if last > start else None) == max((t for t in expected if t <= moment), default=None)
    assert table.describe().endswith(f"({zone.key})")


def test_every_counts_from_the_epoch():
    table = timetable(NEW_YORK, every=timedelta(minutes=7))
    due = table.next_after(utc("01-02T12:00"))
    assert due.timestamp() % 420 == 0
    assert table.last_until(due) == due
    assert table.last_until(due - MINUTE) == due - 7 * MINUTE <= utc("01-02T12:00")


def test_at_is_due_once_and_has_no_period():
    table, due = timetable("Europe/Berlin", at="2027-03-01 09:00"), utc("03-01T08:00")
    assert list(table.times(utc("01-01T00:00"), utc("12-31T00:00"))) == [due]
    assert (table.last_until(due - MINUTE), table.last_until(due), table.next_after(due)) == (None, due, None)
    assert table.period(due) is None


def test_the_period_is_the_gap_to_the_next_due_time():
    assert timetable(cron="0 7 * * 1-5").period(utc("01-08T07:00")) == timedelta(days=3)
    assert timetable(NEW_YORK, cron="0 9 * * *").period(utc("03-13T14:00")) == timedelta(hours=23)
    assert timetable(every="90s").period(utc("01-08T07:01")) == timedelta(seconds=90)


@pytest.mark.parametrize("when", [{"cron": "@daily"}, {"every": "1d"}])
def test_nothing_is_due_after_the_end_of_the_calendar(when):
    assert timetable("Asia/Tokyo", **when).next_after(utc("9999-12-31T23:00")) is None


def test_a_wildcard_job_that_only_names_skipped_times_is_never_due():
    assert timetable(NEW_YORK, cron="* 2 8-14 3 */7").next_after(utc("01-01T00:00")) is None


@pytest.mark.parametrize(
    ("when", "phrase"),
    [
        ({"cron": "0 7 * * 1-5"}, "at 07:00 on Monday through Friday (Europe/Berlin)"),
        ({"every": "90 minutes"}, "every 1h 30m"),
        ({"at": "2027-03-01T09:00"}, "once, at 2027-03-01 09:00:00 (Europe/Berlin)"),
    ],
)
def test_a_timetable_describes_itself(when, phrase):
    table = timetable("Europe/Berlin", **when)
    assert (table.describe(), table.notes()) == (phrase, [])


@pytest.mark.parametrize(
    ("when", "words"),
    [
        ({"cron": "0 0 1,15 * 5"}, "either"),
        ({"cron": "*/35 * * * *"}, "each hour"),
        ({"every": "1d"}, "00:00 UTC"),
    ],
)
def test_a_surprising_timetable_comes_with_a_note(when, words):
    [note] = timetable(**when).notes()
    assert words in note
