"""Keeps a waiting run's history warm, for as long as that is likely to pay."""

from dataclasses import replace
from datetime import datetime, timedelta

import sqlalchemy as sa

from warmcron.budget import tracker
from warmcron.cache.keepalive import OpenWait, PingPrices, is_warm, pays_during, ping_time
from warmcron.context.request import Request
from warmcron.runs import findings
from warmcron.runs.cache import evidence, ping, prefixes
from warmcron.runs.cache.ping import NoRoom, Ping
from warmcron.runs.definition import Catalog
from warmcron.runs.model import sizing
from warmcron.runs.state import Run
from warmcron.store.records import Attempt, KeepAlive, Session
from warmcron.store.schema import attempts
from warmcron.store.states import AttemptState, Source, Ttl, WaitKind
from warmcron.store.transaction import Tx

_SAME_AS_THE_CALL = (
    "schedule_id",
    "occurrence_id",
    "session_id",
    "model",
    "registry",
    "plan",
    "epoch",
    "follows",
)
_RECORDED_WAITS = 50
_RECENT = timedelta(days=30)  # bounds the search for recorded waits
_A_MOMENT = timedelta(seconds=1)


def plan(tx: Tx, timer: KeepAlive, catalog: Catalog, owner: str) -> Ping | None:
    """Reserve the ping that is due, or log why there is none."""
    set_timer(tx, timer, None)
    run = Run.load(tx, session := tx.get(Session, timer.id))
    last, ends_by = tx.get(Attempt, session.progress.last_attempt), session.wait_ends_by
    if not is_warm(timer.warm_until, tx.now):
        return _stop(tx, session, "The entry has already expired.")
    if not findings.registry(tx, catalog).models.get(last.model, run.model).pings:
        return _stop(tx, session, "Pings do not work on the model's endpoint.")
    if ends_by and tx.now <= ends_by and is_warm(timer.warm_until, ends_by + _A_MOMENT):
        timer.ping_at = ends_by + _A_MOMENT  # another wait may follow this one
        return None
    if not pays_during(_prices(tx, run, last), _wait(tx, run, last)):
        return _stop(tx, session, "Further pings would cost more than they are likely to save.")

    request = Request.of(last, run.plan, run.messages[: last.cached_messages], run.payloads).as_ping()
    exposure = sizing.size_of(replace(run, messages=request.messages)).at_most.of_the_prompt()
    draft = Attempt(
        **{name: vars(last)[name] for name in _SAME_AS_THE_CALL},
        messages=len(request.messages),
        owner=owner,
        source=Source.RUN_KEEPALIVE,
        max_tokens=0,
        started_at=tx.now,
    )
    caps = tracker.caps_of(tx, session, run.schedule, catalog.config.settings.budget)
    assert last.id
    relies = evidence.reliance(last.started_at, Ttl.FIVE_MINUTES, tx.now)
    reserved = ping.reserve(tx, draft, request, exposure, caps, last.id, relies)
    if reserved is NoRoom.RESERVED:
        timer.ping_at = tx.now + ping.LOOK_AGAIN
        return None
    return _stop(tx, session, "The caps leave no room for a ping.") if reserved is NoRoom.SPENT else reserved


def renewed(tx: Tx, sent: Ping) -> None:
    """Record that a ping renewed the session's entry, and set the time of the next ping."""
    if timer := _still_waiting(tx, sent):
        timer.warm_until = sent.attempt.started_at + Ttl.FIVE_MINUTES.lifetime
        set_timer(tx, timer, ping_time(timer.warm_until))


def try_again(tx: Tx, sent: Ping, at: datetime) -> None:
    if timer := _still_waiting(tx, sent):
        set_timer(tx, timer, at)


def set_timer(tx: Tx, timer: KeepAlive, at: datetime | None) -> None:
    timer.ping_at = at
    tx.get(Session, timer.id).version += 1  # so that a worker who has the run reads the timer again


def _still_waiting(tx: Tx, sent: Ping) -> KeepAlive | None:
    """The timer of the ping's session, unless that has ended or made another model call since."""
    session = tx.get(Session, sent.attempt.session_id)
    is_waiting = session.progress.last_attempt == sent.keeps and not session.outcome
    return tx.get(KeepAlive, session.id) if is_waiting else None


def _prices(tx: Tx, run: Run, last: Attempt) -> PingPrices:
    """Price a ping against losing the session's history from the cache.

    A prefix that outlasts the history is not at risk, since it gets pings of its own.
    """
    in_flight = last.state is AttemptState.OPEN
    tokens = sizing.size_of(run).likely.prompt_tokens if in_flight else run.session.tokens.cached
    assert run.keep_alive.warm_until
    rows, ttls = prefixes.known(tx, run), {each.hash: each.ttl for each in run.plan.breakpoints}
    safe = max((row.tokens for row in rows if is_warm(row.warm_until, run.keep_alive.warm_until)), default=0)
    one_hour = min(max((row.tokens for row in rows if ttls[row.id] is Ttl.ONE_HOUR), default=0), tokens)
    return PingPrices.of(run.model.tier(tokens), tokens, max(tokens - safe, 0), max(one_hour - safe, 0))


def _wait(tx: Tx, run: Run, last: Attempt) -> OpenWait:
    """Describe the session's current wait, with the lengths of the schedule's earlier waits of its kind."""
    session = run.session
    assert run.keep_alive.warm_until
    ends_by = session.wait_ends_by
    if ends_by is None or ends_by < tx.now:  # past its own deadline, it is waiting for a worker
        ends_by = run.deadline
    gaps = (
        sa.select(attempts.c.gap_seconds)
        .where(
            attempts.c.schedule_id == session.schedule_id,
            attempts.c.started_at > tx.now - _RECENT,
            attempts.c.source == session.source,
            attempts.c.gap_seconds > Ttl.FIVE_MINUTES.lifetime.total_seconds() / 2,
            *([attempts.c.waited_for == session.waits_for] if session.waits_for else []),
        )
        .order_by(attempts.c.started_at.desc())
        .limit(_RECORDED_WAITS)
    )
    return OpenWait(
        covered=run.keep_alive.warm_until - last.started_at,
        at_most=ends_by - last.started_at,
        recorded=[timedelta(seconds=seconds) for seconds in tx.connection.scalars(gaps)],
        exact=session.waits_for is WaitKind.RETRY and ends_by == session.wait_ends_by,
    )


def _stop(tx: Tx, session: Session, why: str) -> Ping | None:
    tx.log("cache.keepalive.stopped", session, detail=why)
    return None
