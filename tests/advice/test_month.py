from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from warmcron.config.timetable import Cron
from warmcron.views.advice.record import COUNTED_DAYS, due_times

START = datetime(2027, 2, 1, tzinfo=UTC)  # the clocks change within the days that are counted


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Pacific/Auckland"])
@pytest.mark.parametrize(
    "cron", ["0 0 * * *", "59 23 * * 1", "*/30 9-14 * * 1-5", "0 6 15 * *", "0 0 29 2 *"]
)
def test_the_quick_count_of_due_times_agrees_with_walking_them_all(cron, zone):
    timetable = Cron(cron, ZoneInfo(zone))
    walked = timetable.count(START, START + timedelta(days=COUNTED_DAYS))
    assert due_times(timetable, START) == pytest.approx(walked, rel=0.02)
