"""`warmcron check`."""

import os
from datetime import UTC, datetime

import typer

from warmcron.cli.invocation import Invocation
from warmcron.config.timetable import timetable_of
from warmcron.runs.validation import load_catalog


def check_command(ctx: typer.Context) -> None:
    cli = Invocation(ctx)
    for schedule in load_catalog(cli.config_file, os.environ).config.schedules.values():
        timetable = timetable_of(schedule)
        if cli.json:
            cli.emit({"schedule_id": schedule.id, "next_due": timetable.next_after(datetime.now(UTC))})
        else:
            cli.out.say((schedule.id, "bold"), f": {timetable.describe()}")
