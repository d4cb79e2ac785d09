"""Handles the `finish` tool, by which the model ends its run with a status and a result.

A report whose data or files are wrong is sent back to the model. Where that cannot be done, or is not worth a
call, the run ends without the wrong part and says so.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from warmcron.context.numbers import decode_exactly
from warmcron.context.transcript import tool_uses
from warmcron.runs.state import Phase, Run
from warmcron.runs.tools import permission, result_data
from warmcron.runs.tools.own_tools import DELEGATE, FILES, FINISH
from warmcron.store.records import Call, Handover, Outcome, ResultFile
from warmcron.store.states import Reason, Source, Status
from warmcron.store.transaction import Tx
from warmcron.tools.checks import input_problem

MAX_CORRECTIONS = 3  # each costs a model call
_DETAIL_CHARS = 500
_NOT_ITS_OWN = "A trial writes no file, so these were in the workspace already, perhaps from an earlier run:"
_WITH_FILES = replace(FINISH, definition={"input_schema": {"properties": {"files": FILES}}})


def finish(tx: Tx, run: Run, call: Call) -> str | None:
    """End the run as a `finish` call says, or return why it cannot end yet."""
    if run.phase is not Phase.TOOLS:
        return None  # an earlier call of the same turn stands
    if problem := input_problem(FINISH, call.input):
        return problem
    others = [each for each in run.calls if each.name != FINISH.name]
    if any(each.is_error or each.name == DELEGATE.name for each in others):
        return "Read the other results of this turn first, then call finish again."
    status, text = call.input["status"], call.input.get("text", "").strip()
    if status == "failed":
        outcome = Outcome(
            Status.FAILED, Reason.AGENT_FAILED, text[:_DETAIL_CHARS] or "The agent gave up.", text
        )
    elif status == "quiet":
        outcome = Outcome(Status.QUIET, result=text or None)
    elif text or call.input.get("files") or (run.schedule.result_schema is not None and "data" in call.input):
        outcome = Outcome(Status.SUCCEEDED, result=text or None)
    else:
        run.session.streaks.empty_replies += 1
        if run.session.streaks.empty_replies < 2:
            return "A report needs text. If there is nothing to tell, use the status quiet."
        fail_as_empty(tx, run)
        return None
    reply = [decode_exactly(block, dict[str, Any]) for block in run.messages[-1].blocks]
    return _hand_over(tx, run, outcome, tool_uses(reply)[call.position]["input"])  # `call.input` is rounded


def finish_with_text(tx: Tx, run: Run, text: str) -> str | None:
    """End the run with a reply that calls no tool, or return why that will not do."""
    return _hand_over(tx, run, Outcome(Status.SUCCEEDED, result=text), {})


def wrap_up(tx: Tx, run: Run, outcome: Outcome, said: dict[str, Any]) -> None:
    """End the run after its last call, with whatever is sound of the data and the files in `said`."""
    if said.get("status") == "quiet":
        run.end(tx, outcome)
    else:
        _hand_over(tx, run, outcome, said)


def finish_with_files(tx: Tx, run: Run, files: tuple[ResultFile, ...], problems: Sequence[str]) -> str | None:
    """End the run now that its files are stored, or return why it cannot end yet."""
    assert run.progress.handover
    if run.session.outcome:
        return None  # it was cancelled meanwhile
    outcome, run.progress.handover = run.progress.handover.outcome, None
    if problems and _can_correct(run, outcome):
        return _sent_back(
            run, [*problems, "Nothing is delivered yet. Put that right, and call finish again."]
        )
    if files and any(permission.is_barred_by_trial(run, tool) for tool in run.tools.values()):
        outcome = _noted(outcome, f"{_NOT_ITS_OWN} {', '.join(each.name for each in files)}.")
    run.end(tx, _without_files(replace(outcome, files=files), problems))
    return None


def may_send_back(run: Run) -> bool:
    """Whether a problem with the files that are being stored would go back to the model."""
    return run.progress.handover is not None and _can_correct(run, run.progress.handover.outcome)


def fail_as_empty(tx: Tx, run: Run) -> None:
    run.end(tx, run.failed(Reason.EMPTY_ANSWER, "The model twice gave no answer."))


def _hand_over(tx: Tx, run: Run, outcome: Outcome, said: dict[str, Any]) -> str | None:
    """Add `said`'s data to an outcome, and end the run or have its files stored first."""
    data, paths, schema = said.get("data"), said.get("files") or [], run.schedule.result_schema
    if run.session.source is not Source.SCHEDULED:
        run.end(tx, _all_in_text(outcome, data, paths))
        return None
    is_report = outcome.status in (Status.SUCCEEDED, Status.PARTIAL)
    wants_data = schema is not None and (is_report or data is not None)
    bad_data = result_data.data_problem(schema or {}, data, tx.mask) if wants_data else None
    bad_files = input_problem(_WITH_FILES, {"files": paths}) if paths else None
    if (bad_data or bad_files) and _can_correct(run, outcome):
        return _sent_back(run, [each for each in (bad_data, bad_files) if each])
    if bad_data:
        outcome = _without_data(outcome, "The model gave none." if data is None else bad_data)
    elif wants_data:
        outcome = replace(outcome, data=result_data.masked(data, tx.mask))
    elif data is not None:
        outcome = _noted(outcome, "The model's data is left out, since the schedule has no result_schema.")
    if bad_files or not paths:
        run.end(tx, _without_files(outcome, [bad_files] if bad_files else []))
    else:
        run.progress.handover = Handover(outcome, tuple(paths))
    return None


def _can_correct(run: Run, outcome: Outcome) -> bool:
    return outcome.status is Status.SUCCEEDED and run.progress.corrections < MAX_CORRECTIONS


def _sent_back(run: Run, problems: Sequence[str]) -> str:
    run.progress.corrections += 1
    return "\n".join(problems)


def _without_data(outcome: Outcome, problem: str) -> Outcome:
    """A report without valid data fails, so that no program takes it for a success."""
    if outcome.status is Status.SUCCEEDED:
        outcome = replace(outcome, status=Status.FAILED, reason=Reason.INVALID_RESULT)
    return _noted(outcome, f"The result has no valid data. {problem}")


def _without_files(outcome: Outcome, problems: Sequence[str]) -> Outcome:
    """A report that lacks some of its files is partial, and tells its reader which."""
    if not problems:
        return outcome
    note = f"Not attached: {' '.join(problems)}"
    if outcome.status is Status.SUCCEEDED:
        outcome = replace(outcome, status=Status.PARTIAL, reason=Reason.INVALID_RESULT)
    if outcome.status is Status.PARTIAL:
        outcome = replace(outcome, result=_paragraphs(outcome.result, note))
    return _noted(outcome, note)


def _noted(outcome: Outcome, note: str) -> Outcome:
    return replace(outcome, detail=f"{outcome.detail} {note}" if outcome.detail else note)


def _all_in_text(outcome: Outcome, data: object, paths: object) -> Outcome:
    """The outcome of a child or a question, whose reader gets only text and has the same workspace."""
    parts = {"Data": data, "Files in the workspace": paths or None}
    lines = (
        f"{name}: {msgspec.json.encode(part).decode()}" for name, part in parts.items() if part is not None
    )
    return replace(outcome, result=_paragraphs(outcome.result, *lines) or outcome.result)


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))
