"""`warmcron cancel`, `pause` and `resume`."""

from collections.abc import Callable
from typing import Annotated

import typer

from warmcron.cli.arguments import OccurrenceName, ScheduleName
from warmcron.cli.invocation import Invocation
from warmcron.scheduling import control, fleets
from warmcron.store.fleets import is_fleet
from warmcron.store.states import LIVE
from warmcron.store.transaction import Tx
from warmcron.views import lookup
from warmcron.views.occurrences import Summary, summaries, summary
from warmcron.views.wording import counted, short
from warmcron.workers.recovery import recover


def cancel_command(
    ctx: typer.Context,
    name: OccurrenceName,
    everything: Annotated[
        bool, typer.Option("--all", help="All that a schedule has under way or waiting.")
    ] = False,
) -> None:
    """A schedule's name means its latest occurrence that has not ended, and a fleet's means all of those."""
    cli = Invocation(ctx)
    if everything:
        cli.require_schedule(name)
    if everything or cli.store.query(lambda tx: is_fleet(tx, name)):
        _cancel_all(cli, name)
        return

    def cancel(tx: Tx) -> Summary:
        occurrence = lookup.to_cancel(tx, name)
        control.cancel(tx, occurrence)
        recover(tx, cli.state_dir)  # a run whose process has died would never stop by itself
        return summary(tx, occurrence.id)

    shown = cli.write(cancel)
    stopping = " Its work in flight is being stopped." if shown.status in LIVE else ""
    cli.confirm(shown, f"Cancelled {shown.schedule_id} {short(shown.occurrence_id)}.{stopping}")


def _cancel_all(cli: Invocation, name: str) -> None:
    def cancel(tx: Tx) -> list[Summary]:
        cancelled = fleets.cancel_all(tx, name)
        recover(tx, cli.state_dir)
        return summaries(tx, cancelled)

    shown = cli.write(cancel)
    if cli.json:
        cli.emit(*shown)
    else:
        stopping = " Work in flight is being stopped." * any(each.status in LIVE for each in shown)
        cli.out.say(f"Cancelled {counted(len(shown), 'occurrence')} of {name}.{stopping}")


def pause_command(ctx: typer.Context, name: ScheduleName) -> None:
    """Queued runs are cancelled. A run in flight goes on, and `warmcron run` still works."""
    _switch(Invocation(ctx), name, control.pause, f"{name} is paused. To go on: warmcron resume {name}")


def resume_command(ctx: typer.Context, name: ScheduleName) -> None:
    _switch(Invocation(ctx), name, control.resume, f"{name} is no longer paused.")


def _switch(cli: Invocation, name: str, change: Callable[[Tx, str], None], message: str) -> None:
    cli.require_schedule(name)
    cli.write(lambda tx: change(tx, name))
    cli.confirm({"schedule_id": name, "paused": change is control.pause}, message)
