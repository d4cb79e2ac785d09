"""`warmcron logs`."""

import time
from functools import partial
from typing import Annotated

import typer

from warmcron.cli.arguments import MOST_ROWS, AnyOccurrence
from warmcron.cli.event_lines import HANG, event_line
from warmcron.cli.invocation import Invocation
from warmcron.store.cursor import Cursor
from warmcron.store.records import Event, Occurrence
from warmcron.store.states import LIVE
from warmcron.store.transaction import Tx
from warmcron.views import events, lookup
from warmcron.views.events import EventFilter, Level

_OF_ALL = 100


def logs_command(
    ctx: typer.Context,
    name: AnyOccurrence = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Keep printing, until the occurrence ends.")
    ] = False,
    level: Annotated[Level, typer.Option(case_sensitive=False, help="This level and above.")] = Level.DEBUG,
    names: Annotated[
        list[str] | None,
        typer.Option("--event", metavar="NAME", help="Only this event, or family such as tool. Repeatable."),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit", "-n", metavar="N", min=1, max=MOST_ROWS, help=f"The last N. Without ID: {_OF_ALL}."
        ),
    ] = None,
) -> None:
    """These are the records that the daemon prints. An occurrence's include its children's."""
    cli = Invocation(ctx)
    key = None if name is None else cli.store.query(lambda tx: lookup.occurrence(tx, name)).id
    wanted = EventFilter(key, level, names or ())

    def poll(cursor: Cursor | None, tx: Tx) -> tuple[list[Event], Cursor, bool]:
        first = partial(events.newest, tx, wanted, limit or (None if key else _OF_ALL))
        found = first() if cursor is None else events.after(tx, wanted, cursor)
        is_live = key is None or tx.get(Occurrence, key).status in LIVE
        return found, (cursor or Cursor()).advanced(tx), is_live

    cursor = None
    while True:
        found, cursor, more_to_come = cli.store.query(partial(poll, cursor))
        _print(cli, found)
        if not (follow and more_to_come):
            return
        time.sleep(cli.store.clock.poll_seconds)


def _print(cli: Invocation, found: list[Event]) -> None:
    records = map(events.record, found)
    if cli.json:
        cli.emit(*records)
    else:
        for record in records:
            cli.out.say(*event_line(record), hang=HANG)
