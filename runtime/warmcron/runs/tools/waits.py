"""Approval requests and device calls: rows that another process answers."""

from datetime import datetime, timedelta

import msgspec

from warmcron.config.timetable import timetable_of
from warmcron.delivery.outbox import post_alert
from warmcron.errors import WarmcronError
from warmcron.runs.definition import Definition
from warmcron.runs.lifecycle.status import wake
from warmcron.store.records import Call, Session, Wait, new_id
from warmcron.store.states import WaitKind, WaitState
from warmcron.store.transaction import Tx

_SHORTEST_APPROVAL = timedelta(hours=1)  # a person needs time, however often the schedule fires
_ALERT_INPUT_CHARS = 1000


def approval_expiry(definition: Definition, now: datetime, deadline: datetime) -> datetime:
    """When a request for approval expires: after `approval_wait`, or else at the next due time.

    The default gives at least an hour, and neither goes past the run's deadline.
    """
    if wait := definition.schedule.limits.approval_wait:
        return min(now + wait, deadline)
    next_due = timetable_of(definition.schedule).next_after(now) or deadline
    return min(max(next_due, now + _SHORTEST_APPROVAL), deadline)


def open_wait(
    tx: Tx, session: Session, definition: Definition, call: Call, kind: WaitKind, expires_at: datetime
) -> Wait:
    """Store an approval request or a device call. A real run's approval request raises an alert."""
    wait = tx.add(
        Wait(
            id=new_id(),
            schedule_id=session.schedule_id,
            occurrence_id=session.occurrence_id,
            session_id=session.id,
            call_id=call.id,
            kind=kind,
            tool=call.name,
            input=call.input,
            opened_at=tx.now,
            expires_at=expires_at,
        )
    )
    facts = {"approval_id": wait.id, "tool": call.name, "expires_at": expires_at.isoformat()}
    tx.log(f"{kind}.requested", session, "info", **facts)
    if kind is WaitKind.APPROVAL and not session.trial:
        shown = msgspec.json.encode(call.input).decode()
        if len(shown) > _ALERT_INPUT_CHARS:
            shown = f"{shown[:_ALERT_INPUT_CHARS]} [cut; `warmcron approvals` shows all of it]"
        text = (
            f"{session.schedule_id} asks to call {call.name} with {shown}\n"
            f"Answer by {expires_at:%Y-%m-%d %H:%M} UTC: "
            f"warmcron approve {wait.id}, or warmcron deny {wait.id}"
        )
        post_alert(tx, definition.audience, text, occurrence_id=session.occurrence_id, **facts)
    return wait


def answer(tx: Tx, wait: Wait, state: WaitState, text: str = "") -> Wait:
    """Approve, deny or reply to an open wait, and wake its session. A device call can be denied too."""
    if wait.state is not WaitState.OPEN or wait.expires_at <= tx.now:
        how = WaitState.EXPIRED if wait.state is WaitState.OPEN else wait.state
        raise WarmcronError(f"Request {wait.id} can no longer be answered: it is {how}.")
    if state is WaitState.APPROVED and wait.kind is WaitKind.DEVICE:
        raise WarmcronError(f"{wait.id} is a device call. Answer it with: warmcron reply {wait.id} TEXT")
    if state is WaitState.REPLIED and wait.kind is WaitKind.APPROVAL:
        raise WarmcronError(f"{wait.id} asks for approval. Answer it with warmcron approve or warmcron deny.")
    session = tx.get(Session, wait.session_id)
    wake(tx, session)
    _close(tx, session, wait, state, tx.mask(text))
    return wait


def expire_if_due(tx: Tx, session: Session, wait: Wait) -> None:
    if wait.state is WaitState.OPEN and wait.expires_at <= tx.now:
        _close(tx, session, wait, WaitState.EXPIRED)


def withdraw_all(tx: Tx, session: Session) -> None:
    for wait in tx.find_by(Wait, session_id=session.id):
        if wait.state is WaitState.OPEN:
            _close(tx, session, wait, WaitState.WITHDRAWN)


def _close(tx: Tx, session: Session, wait: Wait, state: WaitState, text: str = "") -> None:
    level = "warning" if state is WaitState.EXPIRED else "info"
    seconds = (tx.now - wait.opened_at).total_seconds()
    tx.log(f"{wait.kind}.{state}", session, level, approval_id=wait.id, tool=wait.tool, seconds=seconds)
    wait.state, wait.answer = state, text
