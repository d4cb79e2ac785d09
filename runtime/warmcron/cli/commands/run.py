"""`warmcron run`."""

import os
from contextlib import closing
from functools import partial
from typing import Annotated, Any

import anyio
import typer

from warmcron import presence
from warmcron.cli import result_lines, timeline_lines
from warmcron.cli.arguments import InputOptions, ScheduleName, inputs_of
from warmcron.cli.commands.dry_run import dry_run
from warmcron.cli.commands.run_fleet import run_fleet
from warmcron.cli.invocation import ANSWERED, Invocation
from warmcron.cli.signals import stop_on_signal
from warmcron.config.schedule import Schedule
from warmcron.daemon import foreground
from warmcron.daemon.wiring import Dependencies, open_store
from warmcron.money import dollars
from warmcron.runs import validation
from warmcron.runs.definition import Catalog
from warmcron.runs.lifecycle.status import live_runs
from warmcron.scheduling import control
from warmcron.store.cursor import Cursor
from warmcron.store.nodes import daemon_is_up, live_nodes
from warmcron.store.records import Event, Occurrence
from warmcron.store.states import GATE_SKIPS, LIVE, Reason
from warmcron.store.store import Store
from warmcron.store.transaction import Tx
from warmcron.views import timeline
from warmcron.views.occurrences import Summary, summary
from warmcron.views.wording import counted, short
from warmcron.workers.recovery import recover


def run_command(
    ctx: typer.Context,
    name: ScheduleName,
    dry: Annotated[
        bool, typer.Option("--dry-run", help="Show the first request and what is new, and send nothing.")
    ] = False,
    given: InputOptions = None,
) -> None:
    """A daemon does the work if one is running. Ctrl-C cancels the occurrence."""
    cli = Invocation(ctx)
    catalog = validation.load_catalog(cli.config_file, os.environ)
    schedules = validation.all_runnable(catalog, name)
    schedule, inputs = schedules[0], inputs_of(given, catalog, schedules)
    if dry:
        if schedule.id != name:
            cli.err.say(f"This is {schedule.id}, the first member. The others have the same prefix.")
        dry_run(cli, catalog, schedule, inputs)
        return
    dependencies = Dependencies(announce=partial(_tell_store_trouble, cli))
    with closing(open_store(catalog, dependencies)) as store:
        if schedule.id != name:
            ended = anyio.run(run_fleet, cli, store, catalog, dependencies, schedules, inputs)
        else:
            occurrence_id = anyio.run(_run, cli, store, catalog, dependencies, schedule, inputs)
            ended = [store.query(lambda tx: summary(tx, occurrence_id))]
            _report(cli, ended[0])
        skipped = next((each.schedule_id for each in ended if each.reason is Reason.OVERLAP), None)
        if skipped and (idle := store.query(partial(_unattended, store, skipped))):
            cli.err.say(f"No process is working on {idle}. Finish it with `warmcron daemon`,")
            cli.err.say(f"or end it with `warmcron cancel {idle}`.")
    if any(each.status not in ANSWERED and each.reason not in GATE_SKIPS for each in ended):
        raise typer.Exit(1)


async def _run(
    cli: Invocation,
    store: Store,
    catalog: Catalog,
    dependencies: Dependencies,
    schedule: Schedule,
    inputs: dict[str, Any],
) -> str:
    async with stop_on_signal() as stop:
        occurrence = await foreground.start_by_hand(store, catalog, schedule, inputs)
        if occurrence.status not in LIVE:
            return occurrence.id
        cli.err.say((schedule.id, "bold"), f" {occurrence.id}")
        timeline_lines.print_head(cli.err)
        ended = anyio.Event()
        async with anyio.create_task_group() as following, anyio.create_task_group() as cancelling:
            following.start_soon(_follow, cli, store, occurrence, ended)
            cancelling.start_soon(_cancel_when, stop, store, occurrence)
            await foreground.run_to_end(store, catalog, dependencies, occurrence)
            cancelling.cancel_scope.cancel()
            ended.set()
    return occurrence.id


async def _follow(cli: Invocation, store: Store, occurrence: Occurrence, ended: anyio.Event) -> None:
    """Print an occurrence's steps as they happen, from stored events, since a daemon may do the work."""

    def news(cursor: Cursor, tx: Tx) -> tuple[list[timeline.Step], Cursor]:
        return timeline.steps(tx, occurrence.id, cursor), cursor.advanced(tx)

    cursor, is_last_poll = Cursor(), False
    while not is_last_poll:
        with anyio.move_on_after(store.clock.poll_seconds):
            await ended.wait()
        is_last_poll = ended.is_set()
        steps, cursor = await store.read(partial(news, cursor))
        await anyio.to_thread.run_sync(timeline_lines.print_steps, cli.err, steps, occurrence.scheduled_for)


async def _cancel_when(stop: anyio.Event, store: Store, occurrence: Occurrence) -> None:
    def cancel(tx: Tx) -> None:
        recover(tx, store.state_dir)
        if (now := tx.get(Occurrence, occurrence.id)).status in LIVE:
            control.cancel(tx, now)

    await stop.wait()
    await store.write(cancel)


def _tell_store_trouble(cli: Invocation, event: Event) -> None:
    """Print that the store is unavailable, the one event that cannot be read from the store."""
    if event.event == "store.unavailable":
        cli.err.say((f"{event.fields['error']} Waiting.", "red"))


def _unattended(store: Store, schedule_id: str, tx: Tx) -> str | None:
    """The short id of the schedule's oldest live occurrence, if no process is working on it."""
    earlier = live_runs(tx, schedule_id)
    here = any(each.owner and presence.worker_is_up(store.state_dir, each.owner) for each in earlier)
    attended = here or live_nodes(tx) or daemon_is_up(tx, store.state_dir)
    return short(earlier[0].occurrence_id) if earlier and not attended else None


def _report(cli: Invocation, ended: Summary) -> None:
    calls = f"{counted(ended.model_calls, 'model call')}, {counted(ended.tool_calls, 'tool call')}"
    cli.err.say(timeline_lines.outcome(ended), f": {calls}, {dollars(ended.cost_usd)}")
    if ended.detail:
        cli.err.block(ended.detail)
    if cli.json:
        cli.emit(ended)
        return
    if ended.result:
        cli.err.say()
        cli.out.block(ended.result)
    result_lines.print_data_and_files(cli.err, ended)
