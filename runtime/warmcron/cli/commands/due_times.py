"""`warmcron next`."""

from datetime import UTC, datetime
from itertools import islice
from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from warmcron.cli.arguments import ScheduleName, moment_of
from warmcron.cli.invocation import Invocation
from warmcron.config.timetable import Never, describe_triggers, timetable_of

_MOST_TIMES = 10_000
_END = datetime(9999, 1, 1, tzinfo=UTC)  # leaves room for any zone's offset


def next_command(
    ctx: typer.Context,
    name: ScheduleName,
    after: Annotated[
        str | None, typer.Option(metavar="TIME", help="Start after this time. Default: now.")
    ] = None,
    count: Annotated[int, typer.Option(metavar="N", min=1, max=_MOST_TIMES, help="How many.")] = 5,
) -> None:
    """Times are in the schedule's zone, and so is a TIME without an offset."""
    cli = Invocation(ctx)
    schedule = cli.config.named(name)[0]  # a fleet's members are due together
    zone = ZoneInfo(schedule.timezone)
    start = datetime.now(UTC) if after is None else moment_of("--after", after, zone)
    times = [due.astimezone(zone) for due in islice(timetable_of(schedule).times(start, _END), count)]
    if cli.json:
        cli.emit(*({"schedule_id": name, "scheduled_for": due} for due in times))
    else:
        for due in times:
            cli.out.say(f"{due.isoformat()}  ", (f"{due:%A}", "dim"))
    if isinstance(timetable_of(schedule), Never):
        cli.err.say(f"{name} has no timetable. It runs {describe_triggers(schedule)}.")
    elif not times:
        cli.err.say(f"{name} has no due time after {start.astimezone(zone).isoformat(timespec='seconds')}.")
    elif not schedule.enabled:
        cli.err.say(f"{name} is disabled, so the daemon does not run these.")
