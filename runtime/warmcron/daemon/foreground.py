"""One run for someone who is waiting for it: an occurrence started by hand, a trial or a question."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial

import sqlalchemy as sa

from warmcron.config.names import file_of
from warmcron.config.schedule import Schedule
from warmcron.daemon.endpoints import check_endpoints
from warmcron.daemon.wiring import Dependencies, services_on
from warmcron.delivery.courier import Courier
from warmcron.runs import follow_up
from warmcron.runs.definition import Catalog
from warmcron.runs.lease import Services
from warmcron.runs.lifecycle import ending
from warmcron.scheduling import by_hand, fleets
from warmcron.scheduling.by_hand import Options
from warmcron.store.fleets import is_member
from warmcron.store.nodes import daemon_is_up
from warmcron.store.records import Occurrence, Session
from warmcron.store.schema import occurrences, sessions
from warmcron.store.states import LIVE
from warmcron.store.store import Store
from warmcron.store.transaction import Topic, Tx
from warmcron.workers.recovery import sweep
from warmcron.workers.worker import EVERY_OCCURRENCE, working

Watch = Callable[[Occurrence], AbstractAsyncContextManager[object]]  # entered while the occurrence is live
_AS_IF_DUE = Options()
_LIVE_IDS = sa.select(occurrences.c.id).where(occurrences.c.status.in_(LIVE))


async def run(
    store: Store,
    catalog: Catalog,
    dependencies: Dependencies,
    schedule: Schedule,
    options: Options,
    watch: Watch = nullcontext,
) -> Occurrence:
    """Start an occurrence by hand, and return it once it has ended."""
    if options.trial:
        return await _run_trial(store, catalog, dependencies, schedule, options, watch)
    occurrence = await start_by_hand(store, catalog, schedule, options)
    if occurrence.status not in LIVE:
        return occurrence
    async with watch(occurrence):
        return await run_to_end(store, catalog, dependencies, occurrence)


async def start_by_hand(
    store: Store, catalog: Catalog, schedule: Schedule, options: Options = _AS_IF_DUE
) -> Occurrence:
    return (await start_all(store, catalog, [schedule], options))[0]


async def start_all(
    store: Store, catalog: Catalog, schedules: Sequence[Schedule], options: Options
) -> list[Occurrence]:
    """Start each of one file's schedules by hand."""
    if not await _daemon_is_up(store):
        check_endpoints(catalog, schedules[0].id)
        await sweep(store)
    return await fleets.start_all(store.write, catalog, schedules, options)


async def run_to_end(
    store: Store, catalog: Catalog, dependencies: Dependencies, occurrence: Occurrence
) -> Occurrence:
    return (await run_all(store, catalog, dependencies, [occurrence]))[0]


async def run_all(
    store: Store,
    catalog: Catalog,
    dependencies: Dependencies,
    started: Sequence[Occurrence],
    on_ended: Callable[[Occurrence], None] = lambda ended: None,
) -> list[Occurrence]:
    """Wait for occurrences of one file to end. A daemon runs them if there is one, or else this process."""
    ended: dict[str, Occurrence] = {}

    def newly_ended(tx: Tx) -> list[Occurrence]:
        live = set(tx.connection.scalars(_LIVE_IDS))
        return tx.get_many(Occurrence, list({each.id for each in started} - ended.keys() - live))

    async def follow(while_daemon_is_up: bool) -> None:
        while True:
            for each in await store.read(newly_ended):
                ended[each.id] = each
                on_ended(each)
            if len(ended) == len(started) or (while_daemon_is_up and not await _daemon_is_up(store)):
                return
            await store.wait_for(Topic.ENDINGS, None)

    await follow(while_daemon_is_up=True)
    name = started[0].schedule_id
    if len(ended) < len(started):
        check_endpoints(catalog, name)
        theirs = sessions.c.schedule_id
        scope = (*EVERY_OCCURRENCE, theirs == name if len(started) == 1 else is_member(theirs, file_of(name)))
        async with (
            services_on(store, catalog, dependencies) as services,
            working(services, scope, alone=dependencies.alone),
        ):
            await follow(while_daemon_is_up=False)
    if not await _daemon_is_up(store):
        await Courier(store, lambda: catalog.config).flush(name)
    return [ended[each.id] for each in started]


async def _run_trial(
    store: Store,
    catalog: Catalog,
    dependencies: Dependencies,
    schedule: Schedule,
    options: Options,
    watch: Watch,
) -> Occurrence:
    """Run a trial in this process, where it takes no real run's slot. It does not outlive the process."""
    check_endpoints(catalog, schedule.id)
    async with services_on(store, catalog, dependencies) as services:
        trial = await store.write(partial(start_trial, services.owner, catalog, schedule, options))
        if trial.status not in LIVE:
            return trial
        async with watch(trial):
            return await work_on_trial(services, trial, alone=dependencies.alone)


def start_trial(owner: str, catalog: Catalog, schedule: Schedule, options: Options, tx: Tx) -> Occurrence:
    """Queue a trial for one process alone."""
    started = by_hand.start(tx, catalog, schedule, options)
    if started.session_id:
        tx.get(Session, started.session_id).owner = owner
    return started


async def work_on_trial(services: Services, trial: Occurrence, *, alone: bool) -> Occurrence:
    """Advance a trial to its end. If this is stopped sooner, the trial is cancelled."""
    async with working(services, [sessions.c.occurrence_id == trial.id], alone=alone):
        try:
            return await _until_ended(services.store, trial)
        finally:
            await services.store.write(partial(_withdraw, trial.session_id))


async def ask(
    store: Store,
    catalog: Catalog,
    dependencies: Dependencies,
    occurrence: Occurrence,
    question: str,
    on_text: Callable[[str], None],
) -> Session:
    """Run a follow-up question in this process, so that it streams and never queues behind scheduled work."""
    check_endpoints(catalog, occurrence.schedule_id)
    async with services_on(store, catalog, dependencies) as services:
        services.on_text = on_text
        session = await store.write(
            lambda tx: follow_up.ask(tx, catalog, occurrence, question, services.owner)
        )
        async with working(services, [sessions.c.id == session.id], alone=dependencies.alone):
            try:
                return await _until_ended(store, session)
            finally:
                await store.write(partial(_withdraw, session.id))


def _withdraw(session_id: str | None, tx: Tx) -> None:
    ending.decide(tx, tx.get(Session, session_id), ending.ASKER_LEFT)


async def _until_ended[Ended: (Occurrence, Session)](store: Store, record: Ended) -> Ended:
    while record.status in LIVE:
        await store.wait_for(Topic.ENDINGS, None)
        record = await store.read(partial(_reload, record))
    return record


async def _daemon_is_up(store: Store) -> bool:
    return await store.read(lambda tx: daemon_is_up(tx, store.state_dir))


def _reload[Ended: (Occurrence, Session)](record: Ended, tx: Tx) -> Ended:
    return tx.get(type(record), record.id)
