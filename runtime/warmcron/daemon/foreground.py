"""One run for someone who is waiting for it: an occurrence started by hand, or a follow-up question."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from warmcron.config.names import file_of
from warmcron.config.schedule import Schedule
from warmcron.daemon.endpoints import check_endpoints
from warmcron.daemon.wiring import Dependencies, services_on
from warmcron.delivery.courier import Courier
from warmcron.runs import follow_up
from warmcron.runs.definition import Catalog
from warmcron.runs.lifecycle import ending
from warmcron.scheduling import fleets
from warmcron.store.fleets import is_member
from warmcron.store.nodes import daemon_is_up
from warmcron.store.records import Occurrence, Session
from warmcron.store.schema import occurrences, sessions
from warmcron.store.states import LIVE
from warmcron.store.store import Store
from warmcron.store.transaction import Topic, Tx
from warmcron.workers.recovery import sweep
from warmcron.workers.worker import EVERY_OCCURRENCE, working

_LIVE_IDS = sa.select(occurrences.c.id).where(occurrences.c.status.in_(LIVE))


async def start_by_hand(
    store: Store, catalog: Catalog, schedule: Schedule, inputs: Mapping[str, Any] | None = None
) -> Occurrence:
    return (await start_all(store, catalog, [schedule], inputs or {}))[0]


async def start_all(
    store: Store, catalog: Catalog, schedules: Sequence[Schedule], inputs: Mapping[str, Any]
) -> list[Occurrence]:
    """Start each of one file's schedules by hand."""
    if not await _daemon_is_up(store):
        check_endpoints(catalog, schedules[0].id)
        await sweep(store)
    return await fleets.start_all(store.write, catalog, schedules, inputs)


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
                await store.write(partial(_withdraw, session))


def _withdraw(session: Session, tx: Tx) -> None:
    ending.decide(tx, tx.get(Session, session.id), ending.ASKER_LEFT)


async def _until_ended(store: Store, session: Session) -> Session:
    while session.status in LIVE:
        await store.wait_for(Topic.ENDINGS, None)
        session = await store.read(partial(_reload, session))
    return session


async def _daemon_is_up(store: Store) -> bool:
    return await store.read(lambda tx: daemon_is_up(tx, store.state_dir))


def _reload(session: Session, tx: Tx) -> Session:
    return tx.get(Session, session.id)
