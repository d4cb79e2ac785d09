"""What people paste from a crontab gets an error that names it."""

import pytest

from warmcron.config.cron import normal_cron


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("CRON_TZ=Europe/Paris 0 7 * * *", 'write timezone = "Europe/Paris"'),
        ("TZ='Asia/Tokyo' @daily", 'write timezone = "Asia/Tokyo"'),
        ("CRON_TZ=UTC\n0 7 * * *", 'write timezone = "UTC"'),
        ("0 7 * * * Europe/Paris", "has a time zone after"),
        ("0 7 * * * /usr/bin/backup --token hunter2", "has a command after"),
        ("0 7 * * mon root backup", "has a command after"),
        ("*/5 * * * * ls", "has a command after"),
        ("@daily ./report.sh", "has a command after"),
        ("0 7 * * * # mornings", "has a comment after"),
        ("MAILTO=ops 0 7 * * *", "starts with"),
        ("cron(0 7 * * ? *)", "starts with"),
        ("0 7 * * * 2027", "no field for the year"),
        ("*/30 * * * * *", "For seconds"),
        ("0 0 7 ? * MON-FRI", "For seconds"),
    ],
)
def test_the_error_names_what_was_pasted(text, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        normal_cron(text)
    assert "hunter2" not in str(caught.value)
