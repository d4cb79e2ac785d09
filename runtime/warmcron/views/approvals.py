"""Approval requests and device calls."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from warmcron.store.records import Wait
from warmcron.store.schema import waits
from warmcron.store.states import WaitKind, WaitState
from warmcron.store.transaction import Tx
from warmcron.views.encoding import plain


@dataclass(frozen=True)
class Approval:
    approval_id: str
    occurrence_id: str
    schedule_id: str
    session_id: str
    kind: WaitKind  # approval or device
    tool: str
    input: dict[str, Any]
    state: WaitState
    opened_at: datetime
    expires_at: datetime


def open_approvals(tx: Tx) -> list[Approval]:
    """The approval requests and device calls that can still be answered, oldest first."""
    still_open = (waits.c.state == WaitState.OPEN, waits.c.expires_at > tx.now)
    return [approval(tx, wait) for wait in tx.where(Wait, *still_open, order=[waits.c.opened_at])]


def approval(tx: Tx, wait: Wait) -> Approval:
    return Approval(
        approval_id=wait.id,
        occurrence_id=wait.occurrence_id,
        schedule_id=wait.schedule_id,
        session_id=wait.session_id,
        kind=wait.kind,
        tool=wait.tool,
        input=plain(wait.input, tx.mask),
        state=wait.state,
        opened_at=wait.opened_at,
        expires_at=wait.expires_at,
    )
