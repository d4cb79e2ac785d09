"""Runs an APScheduler job for each timetable. A job says who is due; the store says which times are owed."""

import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice

import anyio
from apscheduler.job import Job
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

from warmcron.config.timetable import Timetable
from warmcron.delivery.outbox import Audience
from warmcron.runs.definition import Catalog
from warmcron.scheduling import due_times
from warmcron.scheduling.rewind import rewind
from warmcron.store.store import Store
from warmcron.store.transaction import Tx

_POLLS = 8
_BATCH = 50  # schedules in one transaction, so that the first runs start while the rest are recorded
_STEP_BACK = timedelta(seconds=5)
# By default APScheduler drops a fire that is a second late, or that overlaps the one before it.
_NEVER_DROPPED = {"misfire_grace_time": None, "max_instances": sys.maxsize}


class _Trigger(BaseTrigger):  # type: ignore[misc]
    def __init__(self, timetable: Timetable) -> None:
        self.timetable = timetable

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime | None:
        return self.timetable.next_after(max(now, previous_fire_time or now))


class Timers:
    """Records due times as they come, with one timer for each timetable however many schedules share it."""

    def __init__(self, store: Store, catalog: Callable[[], Catalog]) -> None:
        self._store = store
        self._catalog = catalog
        self._registered: Catalog | None = None
        self._jobs: dict[Timetable, Job] = {}
        self._fired: set[Timetable] = set()
        self._due: dict[str, None] = {}
        self._wake = anyio.Event()
        self.ticked_at = self._awake_since = store.clock.now()

    def nudge(self) -> None:
        """Check now whether the config has been replaced."""
        self._wake.set()

    async def register(self) -> Catalog:
        """Bring the journal in line with the config, and return that config's catalog."""
        if (catalog := self._catalog()) is not self._registered:
            await self._store.write(partial(_register, catalog))
            self._registered = catalog
        return catalog

    async def serve(self) -> None:
        scheduler = AsyncIOScheduler(timezone=UTC, job_defaults=_NEVER_DROPPED)
        scheduler.start()
        try:
            while True:
                catalog = await self.register()
                roster = await self._store.read(partial(due_times.roster, catalog=catalog))
                self._due |= dict.fromkeys(roster.owed)
                self._sync_jobs(scheduler, roster.names, roster.at)
                await self._follow(scheduler, catalog, roster)
        finally:
            scheduler.pause()  # or a job could start just in time to be cancelled, and be logged as an error
            scheduler.shutdown(wait=False)

    def _sync_jobs(
        self, scheduler: AsyncIOScheduler, timetables: Collection[Timetable], since: datetime
    ) -> None:
        """Add and remove jobs to match the timetables. Replacing thousands of them would hold up the runs."""
        scheduler.pause()
        for timetable, job in list(self._jobs.items()):
            if timetable not in timetables:
                del self._jobs[timetable]
                with suppress(JobLookupError):  # it has had its last time
                    job.remove()
        for timetable in timetables:
            if timetable not in self._jobs and (first := timetable.next_after(since)):
                self._jobs[timetable] = scheduler.add_job(
                    self._fire, _Trigger(timetable), args=[timetable], next_run_time=first
                )
        scheduler.resume()

    async def _follow(self, scheduler: AsyncIOScheduler, catalog: Catalog, roster: due_times.Roster) -> None:
        """Record due times as jobs fire, until the config is replaced or the clock steps back."""
        clock = self._store.clock
        while self._catalog() is catalog:
            before, self.ticked_at = self.ticked_at, clock.now()
            if self.ticked_at < before - _STEP_BACK:
                self._sync_jobs(scheduler, (), self.ticked_at)
                self._registered = None
                return
            fired, self._fired = self._fired, set()
            self._due |= dict.fromkeys(sorted(name for each in fired for name in roster.names.get(each, ())))
            if batch := list(islice(self._due, _BATCH)):
                for name in batch:
                    del self._due[name]
                await self._store.write(partial(self._account_for, catalog, batch))
                continue
            self._wake = anyio.Event()
            with anyio.move_on_after(clock.poll_seconds * _POLLS) as quiet:
                await self._wake.wait()
            if quiet.cancelled_caught:
                scheduler.wakeup()  # its own timer is monotonic, and sleeps through a suspend

    async def _fire(self, timetable: Timetable) -> None:
        """Note that a timetable is due. This is the APScheduler job.

        It leaves the writing to `_follow`, since APScheduler would swallow a store's error.
        """
        self._fired.add(timetable)
        self._wake.set()

    def _account_for(self, catalog: Catalog, names: list[str], tx: Tx) -> None:
        tx.lock(*names)
        for schedule in map(catalog.config.schedules.get, names):
            if schedule and schedule.enabled:
                due_times.account_for(tx, catalog, schedule, self._awake_since)


def _register(catalog: Catalog, tx: Tx) -> None:
    rewind(tx, Audience(catalog.config.settings.runtime.notify))
    due_times.register(tx, catalog)
