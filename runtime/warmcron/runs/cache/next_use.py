"""Estimates when each schedule will next need its prefix, from the journal and the timetable."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, partial
from weakref import WeakKeyDictionary

from warmcron.cache.batching import BATCHED
from warmcron.cache.keepalive import is_warm
from warmcron.config.schedule import CachePolicy, Schedule
from warmcron.config.timetable import timetable_of
from warmcron.context.plan import Breakpoint, Place
from warmcron.runs import findings, snapshots
from warmcron.runs.cache import prefixes
from warmcron.runs.cache.coming_events import ComingEvents
from warmcron.runs.definition import Catalog
from warmcron.runs.lifecycle.status import live_runs
from warmcron.runs.tools.own_tools import DELEGATE
from warmcron.store.records import Attempt, KeepAlive, Prefix, PrefixUser, ScheduleState, Session
from warmcron.store.states import NO_NEWS, SHARED_CAPS, Status, Ttl
from warmcron.store.transaction import Tx, digest

_MOST_USERS = 500  # bounds one decision on a prefix that thousands of schedules share
_SAMPLE = 16  # users of a prefix that stand for all; the estimate is made once for each user
_GATE_HISTORY = 96
_CHILD_HISTORY = 4  # occurrences, the live one included
_CHILD_SLACK = 1.25  # a run may delegate this much later than the ones before it
_START_UP = timedelta(seconds=10)  # from a due time to its first request
_SHORTEST_QUEUE_WAIT = timedelta(minutes=1)  # the least that a wait for a worker is taken to last

# A definition holds all of its text, which is too much to encode and hash for each decision.
_digests: WeakKeyDictionary[Catalog, dict[str, str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Use:
    """An expected use of a prefix."""

    at: datetime
    session: Session | None = None  # the run that it is part of, where that is under way


class NextUses:
    """Estimates next uses for one transaction, and caches the answers that many decisions share."""

    def __init__(self, tx: Tx, catalog: Catalog) -> None:
        self.catalog = catalog
        self.registry = findings.registry(tx, catalog)
        self._tx = tx
        self.users_of = cache(lambda prefix_id: prefixes.users_of(tx, prefix_id, _MOST_USERS))
        self._sample_of = cache(lambda prefix_id: prefixes.users_of(tx, prefix_id, _SAMPLE))
        self._user_count = cache(partial(prefixes.user_count, tx))
        self._start_of = cache(self._next_start)
        self._planned = cache(self._planned_schedule)
        self._live_runs = cache(partial(live_runs, tx))
        self._next_due = cache(lambda timetable: timetable.next_after(tx.now))
        self._events = ComingEvents(tx, catalog.config, self._live_runs, self._next_due)
        self._last_due = cache(lambda timetable: timetable.last_until(tx.now))

    def next_use(self, user: PrefixUser, row: Prefix) -> Use | None:
        """A schedule's next use of a prefix: by its next occurrence, or by a live run if that is sooner."""
        tx, schedule = self._tx, self._planned(user)
        if schedule is None:
            return None
        mark = next(each for each in snapshots.plan(tx, user.plan).breakpoints if each.hash == row.id)
        uses = [
            Use(at, session)
            for session in self._live_runs(schedule.id)
            if session.plan == user.plan and session.progress.last_attempt and not session.outcome
            if session.progress.route not in BATCHED
            for at in (_resumption(tx, session, row), _next_child(tx, schedule, session, mark))
            if at
        ]
        if (start := self._start_of(user)) and not prefixes.changes_every_run(tx, schedule.id, mark):
            uses.append(Use(start))
        return min(uses, key=lambda use: use.at, default=None)

    def others_due(self, shared: Prefix, own: Prefix, by: datetime) -> int:
        """Estimate how many schedules start on `shared` by the time `by`, and do not go on to `own`."""
        sample = [user for user in self._sample_of(shared.id) if own.id not in user.chain]
        due = sum(start <= by for user in sample if (start := self._start_of(user)))
        others = self._user_count(shared.id) - self._user_count(own.id)
        # The rule of succession, which is exact where the sample is all of them. Users' ids are random.
        return max((due + 1) * (others + 1) // (len(sample) + 1) - 1, 0)

    def _planned_schedule(self, user: PrefixUser) -> Schedule | None:
        """The user's schedule, or None if it is removed, disabled, paused, edited or no longer pinged.

        Pings need the automatic cache policy, and a model that takes them.
        """
        schedule = self.catalog.config.schedules.get(user.schedule_id)
        if schedule is None or not schedule.enabled or schedule.cache.policy is not CachePolicy.AUTO:
            return None
        if not self.registry.models[schedule.model].pings:  # it has moved since, or they have failed
            return None
        present = _definition_digest(self.catalog, schedule)
        edited = present != user.definition and present != _usual_digest(self._tx, user.definition)
        return None if edited or self._tx.get(ScheduleState, schedule.id).paused else schedule

    def _next_start(self, user: PrefixUser) -> datetime | None:
        """Estimate when the schedule's next occurrence will send its first request.

        An occurrence that has been queued for N minutes is assumed to wait N more. If a due time has passed
        without a use, for whatever reason, and the last use was N minutes ago, assume at least N more.
        """
        tx, schedule = self._tx, self._planned(user)
        if schedule is None:
            return None
        first_in_line = next(iter(self._live_runs(schedule.id)), None)
        has_sent = first_in_line and (first_in_line.progress.last_attempt or first_in_line.progress.batch)
        if first_in_line and not (has_sent or schedule.may_skip):
            return tx.now + max(_SHORTEST_QUEUE_WAIT, tx.now - first_in_line.created_at)
        start, last_due = self._by_timetable(schedule), self._last_due(timetable_of(schedule))
        used_at = max(tx.get(Prefix, user.chain[-1]).uses, default=tx.now)
        if start and last_due and used_at < last_due:
            start = max(start, tx.now + (tx.now - used_at))
        event = self._events.next_call(schedule) if schedule.takes_events else None
        return min(filter(None, (start, event and event + _START_UP)), default=None)

    def _by_timetable(self, schedule: Schedule) -> datetime | None:
        """Estimate the next start from the timetable, put off by as many times as the gate usually skips."""
        recent = prefixes.newest_occurrences(self._tx, schedule.id, _GATE_HISTORY if schedule.may_skip else 1)
        timetable = timetable_of(schedule)
        due: datetime | None = self._next_due(timetable)
        if due is None or any(
            each.status is Status.SKIPPED and each.reason in SHARED_CAPS for each in recent[:1]
        ):
            return None
        if not schedule.may_skip:
            return due + _START_UP
        skips = sum(each.reason in NO_NEWS for each in recent)
        # The occurrence that wrote the entry is no evidence of another.
        passes = sum(each.model_calls > 0 for each in recent) - 1
        return due + _START_UP + (timetable.period(due) or _START_UP) * skips / passes if passes > 0 else None


def _definition_digest(catalog: Catalog, schedule: Schedule) -> str:
    known = _digests.setdefault(catalog, {})
    if schedule.id not in known:
        known[schedule.id] = digest(catalog.define(schedule).encoded())
    return known[schedule.id]


def _usual_digest(tx: Tx, key: str) -> str | None:
    """The digest of the definition from which a stored one differs only by its inputs."""
    try:
        usual = snapshots.definition(tx, key).usual
    except snapshots.Unreadable:
        return None
    return usual.digest if usual else None


def _resumption(tx: Tx, session: Session, row: Prefix) -> datetime | None:
    """Estimate when a waiting run that loses its history will go on and read the prefix.

    If the history lapsed N minutes ago, assume that the run waits N more.
    """
    history = tx.get(KeepAlive, session.id)
    lapsed = None if history.ping_at else history.warm_until
    if row.entry_ttl is Ttl.ONE_HOUR:
        # One ping an hour, beside the history's thirteen, lets the run give those up and keep the prefix.
        lapsed = tx.get(Attempt, session.progress.last_attempt).started_at + Ttl.FIVE_MINUTES.lifetime
    if not (lapsed and row.warm_until and is_warm(row.warm_until, lapsed)):
        return None
    guess, ends_by = tx.now + max(tx.now - lapsed, _SHORTEST_QUEUE_WAIT), session.wait_ends_by
    # At its own deadline, it may have to wait for a worker.
    return min(guess, ends_by) if ends_by and ends_by > tx.now + _SHORTEST_QUEUE_WAIT else guess


def _next_child(tx: Tx, schedule: Schedule, session: Session, mark: Breakpoint) -> datetime | None:
    """Estimate when a live run will start its next child, from how far into earlier runs children began.

    A child reads the prefix and not the history.
    """
    shares_it = mark.place is not Place.PROMPT and schedule.child_model in (None, schedule.model)
    if not (shares_it and DELEGATE.name in schedule.tools and session.started_at):
        return None
    starts = [
        session.started_at + (child.created_at - run.started_at) * _CHILD_SLACK
        for run in prefixes.newest_runs(tx, schedule.id, _CHILD_HISTORY)
        if run.started_at and run.id != session.id
        for child in tx.find_by(Session, parent_id=run.id)
    ]
    return min((at for at in starts if at > tx.now), default=None)
