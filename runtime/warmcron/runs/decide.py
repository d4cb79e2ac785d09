"""A run's next action, as a pure function of its state and its situation."""

from typing import assert_never

from warmcron.runs.actions import Action, End, HandBack, Park, RunTools, SetUp, StoreFiles
from warmcron.runs.model import admission
from warmcron.runs.situation import Situation
from warmcron.runs.state import Phase, Run
from warmcron.store.states import CallState, WaitKind


def next_action(run: Run, situation: Situation) -> Action:
    """Choose what a run does next. This reads nothing but its arguments, and changes nothing."""
    match run.phase:
        case Phase.ENDED:
            assert run.session.outcome
            return End(run.session.outcome)
        case Phase.BATCH:
            return Park(WaitKind.BATCH, wake_at=None)  # the batch service wakes it
        case Phase.MODEL if wait := _wait_to_call(run, situation):
            return wait
        case _ if situation.draining:
            return HandBack()
        case Phase.NEW:
            return SetUp()
        case Phase.TOOLS:
            ready = tuple(call for call in run.calls if call.state is CallState.READY)
            return RunTools(ready) if ready else _wait_for_answers(situation)
        case Phase.FILES:
            assert run.progress.handover
            return StoreFiles(run.progress.handover.paths)
        case Phase.MODEL:
            return admission.next_call(run, situation)  # which may be a wait for money
        case phase:
            assert_never(phase)


def _wait_to_call(run: Run, situation: Situation) -> Park | None:
    """The wait, if any, for a retry, for a failing model to recover, or for another to write the prefix."""
    if (retry_at := run.session.streaks.retry_at) and situation.now < retry_at:
        return Park(WaitKind.RETRY, retry_at, ends_by=retry_at)
    if situation.backoff_until:
        return Park(WaitKind.RETRY, min(situation.backoff_until, run.deadline))
    if leader := situation.leader:
        return Park(WaitKind.PREFIX, min(leader.until, run.deadline), leader=leader.session_id)
    return None


def _wait_for_answers(situation: Situation) -> Park:
    """The wait for a turn's approvals, devices and children. The run wakes when any request expires."""
    expiries = [each.expires_at for each in situation.requests]
    kind = situation.requests[0].kind if expiries else WaitKind.CHILDREN
    return Park(kind, min(expiries, default=None), max(filter(None, (*expiries, situation.children_end_by))))
