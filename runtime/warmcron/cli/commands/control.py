"""`warmcron cancel`, `pause` and `resume`."""

from collections.abc import Callable

import typer

from warmcron.cli.arguments import OccurrenceName, ScheduleName
from warmcron.cli.invocation import Invocation
from warmcron.scheduling import control
from warmcron.store.states import LIVE
from warmcron.store.transaction import Tx
from warmcron.views import lookup
from warmcron.views.occurrences import Summary, summary
from warmcron.views.wording import short
from warmcron.workers.recovery import recover


def cancel_command(ctx: typer.Context, name: OccurrenceName) -> None:
    """A schedule's name means its latest occurrence that has not ended."""
    cli = Invocation(ctx)

    def cancel(tx: Tx) -> Summary:
        occurrence = lookup.occurrence(tx, name, prefer=lookup.IS_LIVE)
        control.cancel(tx, occurrence)
        recover(tx, cli.state_dir)  # a run whose process has died would never stop by itself
        return summary(tx, occurrence.id)

    shown = cli.write(cancel)
    stopping = " Its work in flight is being stopped." if shown.status in LIVE else ""
    cli.confirm(shown, f"Cancelled {shown.schedule_id} {short(shown.occurrence_id)}.{stopping}")


def pause_command(ctx: typer.Context, name: ScheduleName) -> None:
    """A run in flight goes on, and `warmcron run` still works."""
    _switch(Invocation(ctx), name, control.pause, f"{name} is paused. To go on: warmcron resume {name}")


def resume_command(ctx: typer.Context, name: ScheduleName) -> None:
    _switch(Invocation(ctx), name, control.resume, f"{name} is no longer paused.")


def _switch(cli: Invocation, name: str, change: Callable[[Tx, str], None], message: str) -> None:
    cli.require_schedule(name)
    cli.write(lambda tx: change(tx, name))
    cli.confirm({"schedule_id": name, "paused": change is control.pause}, message)
