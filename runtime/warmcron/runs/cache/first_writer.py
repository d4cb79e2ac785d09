"""Lets one session write a cold prefix while the others wait to read it."""

from datetime import datetime, timedelta

from warmcron.runs.cache import prefixes
from warmcron.runs.lifecycle.status import wake
from warmcron.runs.state import Run
from warmcron.store.records import Prefix, Session
from warmcron.store.states import Pause, Ttl
from warmcron.store.transaction import Tx

_LEAD_TIME = timedelta(seconds=20)  # for a response to start, before another session takes the lead
_LONGEST_WAIT = timedelta(seconds=60)  # however many leaders stall


def may_lead(session: Session) -> bool:
    """Whether the session has yet to make its first call, which is the one that writes its prefix."""
    return session.last_attempt is None


def wait_until(tx: Tx, run: Run) -> datetime | None:
    """The time until which a session waits for another to write its prefix, or None to send now.

    A session that sends now becomes the leader of each of its prefixes that is cold.
    """
    session = run.session
    if not (run.plans_cache and may_lead(session)):
        return None
    worthwhile = {each.hash for each in run.plan.breakpoints if prefixes.is_cacheable(each, run.model)}
    cold = [row for row in prefixes.cold_tail(prefixes.records_of(tx, run), tx.now) if row.id in worthwhile]
    others = [
        (row.leader_until, row.leader)
        for row in cold
        if row.leader not in (None, session.id) and row.leader_until
    ]
    led_until, leader = max(others, default=(tx.now, None))
    assert session.started_at
    until = min(led_until, session.started_at + _LONGEST_WAIT)
    if tx.now < until <= tx.now + _LEAD_TIME:
        if session.pause is not Pause.PREFIX:
            tx.log("run.parked", session, on=Pause.PREFIX, until=until.isoformat())
        run.update(tx, leader=leader)
        return until
    for row in cold:
        tx.update(row, leader=session.id, leader_until=tx.now + _LEAD_TIME)
    return None


def written(sent_at: datetime, tx: Tx, run: Run) -> None:
    """Mark the leader's prefixes warm and wake its followers, once its response has started.

    The reply's usage later corrects the TTL and the expiry.
    """
    led, warm_until = _led(tx, run), sent_at + Ttl.FIVE_MINUTES.lifetime
    for row in led:
        tx.update(row, entry_ttl=Ttl.FIVE_MINUTES, warm_until=warm_until, leader_until=None)
    if led:
        _wake_followers(tx, run.session)


def step_aside(tx: Tx, run: Run) -> None:
    """Give up the lead on the session's prefixes, and wake its followers."""
    if led := _led(tx, run) if may_lead(run.session) else []:
        for row in led:
            tx.update(row, leader=None)
        _wake_followers(tx, run.session)


def _led(tx: Tx, run: Run) -> list[Prefix]:
    return [row for row in prefixes.known(tx, run) if row.leader == run.session.id]


def _wake_followers(tx: Tx, leader: Session) -> None:
    for follower in tx.having(Session, "leader", leader.id):
        if follower.pause is Pause.PREFIX and follower.wake_at and follower.wake_at > tx.now:
            wake(tx, follower)
