"""Approval requests and device calls."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from warmcron.runs.tools.consent import Part, parts_of, visible
from warmcron.runs.tools.waits import state_at
from warmcron.store.records import Wait
from warmcron.store.schema import waits
from warmcron.store.states import Via, WaitKind, WaitState
from warmcron.store.transaction import Tx
from warmcron.views.attempts import sessions_of
from warmcron.views.encoding import plain


@dataclass(frozen=True)
class Approval:
    approval_id: str
    occurrence_id: str
    schedule_id: str
    session_id: str
    session: str  # such as "child 2"; empty for the occurrence's own
    task: str | None  # that child's
    kind: WaitKind  # approval or device
    tool: str
    description: str
    reason: str  # the model's words before the call
    input: dict[str, Any]
    defaults: dict[str, Any]  # for what the input leaves out
    command: list[str]  # the arguments of a command tool's process
    folder: str | None  # where that process or the shell starts
    state: WaitState
    opened_at: datetime
    expires_at: datetime
    answered_at: datetime | None
    answered_via: Via | None

    @property
    def parts(self) -> list[Part]:
        return parts_of(self.tool, self.input, self.defaults, self.command)

    @property
    def notes(self) -> dict[str, str]:
        """What is known of the call beside its input, by label."""
        known = {
            "The tool": self.description,
            "Starts in": self.folder,
            "The child's task": self.task,
            "The model says": self.reason,
        }
        return {label: visible(text) for label, text in known.items() if text}


def open_approvals(tx: Tx, occurrence_id: str | None = None) -> list[Approval]:
    """The approval requests and device calls that can still be answered, the first to expire first."""
    tests = [waits.c.state == WaitState.OPEN, waits.c.expires_at > tx.now]
    tests += [waits.c.occurrence_id == occurrence_id] if occurrence_id else []
    found = tx.where(Wait, *tests)
    # One turn's calls keep their order, in which position 10 comes after 9.
    found.sort(key=lambda each: (each.expires_at, each.opened_at, len(each.call_id), each.call_id))
    return [approval(tx, wait) for wait in found]


def approval(tx: Tx, wait: Wait) -> Approval:
    family = sessions_of(tx, wait.occurrence_id) if wait.proposal.task else ()
    return Approval(
        approval_id=wait.id,
        occurrence_id=wait.occurrence_id,
        schedule_id=wait.schedule_id,
        session_id=wait.session_id,
        session=next((name for name, each in family if each.id == wait.session_id), ""),
        kind=wait.kind,
        tool=wait.tool,
        input=plain(wait.input, tx.mask),
        **plain(wait.proposal, tx.mask),
        state=state_at(wait, tx.now),
        opened_at=wait.opened_at,
        expires_at=wait.expires_at,
        answered_at=wait.answered_at,
        answered_via=wait.answered_via,
    )
