"""The agent loop: decide the next action, commit it, carry it out, and commit its result with the next."""

import traceback
from functools import partial
from typing import assert_never

from warmcron.runs.actions import Action, CallModel, CountTokens, End, HandBack, Park, RunTools, SetUp
from warmcron.runs.lease import Fenced, RunLease, Services
from warmcron.runs.lifecycle import ownership
from warmcron.runs.lifecycle.spend_alerts import warn_of_spend
from warmcron.runs.model import admission, counting, model_call
from warmcron.runs.model.counting import TokensCounted
from warmcron.runs.model.model_call import ModelCalled
from warmcron.runs.start import setup
from warmcron.runs.start.setup import Prepared
from warmcron.runs.state import Run
from warmcron.runs.tools import dispatch
from warmcron.runs.tools.dispatch import ToolsRan
from warmcron.store.database import StoreUnavailable
from warmcron.store.records import Outcome
from warmcron.store.transaction import Tx

Result = Prepared | Outcome | TokensCounted | ModelCalled | ToolsRan


async def advance(services: Services, run_id: str) -> None:
    """Work on a run until it ends or must wait. A run that is not due is left alone."""
    config = services.catalog.config
    run = await services.store.write(lambda tx: ownership.claim(tx, run_id, services.owner, config))
    if run is None:
        return
    lease = RunLease(services, run)
    result: Result | None = None
    try:
        while True:
            match action := await _commit(lease, result):
                case SetUp():
                    result = await setup.set_up(lease)
                case CountTokens():
                    result = await counting.count_tokens(lease, action)
                case CallModel():
                    result = await model_call.call_model(lease, action)
                case RunTools():
                    result = await dispatch.run_tools(lease, action)
                case Park() | HandBack() | End():
                    break
                case _:
                    assert_never(action)
    except* Fenced:
        pass  # the worker that took the run over carries on
    if lease.run.session.outcome and not run.session.parent_id:
        await services.toolbox.release(run.definition.toolset)


async def _commit(lease: RunLease, result: Result | None) -> Action:
    """Store the last action's result and the next action's intent in one transaction."""
    try:
        return await lease.commit(partial(_store_and_decide, lease.services, result))
    except (Fenced, StoreUnavailable):
        raise
    except Exception:
        await _salvage(lease, result)
        raise


def _store_and_decide(services: Services, result: Result | None, tx: Tx, run: Run) -> Action:
    """Store a result and choose the next action. Release the run if that action needs no worker."""
    action = _store(result, tx, run) or _decide(services, tx, run)
    if isinstance(action, Park):
        run.park(tx, action)
    if isinstance(action, Park | HandBack | End):
        warn_of_spend(tx, run, services.catalog.config.settings.budget)
        ownership.release(tx, run.session)
    return action


def _store(result: Result | None, tx: Tx, run: Run) -> Park | None:
    """Write an action's result to the journal. A model call that must be retried returns its wait."""
    match result:
        case Prepared():
            setup.freeze(tx, run, result)
        case Outcome():
            run.end(tx, result.status, result.reason, result.detail)
        case TokensCounted():
            counting.store(run, result)
        case ModelCalled():
            return model_call.store(tx, run, result)
        case ToolsRan():
            dispatch.store(tx, run, result)
    return None


def _decide(services: Services, tx: Tx, run: Run) -> Action:
    """Choose the next action, and write its intent."""
    if run.session.outcome:
        return End()
    if services.draining:
        return HandBack()
    if run.session.plan is None:
        return SetUp()
    calls = dispatch.settle(tx, run)
    if run.session.outcome:  # one of the calls was `finish`
        return End()
    return dispatch.next_action(tx, run, calls) or admission.next_action(tx, run, calls, services)


async def _salvage(lease: RunLease, result: Result | None) -> None:
    """Store a result by itself after an internal error, so that what was paid for is not bought again."""
    try:
        await lease.commit(partial(_store, result))
    except (Fenced, StoreUnavailable):
        raise
    except Exception:
        if isinstance(result, ModelCalled):
            await lease.commit(partial(model_call.store_and_fail, result, traceback.format_exc()))
