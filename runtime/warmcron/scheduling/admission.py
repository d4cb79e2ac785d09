"""Gives the oldest event of each backlog a session, once its schedule is free to run it."""

from collections.abc import Callable
from functools import partial
from itertools import batched

import sqlalchemy as sa

from warmcron.budget import tracker
from warmcron.config.inputs import InputError
from warmcron.config.names import file_of
from warmcron.config.schedule import Schedule
from warmcron.delivery.outbox import Audience, post_alert
from warmcron.runs.definition import Catalog
from warmcron.runs.lifecycle import backlog
from warmcron.runs.validation import definition_with
from warmcron.scheduling import intake
from warmcron.store.records import Occurrence, Outcome, ScheduleState, Session
from warmcron.store.schema import occurrences, schedules, sessions
from warmcron.store.states import LIVE, Reason, Source, Status
from warmcron.store.store import Store
from warmcron.store.transaction import Topic, Tx, digest

_POLLS = 4  # for what another process has done, such as a `resume`
_TRIED_EVERY: dict[Reason | None, int] = {  # seconds
    Reason.SPEND_LIMIT: 3600,
    Reason.PROVIDER_ERROR: 3600,
    Reason.PROVIDER_OUTAGE: 60,
}
_BATCH = 50  # schedules in one transaction, so that the first runs start while the rest are admitted


def _free(*tests: sa.ColumnElement[bool]) -> sa.Executable:
    """Select the schedules that have a backlog and no live run, with whether each is paused."""
    waiting = sa.select(occurrences.c.schedule_id).where(backlog.IS_WAITING, *tests)
    is_busy = sa.exists().where(
        sessions.c.schedule_id == schedules.c.id,
        sessions.c.status.in_(LIVE),
        sessions.c.source == Source.SCHEDULED,
        ~sessions.c.trial,
    )
    return sa.select(schedules.c.id, schedules.c.paused).where(schedules.c.id.in_(waiting), ~is_busy)


_ALL_FREE = _free()
_FREE_AMONG = _free(occurrences.c.schedule_id.in_(sa.bindparam("names", expanding=True)))


async def serve(store: Store, catalog: Callable[[], Catalog]) -> None:
    """Admit events for as long as the daemon runs. Any node may admit any of them."""
    while True:
        names = await store.read(partial(_with_work, catalog()))
        for batch in batched(names, _BATCH, strict=False):
            await store.write(partial(_admit, catalog(), batch))
        await store.wait_for(Topic.BACKLOG, None, _POLLS)


def _with_work(catalog: Catalog, tx: Tx) -> list[str]:
    return [
        name for name, paused in tx.connection.execute(_ALL_FREE).all() if _due(tx, catalog, name, paused)
    ]


def _admit(catalog: Catalog, names: tuple[str, ...], tx: Tx) -> None:
    tx.lock(*names)
    for name, paused in tx.connection.execute(_FREE_AMONG, {"names": names}).all():
        if not (event := _due(tx, catalog, name, paused)):
            continue
        if schedule := catalog.config.schedules.get(name):
            _start(tx, catalog, schedule, event)
        else:
            _give_up(tx, catalog, name)


def _start(tx: Tx, catalog: Catalog, schedule: Schedule, event: Occurrence) -> None:
    """Give an event today's inputs under those that it inherits, and a session. Skip it if they misfit."""
    try:
        definition = definition_with(catalog, schedule, event.inputs)
    except InputError as error:
        backlog.drop(tx, event, Outcome(Status.SKIPPED, Reason.BAD_INPUT, str(error)))
        intake.report_bad_input(tx, catalog.define(schedule).audience, event)
        return
    progress = intake.open_session(tx, catalog, definition, event).progress
    progress.terms, progress.inherited = _terms(tx, catalog, schedule, event), tuple(event.inputs)
    event.inputs = definition.schedule.inputs
    event.reason = event.detail = None


def _due(tx: Tx, catalog: Catalog, name: str, paused: str | None) -> Occurrence | None:
    """The oldest event of a schedule with no live run, unless it must go on waiting."""
    schedule = catalog.config.schedules.get(name)
    if file_of(name) in catalog.config.stopped or (schedule and (paused or not schedule.enabled)):
        return None
    event = backlog.oldest(tx, name)
    if event and schedule is None:  # its file may come back, or may not have reached this node yet
        state = tx.get(ScheduleState, name)
        absent_for = tx.now - max(state.accounted_until, event.scheduled_for)
        is_gone = not state.timetable and absent_for > catalog.config.settings.runtime.retention
        return event if is_gone else None
    if event and schedule and event.reason:
        refused_under = {each.progress.terms for each in tx.find_by(Session, occurrence_id=event.id)}
        return None if _terms(tx, catalog, schedule, event) in refused_under else event
    return event


def _terms(tx: Tx, catalog: Catalog, schedule: Schedule, event: Occurrence) -> str:
    """A digest of what decides whether a run can make its first call, so that each try has a chance.

    It changes each day. The provider's own limit or outage cannot be seen, and so is tried again in time.
    So is a refused key, and at once with each config that is loaded, which may hold a new one.
    """
    period = tx.now.timestamp() // _TRIED_EVERY[event.reason] if event.reason in _TRIED_EVERY else None
    caps = tracker.in_force(tx, tracker.period_caps(schedule, catalog.config.settings.budget, tx.now))
    loaded = catalog.read_at if event.reason is Reason.PROVIDER_ERROR else ""
    terms = f"{caps} {period}{loaded} {catalog.registry.version}"
    return digest(terms.encode() + catalog.define(schedule).encoded())


def _give_up(tx: Tx, catalog: Catalog, name: str) -> None:
    """Cancel the backlog of a schedule that has left the config for good."""
    events = tx.where(Occurrence, backlog.IS_WAITING, occurrences.c.schedule_id == name)
    for event in events:
        backlog.drop(
            tx, event, Outcome(Status.CANCELLED, Reason.REMOVED, "Its schedule has left the config.")
        )
    text = f"{name} has left the config, so its waiting events are cancelled: {len(events):,}."
    post_alert(tx, Audience(catalog.config.settings.runtime.notify, name), text)
