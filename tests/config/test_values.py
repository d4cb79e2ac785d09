from datetime import UTC, datetime, timedelta
from decimal import Decimal
from operator import attrgetter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warmcron.config.cron import normal_cron
from warmcron.config.durations import LONGEST
from warmcron.config.schedule import Schedule
from warmcron.config.timetable import timetable_of

seeded = settings(derandomize=True, deadline=None, database=None)
NINE = datetime(2027, 3, 1, 9, tzinfo=UTC)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('every = "15 minutes"', timedelta(minutes=15)),
        ('every = "1h 30m"', timedelta(minutes=90)),
        ('every = "1h30m"', timedelta(minutes=90)),
        ('every = " 1.5 Hours "', timedelta(minutes=90)),
        ('every = "1 day, 2 hours and 1s"', timedelta(hours=26, seconds=1)),
        ('every = "1s"', timedelta(seconds=1)),
        ('cron = " 0\t9  * *  MON, Wed "', "0 9 * * mon,wed"),
        ('cron = "0 9 * January Monday-Friday"', "0 9 * jan mon-fri"),
        ('cron = "@Daily"', "0 0 * * *"),
        ("at = 2027-03-01T09:00:00", NINE),
        ("at = 2027-03-01T10:00:00+01:00", NINE),
        ('at = "2027-03-01 09:00"', NINE),
        ('at = "2027-03-01 09:00 utc"', NINE),
        ('at = "2027-03-01 10:00"\ntimezone = "Europe/Berlin"', NINE),
        ('at = "2027/03/01 10:00 +01:00"', NINE),
        ("at = 2027-03-01", NINE.replace(hour=0)),
        ('timezone = "america/new york"', "America/New_York"),
        ('timezone = "utc"', "UTC"),
        ('overlap = " Queue"', "queue"),
        ('effort = "HIGH"', "high"),
        ('thinking = "Between-Tools"', "between_tools"),
        ('thinking = "off"', "disabled"),
        ("thinking = false", "disabled"),
        ('thinking = "2048"', 2048),
        ("cache.policy = false", "off"),
        ('enabled = "off"', False),
        ('catch_up = "off"', timedelta(0)),
        ("gate = false", ()),
        ("deadman = false", None),
        ('tools = "read_file"', ("read_file",)),
        ('deliver = "file://reports"', ("file://reports",)),
        ('max_tokens = "8,000"', 8000),
        ('limits.cost_usd = "$5"', Decimal(5)),
        ('limits.cost_usd = "0.50 USD"', Decimal("0.5")),
        ('limits.cost_usd = "$1,500"', Decimal(1500)),
        ("limits.cost_usd = 0.1", Decimal("0.1")),
        ("limits.cost_usd = 1e-7", Decimal("0.0000001")),
        ("limits.cost_usd = 1_000_000", Decimal(1_000_000)),
    ],
)
def test_a_value_is_read_as_it_was_meant(folder, line, expected):
    schedule = folder.schedule(line)
    assert attrgetter(line.split()[0])(schedule) == expected
    assert Schedule.model_validate_json(schedule.model_dump_json()) == schedule


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("every = 15", "has no unit"),
        ('every = "15"', "has no unit"),
        ('every = "1M"', "minutes or months"),
        ('every = "2 months"', "differ in length"),
        ('every = "1,5h"', "length of time"),
        ('every = "1h 30"', "length of time"),
        ('every = "-5m"', "length of time"),
        ('every = "5 minuts"', 'Did you mean "minut'),
        ('every = "500ms"', "at least 1s"),
        ('every = "999999999999999w"', "at most"),
        ('cron = "0 0 9 * * *"', "needs five fields"),
        ('cron = "0 0 30 2 *"', "never comes due"),
        ('cron = "0 24 * * *"', '"24" is not a valid hour'),
        ('cron = "0 0 * * fri-mon"', "rising ranges"),
        ('cron = "@reboot"', "is not one of"),
        ('at = "2027-02-30 09:00"', "day"),
        ('at = "03/01/2027"', "year first"),
        ('at = "2027-03-01 09:00 PM"', "not a date and time"),
        ("at = 20270301", "must be a date and time"),
        ("at = 09:00:00", "must be a date and time"),
        ("at = 9999-12-31T23:00:00-05:00", "must be in the years"),
        ('at = 2027-03-14T02:30:00\ntimezone = "America/New_York"', "does not exist"),
        ('at = 2027-11-07T01:30:00\ntimezone = "America/New_York"', "2027-11-07T01:30:00-05:00"),
        ('timezone = "Berlin"', 'Did you mean "Europe/Berlin"?'),
        ('timezone = "Europe"', "not an IANA time zone"),
        ('timezone = "../etc"', "not an IANA time zone"),
        ('prompt = " \\n"', "is blank"),
        pytest.param(f'prompt = "{"x" * 1_000_001}"', "1,000,000 characters", id="long prompt"),
        ('overlap = "queu"', 'Did you mean "queue"?'),
        ("thinking = 1023", "at least 1024"),
        ("thinking = 16000", "below max_tokens"),
        ("thinking = true", "must be one of"),
        ("max_tokens = true", "whole number"),
        ("max_tokens = 1.5", "whole number"),
        ('enabled = "maybe"', "true or false"),
        ('gate = "./check.sh --fast"', '["du", "-sh"'),
        ('gate = [""]', "program"),
        ("only_on_change = true", "needs a gate"),
        ('tools = ["fetch", "fetch"]', '"fetch" more than once'),
        ('tools = "fetch, shell"', "Write several as"),
        ('deliver = ["${CHAT-URL}"]', "broken reference"),
        ('workspace = ""', "must be a path"),
        ("limits = 5", "must be a table"),
        ("limits.model_calls = 65", "at most 64"),
        ("limits.tool_calls = 257", "at most 256"),
        ('limits.run_time = "25h"', "at most 1d"),
        ("limits.cost_usd = 1_000_001", "between 0 and 1,000,000"),
        ("limits.cost_usd = -1", "between 0 and 1,000,000"),
        ("limits.cost_usd = nan", "amount of US dollars"),
        ('limits.cost_usd = "\u20ac5"', "amount of US dollars"),
        ('limits.cost_usd = "1,500"', "decimals or thousands"),
        ("limits.cost_usd = 1e-20", "decimal places"),
    ],
)
def test_a_bad_value_is_refused_by_file_key_and_cause(folder, line, cause):
    folder.add(line)
    [error] = folder.errors()
    assert error.startswith(f"schedules/job.toml: {line.split()[0]}")
    assert cause in error


def test_the_daily_cap_follows_a_higher_run_cap_unless_it_is_set(folder):
    assert folder.schedule("limits.cost_usd = 2").limits.daily_usd == 10
    assert folder.schedule("limits.cost_usd = 40").limits.daily_usd == 40
    assert folder.schedule("limits = { cost_usd = 40, daily_usd = 7 }").limits.daily_usd == 7


@seeded
@given(every=st.timedeltas(timedelta(seconds=1), LONGEST), cost=st.decimals(0, 1_000_000, places=12))
def test_a_stored_schedule_comes_back_the_same(every, cost):
    schedule = Schedule(
        id="job",
        timezone="UTC",
        prompt="Look.",
        workspace=Path("/absent"),
        every=every,
        limits={"cost_usd": cost},
    )
    assert (schedule.every, schedule.limits.cost_usd) == (every, cost)
    assert Schedule.model_validate_json(schedule.model_dump_json()) == schedule


PIECES = st.sampled_from([*"*,-/#LW017", "31", "*/2", "sun", "mon", "feb", "\u00b2"])


@settings(seeded, max_examples=500)
@given(st.integers(0, 4), st.lists(PIECES, min_size=1, max_size=5).map("".join))
def test_a_cron_field_is_either_usable_or_refused(position, text):
    fields = ["0", "0", "*", "*", "*"]
    fields[position] = text
    try:
        cron = normal_cron(" ".join(fields))
    except ValueError as error:
        refusal = str(error)
    else:
        table = timetable_of(Schedule(id="job", timezone="UTC", prompt="Look.", workspace=Path(), cron=cron))
        assert table.last_until(NINE) <= NINE < table.next_after(NINE)
        assert table.describe()
        return
    assert "is not a valid" in refusal or "needs five fields" in refusal
