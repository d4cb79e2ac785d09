"""Lets one session write a cold prefix while the others wait to read it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from warmcron.runs.actions import Action, CallModel, CountTokens, End, Park
from warmcron.runs.cache import prefixes
from warmcron.runs.lifecycle.status import wake
from warmcron.runs.state import Run
from warmcron.store.records import Prefix, Session
from warmcron.store.states import Ttl, WaitKind
from warmcron.store.transaction import Tx

_LEAD_TIME = timedelta(seconds=20)  # for a response to start, before another session takes the lead
_LONGEST_WAIT = timedelta(seconds=60)  # however many leaders stall


@dataclass(frozen=True)
class Leader:
    """The session that is writing a prefix, and how long another waits for it."""

    session_id: str
    until: datetime


def may_lead(run: Run) -> bool:
    """Whether the run has yet to have a call answered, since its first is the one that writes its prefix.

    No run waits for a trial.
    """
    return run.plans_cache and run.last_call is None and not run.session.trial


def leader_of(tx: Tx, run: Run) -> Leader | None:
    """The other session that a run should wait for, if one is writing a prefix that the run needs."""
    led = [
        Leader(row.leader, row.leader_until)
        for row in _cold(tx, run)
        if row.leader and row.leader != run.session.id and row.leader_until
    ]
    if not (last := max(led, key=lambda each: each.until, default=None)):
        return None
    assert run.session.started_at
    until = min(last.until, run.session.started_at + _LONGEST_WAIT)
    # A lead far ahead comes of a wrong clock. One a little ahead was taken after this transaction began.
    return Leader(last.session_id, until) if tx.now < until <= tx.now + 2 * _LEAD_TIME else None


def lead_or_yield(tx: Tx, run: Run, action: Action) -> None:
    """Lead on the cold prefixes if a call is coming, or stop leading if none can."""
    match action:
        case CallModel() if action.batch_ttls:  # what a batch writes is of no use to a live call
            stop_leading(tx, run)
        case CallModel() | CountTokens() if tx.now < run.deadline:
            for row in _cold(tx, run):
                row.leader, row.leader_until = run.session.id, tx.now + _LEAD_TIME
        case Park(on=WaitKind.BUDGET) | End() if run.session.plan:
            stop_leading(tx, run)


def written(sent_at: datetime, tx: Tx, run: Run) -> None:
    """Mark the leader's prefixes warm and wake its followers, once its response has started.

    The reply's usage later corrects the TTL and the expiry.
    """
    if led := [row for row in _led(tx, run) if row.leader_until]:
        for row in led:
            row.entry_ttl, row.warm_until = Ttl.FIVE_MINUTES, sent_at + Ttl.FIVE_MINUTES.lifetime
            row.called_at, row.leader_until = sent_at, None
        _wake_followers(tx, run.session, led)


def stop_leading(tx: Tx, run: Run) -> None:
    """Give up the lead on the session's prefixes, and wake its followers."""
    if led := _led(tx, run) if may_lead(run) else []:
        for row in led:
            row.leader = None
        _wake_followers(tx, run.session, led)


def _cold(tx: Tx, run: Run) -> list[Prefix]:
    """The prefixes that a run's first call would write, and that are long enough to be worth waiting for."""
    if not may_lead(run):
        return []
    worthwhile = {each.hash for each in run.plan.breakpoints if prefixes.is_cacheable(each, run.model)}
    return [row for row in prefixes.cold_tail(prefixes.records_of(tx, run), tx.now) if row.id in worthwhile]


def _led(tx: Tx, run: Run) -> list[Prefix]:
    return [row for row in prefixes.known(tx, run) if row.leader == run.session.id]


def _wake_followers(tx: Tx, leader: Session, led: Sequence[Prefix]) -> None:
    tx.lock_rows(Prefix, [row.id for row in led])  # a follower that is just parking holds these
    for follower in tx.find_by(Session, leader=leader.id):
        if follower.waits_for is WaitKind.PREFIX and follower.wake_at and follower.wake_at > tx.now:
            wake(tx, follower)
