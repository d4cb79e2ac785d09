"""Keeps a waiting run's history warm, for as long as that is likely to pay."""

from dataclasses import replace
from datetime import datetime, timedelta

import sqlalchemy as sa

from warmcron.budget import tracker
from warmcron.cache.keepalive import OpenWait, Stakes, is_warm, pays_during, ping_time
from warmcron.config.settings import Budget
from warmcron.context.request import Request
from warmcron.runs import ending, sizing
from warmcron.runs.run import Run
from warmcron.runs.warmth import ping, prefixes
from warmcron.runs.warmth.ping import Ping
from warmcron.store.records import Attempt, Prefix, Session
from warmcron.store.schema import attempts
from warmcron.store.states import AttemptState, Pause, Source, Ttl
from warmcron.store.transaction import Tx

_SAME_AS_THE_CALL = (
    "schedule_id",
    "occurrence_id",
    "session_id",
    "model",
    "registry",
    "plan",
    "epoch",
    "messages",
    "follows",
)
_RECORDED_WAITS = 50
_RECENT = timedelta(days=14)
_PREFIX_OUTLOOK = timedelta(minutes=20)  # a prefix that stays warm this long is not at stake yet


def plan(tx: Tx, session: Session, budget: Budget, owner: str) -> Ping | None:
    """Reserve the ping that is due, or log why there is none."""
    run = Run.load(tx, tx.update(session, ping_at=None))
    last = tx.get(Attempt, session.last_attempt)
    if not is_warm(session.warm_until, tx.now):
        return _stop(tx, session, "The entry has already expired.")
    if not pays_during(_stakes(tx, run, last), _wait(tx, run, last)):
        return _stop(tx, session, "Further pings would cost more than they are likely to save.")

    request = Request(run.plan, run.messages[: last.messages], last.max_tokens, last.follows).as_ping()
    exposure = replace(sizing.exposure(run, request.messages), server_tool_uses=0, web_searches=0)
    draft = Attempt(
        **{name: vars(last)[name] for name in _SAME_AS_THE_CALL},
        owner=owner,
        source=Source.RUN_KEEPALIVE,
        max_tokens=0,
        started_at=tx.now,
    )
    caps = tracker.caps_of(tx, session, run.schedule, budget)
    attempt = ping.reserve(tx, draft, run.registry, exposure, caps)
    if attempt is None:
        return _stop(tx, session, "The caps leave no room for a ping.")
    assert last.id
    return Ping(attempt, request, run.registry, last.id)


def note(tx: Tx, sent: Ping, read_tokens: int | None, retry_at: datetime | None) -> None:
    """`read_tokens` is None where the ping failed."""
    assert sent.attempt.session_id
    session = ending.close_if_idle(tx, sent.attempt.session_id)
    if session.outcome or session.last_attempt != sent.keeps:
        return
    warm_until = sent.attempt.started_at + Ttl.FIVE_MINUTES.lifetime
    if read_tokens is None:
        tx.update(session, ping_at=retry_at)
    elif read_tokens == 0:
        _stop(tx, tx.update(session, warm_until=warm_until), "The ping read nothing.")
    else:
        tx.update(session, warm_until=warm_until, ping_at=ping_time(warm_until))


def _stakes(tx: Tx, run: Run, last: Attempt) -> Stakes:
    in_flight = last.state is AttemptState.OPEN
    tokens = sizing.likely_tokens(run, run.messages) if in_flight else run.session.cached_tokens
    rows = [tx.find(Prefix, each.hash) for each in prefixes.tracked(run.plan, run.model)]
    outlook = min(tx.now + _PREFIX_OUTLOOK, run.session.pause_ends_by or run.deadline)
    safe = max((row.tokens for row in rows if row and is_warm(row.warm_until, outlook)), default=0)
    return Stakes.of(run.model.tier(tokens), tokens, max(tokens - safe, 0))


def _wait(tx: Tx, run: Run, last: Attempt) -> OpenWait:
    session = run.session
    assert session.warm_until
    ends_by = session.pause_ends_by
    if ends_by is None or ends_by < tx.now:  # past its own deadline, it is waiting for a worker
        ends_by = run.deadline
    gaps = (
        sa.select(attempts.c.gap_seconds)
        .where(
            attempts.c.schedule_id == session.schedule_id,
            attempts.c.started_at > tx.now - _RECENT,
            attempts.c.source == session.source,
            attempts.c.gap_seconds > Ttl.FIVE_MINUTES.lifetime.total_seconds() / 2,
            *([attempts.c.pause == session.pause] if session.pause else []),
        )
        .order_by(attempts.c.started_at.desc())
        .limit(_RECORDED_WAITS)
    )
    return OpenWait(
        covered=session.warm_until - last.started_at,
        at_most=ends_by - last.started_at,
        recorded=[timedelta(seconds=seconds) for seconds in tx.connection.scalars(gaps)],
        exact=session.pause is Pause.RETRY and ends_by == session.pause_ends_by,
    )


def _stop(tx: Tx, session: Session, why: str) -> Ping | None:
    tx.log("cache.keepalive.stopped", session, detail=why)
    return None
