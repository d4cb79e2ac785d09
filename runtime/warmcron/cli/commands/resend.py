"""`warmcron resend` and `dismiss`."""

from functools import partial

import anyio
import typer

from warmcron.cli.arguments import OccurrenceName
from warmcron.cli.invocation import Invocation
from warmcron.delivery import undelivered
from warmcron.delivery.targets import label
from warmcron.store.records import Delivery, Occurrence
from warmcron.store.schema import deliveries
from warmcron.store.states import DeliveryKind, DeliveryState
from warmcron.store.transaction import Tx
from warmcron.views import lookup
from warmcron.views.occurrences import summaries
from warmcron.views.wording import short
lazy from warmcron.delivery.courier import Courier


def resend_command(ctx: typer.Context, name: OccurrenceName) -> None:
    """It calls no model, and waits for one try. A schedule's name means all of its undelivered results."""
    cli = Invocation(ctx)
    config = cli.config

    def resend(tx: Tx) -> list[tuple[Occurrence, list[str]]]:
        return [(each, undelivered.resend(tx, config, each)) for each in _named(tx, name)]

    queued = cli.write(resend)
    anyio.run(Courier(cli.store, lambda: config).see_through, [each.id for each, _ in queued])
    is_delivered = True
    for occurrence, targets in queued:
        lacking = cli.store.query(partial(_lacking, occurrence))
        is_delivered &= not lacking
        for row in lacking:
            again = " It will be tried again." * (row.state is DeliveryState.PENDING)
            cause = row.error or row.state
            cli.err.say(f"{_title(occurrence)} did not reach {label(row.target)}: {cause}.{again}")
        if not lacking and not cli.json:
            fate = f"is delivered to {', '.join(targets)}" if targets else "has reached every target already"
            cli.out.say(f"{_title(occurrence)} {fate}.")
    _conclude(cli, name, [each for each, _ in queued])
    if not is_delivered:
        raise typer.Exit(1)


def dismiss_command(ctx: typer.Context, name: OccurrenceName) -> None:
    """It can be resent until retention takes it. A schedule's name means all of its undelivered results."""
    cli = Invocation(ctx)
    dismissed = cli.write(lambda tx: [(each, undelivered.dismiss(tx, each)) for each in _named(tx, name)])
    for occurrence, targets in () if cli.json else dismissed:
        fate = f"is dismissed for {', '.join(targets)}" if targets else "is owed to no target"
        cli.out.say(f"{_title(occurrence)} {fate}.")
    _conclude(cli, name, [each for each, _ in dismissed])


def _named(tx: Tx, name: str) -> list[Occurrence]:
    return undelivered.of_schedule(tx, name) if lookup.is_known(tx, name) else [lookup.occurrence(tx, name)]


def _lacking(occurrence: Occurrence, tx: Tx) -> list[Delivery]:
    settled = deliveries.c.state.in_([DeliveryState.DELIVERED, DeliveryState.DISMISSED])
    ours = (deliveries.c.occurrence_id == occurrence.id, deliveries.c.kind == DeliveryKind.RESULT)
    return tx.where(Delivery, *ours, ~settled)


def _title(occurrence: Occurrence) -> str:
    return f"The result of {occurrence.schedule_id} {short(occurrence.id)}"


def _conclude(cli: Invocation, name: str, handled: list[Occurrence]) -> None:
    if cli.json:
        cli.emit(*cli.store.query(lambda tx: summaries(tx, handled)))
    elif not handled:
        cli.out.say(f"{name} has no undelivered result.")
