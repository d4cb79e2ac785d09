"""`warmcron run` and `warmcron rerun`."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import Annotated

import anyio
import typer

from warmcron import presence
from warmcron.cli import result_lines, timeline_lines
from warmcron.cli.arguments import InputOptions, OccurrenceName, ScheduleName, inputs_of, valid_text
from warmcron.cli.commands.dry_run import dry_run
from warmcron.cli.commands.run_fleet import cancel_when, run_fleet
from warmcron.cli.invocation import ANSWERED, Invocation
from warmcron.cli.signals import stop_on_signal
from warmcron.config.schedule import Effort, Schedule
from warmcron.daemon import foreground
from warmcron.daemon.foreground import Watch
from warmcron.daemon.loading import sound_part
from warmcron.daemon.wiring import Dependencies, open_store
from warmcron.errors import UsageError
from warmcron.money import dollars
from warmcron.runs import validation
from warmcron.runs.definition import Catalog
from warmcron.runs.lifecycle.status import live_runs
from warmcron.scheduling import by_hand
from warmcron.scheduling.by_hand import Options
from warmcron.store.cursor import Cursor
from warmcron.store.nodes import daemon_is_up, live_nodes
from warmcron.store.records import Event, Occurrence
from warmcron.store.states import GATE_SKIPS, Reason
from warmcron.store.store import Store
from warmcron.store.transaction import Tx
from warmcron.views import lookup, timeline
from warmcron.views.occurrences import Entry, Summary, entries
from warmcron.views.wording import counted, short

DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show the first request and what is new, and send nothing.")
]
Trial = Annotated[
    bool, typer.Option("--trial", help="Call the model, but deliver nothing and change nothing.")
]
TrialModel = Annotated[
    str | None, typer.Option("--model", metavar="MODEL", help="Try this model.", callback=valid_text)
]
TrialEffort = Annotated[
    Effort | None, typer.Option("--effort", case_sensitive=False, help="Try this effort.")
]


def run_command(
    ctx: typer.Context,
    name: ScheduleName,
    given: InputOptions = None,
    dry: DryRun = False,
    trial: Trial = False,
    model: TrialModel = None,
    effort: TrialEffort = None,
) -> None:
    """A daemon does the work if one is running, but for a trial's. Ctrl-C cancels the occurrence."""
    _start(Invocation(ctx), name, given, None, dry=dry, trial=trial, model=model, effort=effort)


def rerun_command(
    ctx: typer.Context,
    name: OccurrenceName,
    given: InputOptions = None,
    dry: DryRun = False,
    trial: Trial = False,
    model: TrialModel = None,
    effort: TrialEffort = None,
) -> None:
    """It has that one's due time, inputs, payload, news and memory, under today's definition.

    Without --trial, its result is delivered. A schedule's name means its latest real run.
    """
    cli = Invocation(ctx)
    original = cli.store.query(lambda tx: lookup.to_repeat(tx, name))
    _start(cli, original.schedule_id, given, original, dry=dry, trial=trial, model=model, effort=effort)


def _load(cli: Invocation, name: str) -> tuple[Catalog, list[Schedule]]:
    catalog = sound_part(cli.config_file, os.environ)
    schedules = validation.all_runnable(catalog, name)
    if catalog.config.problems:
        cli.err.say((f"The config has mistakes that do not touch {name}. See: warmcron check", "yellow"))
    return catalog, schedules


def _start(
    cli: Invocation,
    name: str,
    given: list[str] | None,
    original: Occurrence | None,
    *,
    dry: bool,
    trial: bool,
    model: str | None,
    effort: Effort | None,
) -> None:
    catalog, schedules = _load(cli, name)
    schedule, is_fleet = schedules[0], name in catalog.config.fleets
    if is_fleet and (original or (trial and not dry)):
        what = "rerun" if original else "trial"
        raise UsageError(
            f"{name} is a fleet, and a {what} is of one member. Name one, such as {schedule.id}."
        )
    inputs = inputs_of(given, catalog, schedules, original.inputs if original else None)
    options = Options(inputs, trial, original.id if original else None)
    if model is not None or effort:
        if not (trial or dry):
            raise UsageError("--model and --effort need --trial. For real runs, edit the schedule's file.")
        catalog = by_hand.varied(catalog, schedule, model, effort)
        as_written, schedule = schedule, catalog.config.schedule(schedule.id)
        if schedule.thinking != as_written.thinking:
            cli.err.say(
                (f"thinking = {as_written.thinking} does not go with that, and is left out.", "yellow")
            )
    if dry:
        if is_fleet:
            cli.err.say(f"This is {schedule.id}, the first member. The others have the same prefix.")
        shown = (
            cli.store.query(partial(by_hand.shown_again, catalog, schedule, options)) if original else None
        )
        dry_run(cli, catalog, schedule, inputs, shown)
        return
    dependencies = Dependencies(announce=partial(_tell_store_trouble, cli))
    with closing(open_store(catalog, dependencies)) as store:
        ended: Sequence[Summary]
        if is_fleet:
            ended = anyio.run(run_fleet, cli, store, catalog, dependencies, schedules, options)
        else:
            work = partial(foreground.run, store, catalog, dependencies, schedule, options)
            ended = [_run_one(cli, store, work)]
        skipped = next((each.schedule_id for each in ended if each.reason is Reason.OVERLAP), None)
        if skipped and (idle := store.query(partial(_unattended, store, skipped))):
            cli.err.say(f"No process is working on {idle}. Finish it with `warmcron daemon`,")
            cli.err.say(f"or end it with `warmcron cancel {idle}`.")
    if any(each.status not in ANSWERED and each.reason not in GATE_SKIPS for each in ended):
        raise typer.Exit(1)


def _run_one(cli: Invocation, store: Store, work: Callable[[Watch], Awaitable[Occurrence]]) -> Entry:
    """Run an occurrence to its end, and print its steps and its result."""

    async def watched() -> Occurrence:
        async with stop_on_signal() as stop:
            return await work(partial(_watching, cli, store, stop))

    occurrence = anyio.run(watched)
    (ended,) = store.query(lambda tx: entries(tx, [occurrence]))
    _report(cli, ended)
    return ended


@asynccontextmanager
async def _watching(
    cli: Invocation, store: Store, stop: anyio.Event, occurrence: Occurrence
) -> AsyncIterator[None]:
    """While the block lasts, print the occurrence's steps, and cancel it on a signal."""
    cli.err.say((occurrence.schedule_id, "bold"), f" {occurrence.id}", ", a trial" * occurrence.trial)
    timeline_lines.print_head(cli.err)
    ended = anyio.Event()
    async with anyio.create_task_group() as following, anyio.create_task_group() as cancelling:
        following.start_soon(_follow, cli, store, occurrence, ended)
        cancelling.start_soon(cancel_when, stop, store, [occurrence])
        yield
        cancelling.cancel_scope.cancel()
        ended.set()


async def _follow(cli: Invocation, store: Store, occurrence: Occurrence, ended: anyio.Event) -> None:
    """Print an occurrence's steps as they happen, from stored events, since a daemon may do the work."""

    def news(cursor: Cursor, tx: Tx) -> tuple[list[timeline.Step], Cursor]:
        return timeline.steps(tx, occurrence.id, cursor), cursor.advanced(tx)

    origin = store.clock.now() if occurrence.repeats else occurrence.scheduled_for
    cursor, is_last_poll = Cursor(), False
    while not is_last_poll:
        with anyio.move_on_after(store.clock.poll_seconds):
            await ended.wait()
        is_last_poll = ended.is_set()
        steps, cursor = await store.read(partial(news, cursor))
        await anyio.to_thread.run_sync(timeline_lines.print_steps, cli.err, steps, origin)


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


def _report(cli: Invocation, ended: Entry) -> None:
    calls = f"{counted(ended.model_calls, 'model call')}, {counted(ended.tool_calls, 'tool call')}"
    cli.err.say(timeline_lines.outcome(ended), f": {calls}, {'~' * ended.estimated}{dollars(ended.cost_usd)}")
    if ended.detail:
        cli.err.block(ended.detail)
    if cli.json:
        cli.emit(ended)
        return
    if ended.result:
        cli.err.say()
        cli.out.block(ended.result)
    result_lines.print_data_and_files(cli.err, ended)
    if ended.trial:
        cli.err.say()
        cli.err.say((f"This was a trial, so nothing was delivered or remembered.{_next_step(ended)}", "dim"))


def _next_step(trial: Entry) -> str:
    if trial.reason in GATE_SKIPS and not trial.repeats:
        return f" To try it on a past run's news: warmcron rerun {trial.schedule_id} --trial"
    return f" See: warmcron compare {short(trial.occurrence_id)}" if trial.baseline else ""
