"""Asks an occurrence's gate whether to run, and words its output for the first message."""

from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryFile

import anyio

from warmcron.errors import WarmcronError
from warmcron.runs import prompts
from warmcron.runs.lease import RunLease
from warmcron.runs.state import Run
from warmcron.runs.tools import links, outputs
from warmcron.runs.tools.outputs import PAGE_CHARS
from warmcron.store.records import Blob, Occurrence, Outcome, ScheduleState
from warmcron.store.schema import occurrences
from warmcron.store.states import DONE, Reason, Status
from warmcron.store.transaction import Tx
from warmcron.tools.changes import Changes, compare
from warmcron.tools.gate import GateResult
from warmcron.tools.marks import note

_ERROR_CHARS = 500


@dataclass(frozen=True)
class GateOutput:
    """The output of a gate that lets its occurrence run."""

    digest: str
    changes: Changes
    is_first: bool  # there is no earlier output to compare with
    error: str


async def ask(lease: RunLease) -> GateOutput | Outcome:
    """Run the gate. An `Outcome` ends the occurrence."""
    run, store = lease.run, lease.services.store
    state, last_success = await store.read(partial(_history, run.schedule.id))
    variables = {"WARMCRON_OCCURRENCE": run.session.occurrence_id, "WARMCRON_LAST_SUCCESS": last_success}
    with TemporaryFile() as output:
        gate = await lease.services.toolbox.run_gate(run.definition.toolset, variables, output)
        error = store.mask(gate.error).strip()[-_ERROR_CHARS:]
        if outcome := _verdict(gate, error):
            return outcome
        if run.schedule.only_on_change and gate.digest == state.gate_digest:
            return Outcome(
                Status.SKIPPED, Reason.UNCHANGED, "The gate's output is the same as at the last success."
            )
        earlier = await store.read(lambda tx: tx.find(Blob, state.gate_lines))
        mask = lease.services.toolbox.masker(run.definition.toolset)
        try:
            changes = await anyio.to_thread.run_sync(
                compare, output, earlier.body if earlier else b"", lambda text: store.mask(mask(text))
            )
        except WarmcronError as problem:
            return Outcome(Status.FAILED, Reason.GATE_FAILED, f"The gate's output cannot be used. {problem}")
    return GateOutput(gate.digest, changes, earlier is None, error)


def take(tx: Tx, run: Run, passed: GateOutput) -> str:
    """Store what the gate printed, and return what the model is shown of it."""
    changes = passed.changes
    run.progress.gate_digest, run.session.gate_lines = passed.digest, tx.put_blob(changes.hashes)
    links.note(tx, run, changes.whole, changes.news)
    warning = (
        f"\n{note('The gate also wrote this to standard error:')}\n{passed.error}" if passed.error else ""
    )
    return _shown(tx, run, passed).rstrip() + warning


def _history(schedule_id: str, tx: Tx) -> tuple[ScheduleState, str]:
    """The schedule's state, and the id of its newest occurrence that succeeded or was quiet."""
    ours, newest = occurrences.c.schedule_id == schedule_id, [occurrences.c.scheduled_for.desc()]
    done = [
        each
        for status in DONE
        for each in tx.where(Occurrence, ours, occurrences.c.status == status, order=newest, limit=1)
    ]
    last = max(done, key=lambda each: each.scheduled_for, default=None)
    return tx.get(ScheduleState, schedule_id), last.id if last else ""


def _verdict(gate: GateResult, error: str) -> Outcome | None:
    """The outcome with which the gate's exit status ends the occurrence, or None to go on."""
    if gate.exit_status == 0:
        return None
    # A program that crashes often exits with 1 too, but then it says something.
    if gate.exit_status == 1 and not error:
        return Outcome(Status.SKIPPED, Reason.GATE, "The gate found nothing to do.")
    how = {None: "did not finish", 1: "exited with 1 and wrote to standard error"}
    detail = f"The gate {how.get(gate.exit_status, f'exited with {gate.exit_status}')}. {error}"
    return Outcome(Status.FAILED, Reason.GATE_FAILED, detail.strip())


def _shown(tx: Tx, run: Run, passed: GateOutput) -> str:
    """The gate's output as the model sees it: whole if it fits, or else new lines first, with paging."""
    changes = passed.changes
    if passed.is_first or len(changes.whole) <= PAGE_CHARS:
        return outputs.both_ends(tx, run, changes.whole, PAGE_CHARS)
    news = outputs.both_ends(tx, run, changes.news, PAGE_CHARS)
    # A schedule that waits for changes has already seen the rest.
    room = 0 if run.schedule.only_on_change and news else max(PAGE_CHARS - len(news), 0)
    whole = outputs.both_ends(tx, run, changes.whole, room)
    heading = note(prompts.gate_changes(changes.added, changes.removed))
    return f"{heading}\n{news}{note('The whole output:')}\n{whole}"
