"""Claims a run for a worker, releases it, and recovers it from a worker that has died."""

from warmcron.config.loader import Config
from warmcron.runs import snapshots
from warmcron.runs.definition import Definition
from warmcron.runs.lifecycle import deadlines, ending
from warmcron.runs.lifecycle.status import set_status
from warmcron.runs.model import attempts
from warmcron.runs.start import allowance
from warmcron.runs.state import Run
from warmcron.store.records import Attempt, Outcome, Session
from warmcron.store.schema import sessions
from warmcron.store.states import LIVE, AttemptState, Reason, Source, Status
from warmcron.store.transaction import Tx

_CRASHES_BEFORE_FAILING = 5  # with no reply between them; ends a loop in which the run itself is the cause


def claim(tx: Tx, run_id: str, owner: str, config: Config) -> Run | None:
    """Take a run that is due, under this process's config. A run that cannot be read is failed."""
    session = tx.find(Session, run_id)
    if session is None or session.wake_at is None or session.wake_at > tx.now:
        return None
    try:
        run = Run.load(tx, session)
    except snapshots.Unreadable as error:
        ending.decide(tx, session, Outcome(Status.FAILED, Reason.UNREADABLE, str(error)))
        return None
    run.definition = run.definition.moved_to(config.root)
    run.shared_cap_usd = allowance.smallest_cap(run.schedule, config.settings.budget)[1]
    if session.started_at is None:
        session = _start(tx, session, run.definition)
    run.session = set_status(tx, session, Status.RUNNING, owner=owner, fence=session.fence + 1, wake_at=None)
    return run


def _start(tx: Tx, session: Session, definition: Definition) -> Session:
    parent = tx.find(Session, session.parent_id)
    deadline, ends_at = deadlines.from_start(definition, parent, tx.now)
    event = "occurrence.started" if session.source is Source.SCHEDULED else "session.started"
    tx.log(event, session, cache_source=session.source, registry_version=session.registry)
    return tx.update(session, started_at=tx.now, deadline=deadline, ends_at=ends_at)


def release(tx: Tx, session: Session) -> None:
    """Give up a worker's claim on a session. If it has neither parked nor ended, it is due again at once."""
    if session.status is Status.RUNNING:
        set_status(tx, session, Status.WAITING, wake_at=None if session.outcome else tx.now)
    if session.outcome:
        ending.close_if_idle(tx, session.id)


def interrupt(tx: Tx, run_id: str, owner: str, crash: str | None = None) -> None:
    """Take a run from a worker that stopped in mid-action. Its attempts in flight stay charged."""
    session = tx.get(Session, run_id)
    if crash and session.wake_at and session.wake_at <= tx.now:
        # The claim itself failed, so it would be handed out again at once.
        ending.decide(tx, session, Outcome(Status.FAILED, Reason.INTERNAL_ERROR, crash))
    if session.status is not Status.RUNNING or session.owner != owner:
        return
    for attempt in ending.open_attempts(tx, session):
        if attempt.source is not Source.RUN_KEEPALIVE:
            attempts.abandon(tx, attempt)
            # Whether it reached the cache is not known, so the run goes on from its last answer, unpinged.
            session = tx.update(
                session, ping_at=None, warm_until=None, last_attempt=_last_answered(tx, session)
            )
    session = tx.update(session, fence=session.fence + 1, crashes=session.crashes + bool(crash))
    if crash:
        tx.log("run.interrupted", session, "warning", detail=crash, crashes=session.crashes)
    if session.crashes >= _CRASHES_BEFORE_FAILING:
        detail = f"It was interrupted {session.crashes} times without progress. {crash}"
        session = ending.decide(tx, session, Outcome(Status.FAILED, Reason.CRASH_LOOP, detail))
    release(tx, session)


def _last_answered(tx: Tx, session: Session) -> int | None:
    made = tx.having(Attempt, "session_id", session.id)
    calls = (each for each in made if each.source is not Source.RUN_KEEPALIVE)
    return max((each.id for each in calls if each.id and each.state is AttemptState.ANSWERED), default=None)


def owners_at_work(tx: Tx) -> set[str]:
    """The ids of the processes that have a running session or an open attempt."""
    running = tx.having(Session, "status", Status.RUNNING)
    sending = tx.having(Attempt, "state", AttemptState.OPEN)
    return {each.owner for each in running if each.owner} | {each.owner for each in sending}


def recover_from(tx: Tx, dead_owner: str) -> None:
    """Interrupt a dead process's runs, cancel its follow-up questions and charge its open pings."""
    for session in tx.where(Session, sessions.c.status.in_(LIVE), sessions.c.owner == dead_owner):
        if session.source is Source.FOLLOW_UP:
            ending.decide(tx, session, Outcome(Status.CANCELLED, Reason.REQUESTED, "The asker has left."))
        if session.status is Status.RUNNING:
            interrupt(tx, session.id, dead_owner, "The process that ran it ended.")
    for ping in tx.having(Attempt, "state", AttemptState.OPEN):
        if ping.owner == dead_owner:
            attempts.abandon(tx, ping)
            if ping.session_id:
                ending.close_if_idle(tx, ping.session_id)
