"""Opens an approval request or a device call, with all that a person needs in order to answer it."""

import secrets
from contextlib import suppress
from datetime import datetime
from textwrap import indent

from warmcron.context.transcript import text_of
from warmcron.delivery.outbox import post_alert
from warmcron.errors import WarmcronError
from warmcron.runs.state import Run
from warmcron.runs.tools.consent import parts_of, visible
from warmcron.store.records import Call, Proposal, Session, Wait, new_id
from warmcron.store.states import WaitKind
from warmcron.store.transaction import Tx, masked
from warmcron.tools.command import argv_of

_PROSE_CHARS = 1000  # of a description, a task or a reason, so that none can bury the call
_ALERT_PROSE_CHARS = 300
_ALERT_CALL_CHARS = 2000


def open_wait(tx: Tx, run: Run, call: Call, kind: WaitKind, expires_at: datetime) -> Wait:
    """Store an approval request or a device call. A real run's approval request raises an alert."""
    session = run.session
    is_alerted = kind is WaitKind.APPROVAL and not session.trial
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
            proposal=_proposal(tx, run, call),
            secret=secrets.token_hex(16) if is_alerted else None,
            opened_at=tx.now,
            expires_at=expires_at,
        )
    )
    facts = {"approval_id": wait.id, "tool": call.name, "expires_at": expires_at.isoformat()}
    tx.log(f"{kind}.requested", session, "info", **facts)
    if is_alerted:
        post_alert(tx, run.definition.audience, _alert(tx, wait), occurrence_id=wait.occurrence_id, **facts)
    return wait


def _proposal(tx: Tx, run: Run, call: Call) -> Proposal:
    """What a call will do, by the run's own definition, which no edit to the config reaches."""
    tool, toolset = run.tools[call.name].definition, run.definition.toolset
    declared = toolset.declared.get(call.name)
    schemas = (declared and declared.parameters) or tool.get("input_schema", {}).get("properties", {})
    command, folder = [], toolset.workspace.folder if call.name == "shell" else None
    if declared and declared.command:
        with suppress(WarmcronError):  # then nothing runs, and the model is told why
            command, folder = argv_of(declared, call.input, toolset.workspace.folder), toolset.root
    task = _task_of(tx, run.session)
    return Proposal(
        description=_cut(tx.mask(tool.get("description", "")), _PROSE_CHARS),
        reason=_cut(tx.mask(text_of(run.messages[-1].parsed())), _PROSE_CHARS),
        task=task and _cut(tx.mask(task), _PROSE_CHARS),
        defaults={
            name: schema["default"]
            for name, schema in schemas.items()
            if name not in call.input and isinstance(schema, dict) and "default" in schema
        },
        command=tuple(command),
        folder=str(folder) if folder else None,
    )


def _task_of(tx: Tx, session: Session) -> str | None:
    """A child's objective, from its parent's delegate call."""
    if not (call := tx.find(Call, session.call_id)):
        return None
    siblings = tx.find_by(Session, parent_id=session.parent_id)
    place = sum(each.call_id == call.id and each.created_at < session.created_at for each in siblings)
    return str(call.input["tasks"][place]["objective"])


def _alert(tx: Tx, wait: Wait) -> str:
    proposal = wait.proposal
    parts = parts_of(wait.tool, *masked([wait.input, proposal.defaults, proposal.command], tx.mask))
    # What a model wrote is indented, so that it cannot pass for the alert's own lines.
    call = "\n".join(f"{each.label}:\n{indent('\n'.join(each.lines), '    ')}" for each in parts)
    if len(call) > _ALERT_CALL_CHARS:
        call = f"{call[:_ALERT_CALL_CHARS]}\n[cut; `warmcron approvals` shows all of it]"
    prose = {
        "The tool": proposal.description,
        "Asked by a child, whose task is": proposal.task,
        "The model says": proposal.reason,
    }
    lines = [
        f"{wait.schedule_id} asks to call {wait.tool}.",
        call,
        *(
            f"{label}: {visible(_cut(' '.join(text.split()), _ALERT_PROSE_CHARS))}"
            for label, text in prose.items()
            if text
        ),
        f"Answer by {wait.expires_at:%Y-%m-%d %H:%M} UTC: "
        f"warmcron approve {wait.id}, or warmcron deny {wait.id}",
    ]
    return "\n".join(filter(None, lines))


def _cut(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[:chars]} [{len(text) - chars:,} more characters]"
