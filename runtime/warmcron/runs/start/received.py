"""What an occurrence's trigger hands it: a webhook's payload, or the result that it follows."""

import os
from dataclasses import dataclass
from functools import partial

import anyio
import msgspec

from warmcron.errors import WarmcronError
from warmcron.runs import prompts
from warmcron.runs.lease import RunLease
from warmcron.runs.start import excerpts
from warmcron.runs.state import Run
from warmcron.runs.tools import links, outputs
from warmcron.store import payloads, result_files
from warmcron.store.payloads import Payload
from warmcron.store.records import Occurrence, Outcome
from warmcron.store.states import Reason, Status
from warmcron.store.store import Store
from warmcron.store.transaction import Tx
from warmcron.tools.removal import remove_tree
from warmcron.tools.workspace import Workspace, received_folder


@dataclass(frozen=True)
class Received:
    payload: Payload | None = None
    predecessor: Occurrence | None = None
    folder: str = ""  # in the workspace, with the predecessor's files

    def __bool__(self) -> bool:
        return bool(self.payload or self.predecessor)

    @property
    def variables(self) -> dict[str, str]:
        return {"WARMCRON_EVENT": self.payload.kind} if self.payload else {}

    @property
    def files(self) -> list[str]:
        """The workspace paths of the predecessor's files."""
        return [f"{self.folder}/{each.name}" for each in self.predecessor.files] if self.predecessor else []

    def for_gate(self) -> bytes:
        """The gate's standard input: the payload as it came, or the predecessor's result as JSON."""
        if not (ended := self.predecessor):
            return self.payload.body.encode() if self.payload else b""
        result = {"text": ended.result or "", "data": ended.data, "files": self.files}
        return msgspec.json.encode({"schedule_id": ended.schedule_id, "occurrence_id": ended.id, **result})


async def take(lease: RunLease) -> Received | Outcome:
    """Read what the occurrence names, and put any files into the workspace. An `Outcome` ends it."""
    run, store = lease.run, lease.services.store
    if not run.progress.receives and not run.schedule.after:
        return Received()
    workspace = run.definition.toolset.workspace
    try:
        received = await store.read(partial(_load, run))
        if run.schedule.fresh_workspace and await anyio.to_thread.run_sync(workspace.folder.exists):
            await anyio.to_thread.run_sync(remove_tree, workspace.folder)  # an earlier try's gate filled it
        await anyio.to_thread.run_sync(_lay_out, store, workspace, received)
    except WarmcronError as error:
        return Outcome(Status.FAILED, Reason.NOT_RECEIVED, str(error))
    except OSError as error:
        why = f"Its predecessor's files cannot be put into {workspace.folder}: {error.strerror or error}."
        return Outcome(Status.FAILED, Reason.NOT_RECEIVED, why)
    return received


def shown(tx: Tx, run: Run, received: Received) -> list[str]:
    """The first message's paragraphs. The run may fetch a payload's links, but none that a model wrote."""
    paragraphs = []
    if payload := received.payload:
        links.note(tx, run, payload.body)
        paragraphs.append(prompts.webhook_event(payload.kind, _excerpt(tx, run, payload.body)))
    if ended := received.predecessor:
        data = "" if ended.data is None else msgspec.json.encode(ended.data).decode()
        text, data = _excerpt(tx, run, ended.result or ""), _excerpt(tx, run, data)
        paragraphs.append(prompts.predecessor(ended.schedule_id, text, data, received.files))
    return paragraphs


def _excerpt(tx: Tx, run: Run, text: str) -> str:
    """As much as the first call can afford, with the rest kept for paging."""
    limit = min(outputs.PAGE_CHARS, excerpts.room_for(run) * len(text) // max(len(text.encode()), 1))
    return outputs.bounded(tx, run, text, limit)


def _load(run: Run, tx: Tx) -> Received:
    occurrence = tx.get(Occurrence, run.session.occurrence_id)
    payload = payloads.load(tx, occurrence.payload) if occurrence.payload else None
    predecessor = tx.find(Occurrence, occurrence.follows)
    if occurrence.payload and not payload:
        raise WarmcronError("Its event is no longer stored: it is past runtime.retention.")
    if occurrence.follows and (not predecessor or predecessor.pruned):
        raise WarmcronError("The result that it follows is no longer stored: it is past runtime.retention.")
    # A schedule's runs take turns, but a trial can run beside one.
    return Received(payload, predecessor, received_folder(run.schedule.id) + "-trial" * occurrence.trial)


def _lay_out(store: Store, workspace: Workspace, received: Received) -> None:
    """Replace the folder of received files, so that no run finds another's. No link there is followed."""
    folder, ended = workspace.folder / received.folder, received.predecessor
    if folder.is_dir(follow_symlinks=False):
        remove_tree(workspace.writable(received.folder))
    elif folder.exists(follow_symlinks=False):  # a model has left a link or a file in its place
        folder.unlink()
    if not (ended and ended.files):
        return
    for path in received.files:
        workspace.writable(path)
    folder.mkdir(parents=True)
    inside = os.open(folder, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for file in ended.files:
            with open(file.name, "xb", opener=partial(os.open, mode=0o666, dir_fd=inside)) as copy:
                copy.writelines(result_files.content(store.query, ended.id, file))
    finally:
        os.close(inside)
