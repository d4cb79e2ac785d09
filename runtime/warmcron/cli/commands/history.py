"""`warmcron history`."""

from typing import Annotated

import typer

from warmcron.cli.arguments import MOST_ROWS, AnySchedule, Since, Statuses, Until, selection_of
from warmcron.cli.invocation import Invocation
from warmcron.cli.text import local
from warmcron.store.states import DeliveryState
from warmcron.views.occurrences import Entry, history
from warmcron.views.wording import counted, price, short
lazy from warmcron.cli.screen import styled

_ON_SCREEN = 20
_AS_JSON = 1000


def history_command(
    ctx: typer.Context,
    schedule: AnySchedule = None,
    statuses: Statuses = None,
    since: Since = None,
    until: Until = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            "-n",
            metavar="N",
            min=1,
            max=MOST_ROWS,
            help=f"How many. Default: {_ON_SCREEN}, or {_AS_JSON} with --json.",
        ),
    ] = None,
) -> None:
    cli = Invocation(ctx)
    selection = selection_of(cli, schedule, statuses, since, until)
    most = limit or (_AS_JSON if cli.json else _ON_SCREEN)
    found = cli.store.query(lambda tx: history(tx, selection, most + 1))
    if cli.json:
        cli.emit(*found[:most])
    elif found:
        _print(cli, found[:most])
    else:
        cli.out.say("No occurrence matches." if selection.tests() else "Nothing has run yet.")
    if len(found) > most and not limit:
        typer.echo(f"These are the newest {most}. For more, use --limit.", err=True)


def _print(cli: Invocation, found: list[Entry]) -> None:
    def note(each: Entry) -> str:
        unsent = f"delivery {each.delivery}" if each.delivery not in (None, DeliveryState.DELIVERED) else None
        lapsed = f"{counted(each.lapsed, 'request')} lapsed" if each.lapsed else None
        return ", ".join(filter(None, (each.kind, each.reason, unsent, lapsed, each.change)))

    rows = [
        (
            short(each.occurrence_id),
            each.schedule_id,
            local(each.scheduled_for, "%b %d %H:%M"),
            styled(each.status),
            str(each.model_calls),
            price(each.cost_usd, each.estimated),
            note(each),
        )
        for each in found
    ]
    cli.out.table(("id", "schedule", "due", "status", "calls", "cost", ""), rows, right={4, 5})
