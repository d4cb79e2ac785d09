"""Claims a run for a worker, releases it, and recovers it from a worker that has died."""

from warmcron.budget import tracker
from warmcron.config.loader import Config
from warmcron.runs import snapshots
from warmcron.runs.actions import Park
from warmcron.runs.lifecycle import deadlines, ending
from warmcron.runs.lifecycle.status import set_status
from warmcron.runs.model import attempts, drafts
from warmcron.runs.start import allowance
from warmcron.runs.state import Phase, Run
from warmcron.store.records import Attempt, KeepAlive, Outcome, Session
from warmcron.store.states import LIVE, AttemptState, Reason, Source, Status, WaitKind
from warmcron.store.transaction import Tx

_CRASHES_BEFORE_FAILING = 5  # with no reply between them; ends a loop in which the run itself is the cause


def claim(tx: Tx, run_id: str, owner: str, config: Config) -> Run | None:
    """Take a run that is due, under this process's config. A run that cannot be read is failed."""
    session = tx.find(Session, run_id)
    if session is None or session.wake_at is None or session.wake_at > tx.now:
        return None
    tx.lock(session.schedule_id)  # the session's version vouches for the read before this
    try:
        run = Run.load(tx, session)
    except snapshots.Unreadable as error:
        ending.decide(tx, session, Outcome(Status.FAILED, Reason.UNREADABLE, str(error)))
        return None
    run.definition = run.definition.moved_to(config.root).for_occurrence(session.occurrence_id)
    run.shared_cap_usd = allowance.smallest_cap(run.schedule, config.settings.budget)[1]
    if session.started_at is None:
        session.started_at, parent = tx.now, tx.find(Session, session.parent_id)
        session.deadline, session.ends_at = deadlines.from_start(run.definition, parent, tx.now)
        event = "occurrence.started" if session.source is Source.SCHEDULED else "session.started"
        tx.log(event, session, cache_source=session.source, registry_version=session.registry)
    elif _is_owed_its_time(tx, run):
        session.deadline, session.ends_at = deadlines.from_start(run.definition, None, tx.now)
    session.owner, session.fence = owner, session.fence + 1
    set_status(tx, session, Status.RUNNING)
    return run


def _is_owed_its_time(tx: Tx, run: Run) -> bool:
    """Whether an event's time has run out before its first call, for lack of a daemon or of free money."""
    progress = run.progress
    is_unstarted = bool(progress.terms) and not (progress.model_calls or progress.wrap_up)
    return is_unstarted and tx.now >= run.deadline and run.session.waits_for in (None, WaitKind.BUDGET)


def park(tx: Tx, run: Run, wait: Park) -> None:
    """Record a wait. One with no known end is logged once, however often the run looks and parks again."""
    session = run.session
    if wait.ends_by or session.waits_for is not wait.on:
        until = wait.ends_by or wait.wake_at
        facts = {"cap": wait.cap} if wait.cap else {"until": until and until.isoformat()}
        tx.log("run.parked", session, "info", on=wait.on, **facts)
    if run.phase is Phase.TOOLS:
        tracker.hold(tx, session, drafts.hold_after_reply(run))
    session.waits_for, session.wait_ends_by, session.leader = wait.on, wait.ends_by, wait.leader
    set_status(tx, session, Status.WAITING, wait.wake_at)


def release(tx: Tx, session: Session) -> None:
    """Give up a worker's claim on a session. If it has neither parked nor ended, it is due again at once."""
    if session.status is Status.RUNNING:
        set_status(tx, session, Status.WAITING, None if session.outcome else tx.now)
    ending.close_if_idle(tx, session)


def interrupt(tx: Tx, run_id: str, owner: str, crash: str | None = None) -> None:
    """Take a run from a worker that stopped in mid-action. Its attempts in flight stay charged."""
    session = tx.get(Session, run_id)
    if crash and session.wake_at and session.wake_at <= tx.now:
        # The claim itself failed, so it would be handed out again at once.
        ending.decide(tx, session, Outcome(Status.FAILED, Reason.INTERNAL_ERROR, crash))
    if session.status is not Status.RUNNING or session.owner != owner:
        return
    for attempt in ending.open_attempts(tx, session):
        if attempt.owner == owner and attempt.source is not Source.RUN_KEEPALIVE:
            attempts.abandon(tx, attempt)
            # Whether it reached the cache is not known, so the run goes on from its last answer, unpinged.
            session.progress.last_attempt = _last_answered(tx, session)
            tx.put(KeepAlive(id=session.id, schedule_id=session.schedule_id))
    session.fence += 1
    if crash:
        session.streaks.crashes += 1
        tx.log("run.interrupted", session, "warning", detail=crash, crashes=session.streaks.crashes)
    if session.streaks.crashes >= _CRASHES_BEFORE_FAILING:
        detail = f"It was interrupted {session.streaks.crashes} times without progress. {crash}"
        ending.decide(tx, session, Outcome(Status.FAILED, Reason.CRASH_LOOP, detail))
    release(tx, session)


def _last_answered(tx: Tx, session: Session) -> int | None:
    answered = tx.find_by(Attempt, session_id=session.id, state=AttemptState.ANSWERED)
    return max(
        (each.id for each in answered if each.id and each.source is not Source.RUN_KEEPALIVE), default=None
    )


def owners_at_work(tx: Tx) -> set[str]:
    """The ids of the processes that have a running session or an open attempt."""
    running = {each.owner for each in tx.find_by(Session, status=Status.RUNNING)}
    sending = {each.owner for each in tx.find_by(Attempt, state=AttemptState.OPEN)}
    return {owner for owner in running | sending if owner}


def recover_from(tx: Tx, dead_owner: str) -> None:
    """Interrupt a dead process's runs, cancel its questions and trials, and charge its open pings."""
    for session in tx.find_by(Session, status=LIVE, owner=dead_owner):
        if session.source is Source.FOLLOW_UP or session.trial:
            ending.decide(tx, session, ending.ASKER_LEFT)
        if session.status is Status.RUNNING:
            interrupt(tx, session.id, dead_owner, "The process that ran it ended.")
    for ping in tx.find_by(Attempt, state=AttemptState.OPEN, owner=dead_owner):
        attempts.abandon(tx, ping)
        if session_of_ping := tx.find(Session, ping.session_id):
            ending.close_if_idle(tx, session_of_ping)
