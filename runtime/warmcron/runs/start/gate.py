"""Asks an occurrence's gate whether to run, and words its output for the first message."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from tempfile import TemporaryFile
from typing import IO

import anyio

from warmcron.errors import WarmcronError
from warmcron.runs import prompts
from warmcron.runs.lease import RunLease
from warmcron.runs.start.received import Received
from warmcron.runs.state import Run
from warmcron.runs.tools import links, outputs
from warmcron.runs.tools.outputs import PAGE_CHARS, Keep
from warmcron.sources import diff
from warmcron.sources.diff import Changes
from warmcron.sources.news import Found, News
from warmcron.sources.reader import Reading, reading_of
from warmcron.sources.seen import GATE, Seen
from warmcron.sources.text_filter import TextFilter
from warmcron.store.records import Outcome
from warmcron.store.states import Reason, Status
from warmcron.store.transaction import Mask, Tx
from warmcron.tools.decoding import NotText
from warmcron.tools.gate import GateResult
from warmcron.tools.marks import note

SAME_AS_BEFORE = "The gate's output is the same as at the last success."
_ERROR_CHARS = 500


@dataclass(frozen=True)
class GateOutput:
    """The output of a gate that lets its occurrence run."""

    reading: Reading
    changes: Changes
    error: str


async def ask(
    lease: RunLease, variables: Mapping[str, str], event: Received, stored: bytes | None, mask: Mask
) -> GateOutput | Outcome:
    """Run the gate, and compare its output with what was seen. An `Outcome` ends the occurrence."""
    run = lease.run
    with TemporaryFile() as output:
        gate = await lease.services.toolbox.run_gate(
            run.definition.toolset, variables, event.for_gate(), output
        )
        error = mask(gate.error).strip()[-_ERROR_CHARS:]
        if outcome := _verdict(gate, error):
            return outcome
        has_other_news = run.schedule.sources or event or run.progress.replays
        decides_alone = run.schedule.only_on_change and not has_other_news
        try:
            return await anyio.to_thread.run_sync(
                _compared, output, stored, TextFilter(mask), error, decides_alone
            )
        except WarmcronError as problem:
            return Outcome(Status.FAILED, Reason.GATE_FAILED, f"The gate's output cannot be used. {problem}")


def shown(tx: Tx, run: Run, output: GateOutput) -> str:
    """What the model is shown of the gate's output. The run may fetch the links in it."""
    changes = output.changes
    links.note(tx, run, changes.whole, changes.diff)
    text = _excerpt(changes, run.schedule.only_on_change, partial(outputs.keep, tx, run)).rstrip()
    lines = [note(changes.doubt)] * bool(changes.doubt) + [text]
    return "\n".join(
        lines + [note("The gate also wrote this to standard error:"), output.error] * bool(output.error)
    )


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


def _compared(
    output: IO[bytes], stored: bytes | None, text_filter: TextFilter, error: str, decides_alone: bool
) -> GateOutput | Outcome:
    earlier, digest = Seen.decoded(stored), diff.digest_of(output)
    if decides_alone and digest == earlier.digest:  # which spares a long output its comparison
        return Outcome(Status.SKIPPED, Reason.UNCHANGED, SAME_AS_BEFORE)
    try:
        changes = diff.compare(output, earlier, text_filter)
    except NotText as problem:
        remark = note(f"The output is {problem.kind}, with the checksum {digest}, and cannot be shown.")
        changes = diff.compare(BytesIO(remark.encode()), earlier, text_filter)
    # That a gate passes for the first time is news, even if it prints nothing.
    is_new = digest != earlier.digest and bool(earlier.hashes is None or changes.added or changes.removed)
    return GateOutput(reading_of(GATE, GATE, earlier, Found(News(is_new), changes.seen)), changes, error)


def _excerpt(changes: Changes, only_on_change: bool, keep: Keep) -> str:
    """The output whole if it fits, or else its changes first, with paging."""
    if len(changes.whole) <= PAGE_CHARS or changes.is_first:
        return outputs.both_ends(changes.whole, PAGE_CHARS, keep)
    news = outputs.both_ends(changes.diff, PAGE_CHARS, keep)
    # A schedule that waits for changes has already seen the rest.
    room = 0 if only_on_change and news else max(PAGE_CHARS - len(news), 0)
    whole = outputs.both_ends(changes.whole, room, keep)
    heading = note(prompts.gate_changes(changes.added, changes.removed))
    return f"{heading}\n{news}{note('The whole output:')}\n{whole}"
