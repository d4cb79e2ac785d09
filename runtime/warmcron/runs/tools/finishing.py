"""Handles the `finish` tool, by which the model ends its run with a status and a result."""

from warmcron.runs.state import Run
from warmcron.runs.tools import permission
from warmcron.runs.tools.own_tools import DELEGATE, FINISH
from warmcron.store.records import Call, Outcome
from warmcron.store.states import Reason, Status
from warmcron.store.transaction import Tx

_DETAIL_CHARS = 500


def finish(tx: Tx, run: Run, call: Call) -> str | None:
    """End the run as a `finish` call says, or return why it cannot end yet."""
    if problem := permission.refusal(run, call):
        return problem
    others = [each for each in run.calls if each.name != FINISH.name]
    if any(each.is_error or each.name == DELEGATE.name for each in others):
        return "Read the other results of this turn first, then call finish again."
    status, text = call.input["status"], call.input.get("text", "").strip()
    if status == "report" and not text:
        run.session.streaks.empty_replies += 1
        if run.session.streaks.empty_replies < 2:
            return "A report needs text. If there is nothing to tell, use the status quiet."
        fail_as_empty(tx, run)
    elif status == "failed":
        detail = text[:_DETAIL_CHARS] or "The agent gave up."
        run.end(tx, Outcome(Status.FAILED, Reason.AGENT_FAILED, detail, text))
    else:
        run.end(tx, Outcome(Status.QUIET if status == "quiet" else Status.SUCCEEDED, result=text or None))
    return None


def fail_as_empty(tx: Tx, run: Run) -> None:
    run.end(tx, run.failed(Reason.EMPTY_ANSWER, "The model twice gave no answer."))
