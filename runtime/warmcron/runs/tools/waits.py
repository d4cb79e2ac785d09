"""Approval requests and device calls: rows that another process answers."""

from datetime import datetime, timedelta

from warmcron.config.timetable import timetable_of
from warmcron.errors import WarmcronError
from warmcron.runs.definition import Definition
from warmcron.runs.lifecycle.status import wake
from warmcron.store.records import Occurrence, Session, Wait
from warmcron.store.states import Via, WaitKind, WaitState
from warmcron.store.transaction import Tx

_SHORTEST_APPROVAL = timedelta(hours=1)  # a person needs time, however often the schedule fires


def approval_expiry(definition: Definition, now: datetime, deadline: datetime) -> datetime:
    """When a request for approval expires: after `approval_wait`, or else at the next due time.

    The default gives at least an hour, and neither goes past the run's deadline.
    """
    if wait := definition.schedule.limits.approval_wait:
        return min(now + wait, deadline)
    next_due = timetable_of(definition.schedule).next_after(now) or deadline
    return min(max(next_due, now + _SHORTEST_APPROVAL), deadline)


def state_at(wait: Wait, now: datetime) -> WaitState:
    """A wait's state. It is expired from its time on, even if no worker has recorded that yet."""
    return WaitState.EXPIRED if wait.state is WaitState.OPEN and wait.expires_at <= now else wait.state


def answer(tx: Tx, wait: Wait, state: WaitState, text: str = "", via: Via = Via.TERMINAL) -> Wait:
    """Approve, deny or reply to an open wait, and wake its session. A device call can be denied too."""
    if (how := state_at(wait, tx.now)) is not WaitState.OPEN:
        raise WarmcronError(f"Request {wait.id} can no longer be answered: it is {how}.")
    if state is WaitState.APPROVED and wait.kind is WaitKind.DEVICE:
        raise WarmcronError(f"{wait.id} is a device call. Answer it with: warmcron reply {wait.id} TEXT")
    if state is WaitState.REPLIED and wait.kind is WaitKind.APPROVAL:
        raise WarmcronError(f"{wait.id} asks for approval. Answer it with warmcron approve or warmcron deny.")
    session = tx.get(Session, wait.session_id)
    wake(tx, session)
    wait.answer, wait.answered_at, wait.answered_via = tx.mask(text), tx.now, via
    _close(tx, session, wait, state, via=via)
    return wait


def expire_if_due(tx: Tx, session: Session, wait: Wait) -> None:
    if wait.state is WaitState.OPEN and wait.expires_at <= tx.now:
        tx.get(Occurrence, wait.occurrence_id).lapsed += 1
        _close(tx, session, wait, WaitState.EXPIRED)


def withdraw_all(tx: Tx, session: Session) -> None:
    for wait in tx.find_by(Wait, session_id=session.id):
        expire_if_due(tx, session, wait)
        if wait.state is WaitState.OPEN:
            _close(tx, session, wait, WaitState.WITHDRAWN)


def _close(tx: Tx, session: Session, wait: Wait, state: WaitState, **facts: object) -> None:
    level = "warning" if state is WaitState.EXPIRED else "info"
    facts |= {"tool": wait.tool, "seconds": (tx.now - wait.opened_at).total_seconds()}
    tx.log(f"{wait.kind}.{state}", session, level, approval_id=wait.id, **facts)
    wait.state = state
