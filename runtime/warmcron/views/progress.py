"""What each unfinished session of an occurrence is doing or waits for, and until when."""

from dataclasses import dataclass
from datetime import datetime

from warmcron.store.records import Batch, Occurrence, Session, Wait
from warmcron.store.states import LIVE, AttemptState, Source, Status, WaitKind, WaitState
from warmcron.store.transaction import Tx
from warmcron.views.attempts import AttemptView, sessions_of
from warmcron.views.timeline import Step

_WAITS = {
    WaitKind.CHILDREN: "waiting for the children",
    WaitKind.BUDGET: "waiting for other runs to leave room under a cap",
    WaitKind.PREFIX: "waiting for another run to cache the prefix",
}


@dataclass(frozen=True)
class Pending:
    actor: str
    text: str
    since: datetime
    until: datetime | None  # at the latest


def pending(tx: Tx, occurrence: Occurrence, attempts: list[AttemptView], steps: list[Step]) -> list[Pending]:
    if occurrence.status in LIVE and not occurrence.session_id:
        return [Pending("", "waiting for its turn in the backlog", occurrence.scheduled_for, None)]
    calls = {
        each.session_id: each
        for each in attempts
        if each.state is AttemptState.OPEN and each.cache_source is not Source.RUN_KEEPALIVE
    }
    found = []
    for actor, session in sessions_of(tx, occurrence.id):
        if session.status in LIVE:
            text, until = _doing(tx, session, call := calls.get(session.id))
            work = [
                each.timestamp for each in steps if each.session_id == session.id and not _is_upkeep(each)
            ]
            since = call.started_at if call else max(work, default=session.created_at)
            found.append(Pending(actor, text, since, until))
    return found


def _is_upkeep(step: Step) -> bool:
    is_ping = step.attempt is not None and step.attempt.cache_source is Source.RUN_KEEPALIVE
    return is_ping or step.event.startswith(("cache.", "delivery."))


def _doing(tx: Tx, session: Session, call: AttemptView | None) -> tuple[str, datetime | None]:
    last = session.ends_at if session.progress.wrap_up else session.deadline
    if session.outcome:
        return "ending, once what is in flight has stopped", None
    if call and (batch := tx.find(Batch, session.progress.batch)):
        return f"waiting for the batch with call #{call.number}", batch.cancel_at
    if call:
        return f"waiting for {call.model} to answer call #{call.number}", last
    if session.status is Status.RUNNING:
        if not session.plan:
            return "getting ready: its gate, sources and tools", last
        return "running its tools", min(filter(None, (session.wait_ends_by, last)), default=None)
    if session.status is Status.QUEUED and not session.wake_at:
        return "waiting for the run before it to end", None
    if requests := tx.find_by(Wait, session_id=session.id, state=WaitState.OPEN):
        first = min(requests, key=lambda each: each.expires_at)
        needs = "approval of" if first.kind is WaitKind.APPROVAL else "a reply to"
        return f"waiting for {needs} {first.tool}", first.expires_at
    if session.wake_at and session.wake_at <= tx.now:
        return "waiting for a free worker", None
    if session.waits_for is WaitKind.RETRY:
        return "waiting to try the provider again", session.wake_at
    until = last if session.waits_for is WaitKind.BUDGET else session.wait_ends_by or session.wake_at
    return _WAITS.get(session.waits_for or WaitKind.TOOLS, "waiting"), until
