"""Arguments and options that several commands take."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import Annotated, Any

import typer

from warmcron.cli.invocation import Invocation
from warmcron.config.durations import parse_duration
from warmcron.config.problems import quoted
from warmcron.errors import UsageError, WarmcronError
from warmcron.store.states import Status
from warmcron.views.occurrences import Selection
lazy from warmcron.config.schedule import Schedule
lazy from warmcron.runs.definition import Catalog
lazy from warmcron.runs.validation import checked_inputs

MOST_ROWS = 1_000_000  # bounds the memory of one listing
_YEARS = range(1970, 9000)  # leaves room for any zone's offset


def valid_text(text: str | None) -> str | None:
    """Refuse an argument that is not UTF-8. Python keeps its bytes as surrogates, which cannot be stored."""
    try:
        (text or "").encode()
    except UnicodeEncodeError:
        raise typer.BadParameter("it is not valid UTF-8.") from None
    return text


def _schedule_names(ctx: typer.Context, incomplete: str) -> list[str]:
    with suppress(WarmcronError):
        return [name for name in Invocation(ctx).config.names if name.startswith(incomplete)]
    return []


def _named(metavar: str, description: str) -> object:
    return typer.Argument(
        metavar=metavar, help=description, callback=valid_text, autocompletion=_schedule_names
    )


_AN_OCCURRENCE = "An occurrence's id, the start of it, or a schedule's name for its latest."
ScheduleName = Annotated[str, _named("SCHEDULE", "A schedule's name, or a fleet's.")]
AnySchedule = Annotated[str | None, _named("SCHEDULE", "Only this schedule or fleet.")]
OccurrenceName = Annotated[str, _named("ID", _AN_OCCURRENCE)]
AnyOccurrence = Annotated[str | None, _named("ID", _AN_OCCURRENCE)]
Statuses = Annotated[
    list[Status] | None,
    typer.Option(
        "--status",
        metavar="STATUS",
        case_sensitive=False,
        help="Only this status, such as failed. Repeatable.",
    ),
]
InputOptions = Annotated[
    list[str] | None, typer.Option("--input", metavar="KEY=VALUE", help="Override an input. Repeatable.")
]
Since = Annotated[str | None, typer.Option(metavar="TIME", help="From a date, a time, or an age such as 7d.")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="Up to a time, or to the end of a date.")]


def moment_of(option: str, text: str, zone: tzinfo | None = None) -> datetime:
    """Parse an option's date or time. One without an offset is read in `zone`, or in the host's zone."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.strip().upper())
        if moment.year in _YEARS:
            return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    raise UsageError(
        f"{option}: {quoted(text)} is not a date or time from {_YEARS[0]} to {_YEARS[-1]}. "
        "Write it as 2027-03-01, 2027-03-01T09:00 or 2027-03-01T09:00+01:00."
    )


def selection_of(
    cli: Invocation, schedule: str | None, statuses: list[Status] | None, since: str | None, until: str | None
) -> Selection:
    start = None if since is None else _past_moment("--since", since)
    end = None if until is None else _past_moment("--until", _day_after(until))
    if start and end and start >= end:
        raise UsageError("--since is not before --until, so nothing could match.")
    if schedule is not None:
        cli.require_schedule(schedule)
    named = cli.store.query(lambda tx: Selection.named(tx, schedule))
    return replace(named, statuses=statuses or (), since=start, until=end)


def inputs_of(
    options: Sequence[str] | None,
    catalog: Catalog,
    schedules: Sequence[Schedule],
    earlier: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Turn --input options into a `Firing`'s inputs, over those of an `earlier` occurrence.

    Raises a UsageError unless each of the schedules can run with them.
    """
    given: dict[str, str] = {}
    for option in options or ():
        key, equals, value = option.partition("=")
        if not equals:
            raise UsageError("--input takes KEY=VALUE, as in --input days=30.")
        if (key := key.strip()) in given:
            raise UsageError(f"--input gives {quoted(key)} twice.")
        given[key] = value
    return checked_inputs(catalog, schedules, given, earlier)


def _past_moment(option: str, text: str) -> datetime:
    with suppress(ValueError):
        return datetime.now(UTC) - parse_duration(text)
    return moment_of(option, text)


def _day_after(text: str) -> str:
    with suppress(ValueError, OverflowError):
        return str(date.fromisoformat(text.strip()) + timedelta(days=1))
    return text
