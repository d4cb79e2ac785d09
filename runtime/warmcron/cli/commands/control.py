"""`warmcron cancel`, `pause` and `resume`."""

from typing import Annotated

import anyio
import typer

from warmcron.cli.arguments import OccurrenceName, ScheduleName
from warmcron.cli.invocation import Invocation
from warmcron.scheduling import control, fleets
from warmcron.store.fleets import is_fleet
from warmcron.store.records import Occurrence
from warmcron.store.states import LIVE
from warmcron.store.store import Work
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
    cancelled = anyio.run(fleets.cancel_all, _writer(cli), name)
    cli.write(lambda tx: recover(tx, cli.state_dir))
    keys = [each.id for each in cancelled]
    shown = cli.store.query(lambda tx: summaries(tx, tx.get_many(Occurrence, keys)))
    if cli.json:
        cli.emit(*shown)
    else:
        stopping = " Work in flight is being stopped." * any(each.status in LIVE for each in shown)
        cli.out.say(f"Cancelled {counted(len(shown), 'occurrence')} of {name}.{stopping}")


def pause_command(ctx: typer.Context, name: ScheduleName) -> None:
    """Queued runs are cancelled. A run in flight goes on, and `warmcron run` still works."""
    cli = Invocation(ctx)
    cli.require_schedule(name)
    anyio.run(fleets.pause_all, _writer(cli), name)
    cli.confirm({"schedule_id": name, "paused": True}, f"{name} is paused. To go on: warmcron resume {name}")


def resume_command(ctx: typer.Context, name: ScheduleName) -> None:
    cli = Invocation(ctx)
    cli.require_schedule(name)
    cli.write(lambda tx: control.resume(tx, name))
    cli.confirm({"schedule_id": name, "paused": False}, f"{name} is no longer paused.")


def _writer(cli: Invocation) -> fleets.Write:
    """Writes that fail if the journal cannot be used, where `Store.write` would wait."""

    async def write[T](work: Work[T]) -> T:
        return cli.write(work)

    return write
