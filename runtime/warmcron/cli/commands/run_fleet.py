"""`warmcron run` for a fleet: every member at once, with a line for each as it ends."""

from collections.abc import Sequence
from functools import partial

import anyio

from warmcron.cli import result_lines, timeline_lines
from warmcron.cli.invocation import Invocation
from warmcron.cli.signals import stop_on_signal
from warmcron.config.schedule import Schedule
from warmcron.daemon import foreground
from warmcron.daemon.wiring import Dependencies
from warmcron.money import dollars
from warmcron.runs.definition import Catalog
from warmcron.scheduling import control
from warmcron.scheduling.by_hand import Options
from warmcron.store.records import ZERO, Occurrence
from warmcron.store.states import LIVE
from warmcron.store.store import Store
from warmcron.store.transaction import Tx
from warmcron.views.occurrences import Summary, summaries
from warmcron.views.wording import counted, short, tally
from warmcron.workers.recovery import recover


async def run_fleet(
    cli: Invocation,
    store: Store,
    catalog: Catalog,
    dependencies: Dependencies,
    members: Sequence[Schedule],
    options: Options,
) -> list[Summary]:
    """Run each member to its end, and print the results in the order of the file."""
    async with stop_on_signal() as stop, anyio.create_task_group() as cancelling:
        started = await foreground.start_all(store, catalog, members, options)
        cli.err.say((str(members[0].fleet), "bold"), f": {counted(len(members), 'member')}")
        cancelling.start_soon(cancel_when, stop, store, started)
        ended = await foreground.run_all(store, catalog, dependencies, started, partial(_print_ending, cli))
        cancelling.cancel_scope.cancel()
    shown = await store.read(lambda tx: summaries(tx, ended))
    _report(cli, shown)
    return shown


async def cancel_when(stop: anyio.Event, store: Store, started: Sequence[Occurrence]) -> None:
    """Once `stop` is set, cancel those of the occurrences that have not ended."""

    def cancel(tx: Tx) -> None:
        recover(tx, store.state_dir)
        for each in tx.get_many(Occurrence, [each.id for each in started]):
            if each.status in LIVE:
                control.cancel(tx, each)

    await stop.wait()
    await store.write(cancel)


def _print_ending(cli: Invocation, ended: Occurrence) -> None:
    facts = f": {counted(ended.model_calls, 'model call')}, {dollars(ended.cost_usd)}. {ended.detail or ''}"
    name = f"  {ended.schedule_id} {short(ended.id)} "
    cli.err.say(name, timeline_lines.outcome(ended), facts.rstrip(), hang=4)


def _report(cli: Invocation, shown: Sequence[Summary]) -> None:
    total = sum((each.cost_usd for each in shown), ZERO)
    cli.err.say(tally(each.status for each in shown), f": {dollars(total)}")
    if cli.json:
        cli.emit(*shown)
        return
    for each in shown:
        if each.result or each.files or each.data is not None:
            cli.out.say()
            cli.out.say((each.schedule_id, "bold"))
            cli.out.block(each.result or "")
            result_lines.print_data_and_files(cli.err, each)
