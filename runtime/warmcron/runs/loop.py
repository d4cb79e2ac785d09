"""The agent loop: decide the next action, commit it, carry it out, and commit its result with the next."""

import traceback
from contextlib import suppress
from functools import partial
from typing import assert_never

from warmcron.config.loader import Config
from warmcron.runs import children
from warmcron.runs.actions import (
    Action,
    CallModel,
    CountTokens,
    End,
    HandBack,
    Park,
    RunTools,
    SetUp,
    StoreFiles,
    WithdrawServerCalls,
)
from warmcron.runs.batches import calls as batches
from warmcron.runs.batches import learning
from warmcron.runs.batches.calls import BatchSubmitted
from warmcron.runs.cache import first_writer, unread
from warmcron.runs.decide import next_action
from warmcron.runs.lease import Fenced, RunLease, Services
from warmcron.runs.lifecycle import ownership
from warmcron.runs.lifecycle.spend_alerts import warn_of_spend
from warmcron.runs.model import counting, model_call, rewrites
from warmcron.runs.model.counting import TokensCounted
from warmcron.runs.model.model_call import ModelCalled
from warmcron.runs.situation import observe
from warmcron.runs.start import setup
from warmcron.runs.start.setup import SetUpDone
from warmcron.runs.state import Phase, Run
from warmcron.runs.tools import dispatch, execution, storing
from warmcron.runs.tools.execution import ToolsRan
from warmcron.runs.tools.storing import FilesStored
from warmcron.store.database import StoreUnavailable
from warmcron.store.records import Outcome
from warmcron.store.states import Source
from warmcron.store.transaction import Tx

Result = SetUpDone | Outcome | TokensCounted | ModelCalled | BatchSubmitted | ToolsRan | FilesStored | None


async def advance(services: Services, run_id: str) -> None:
    """Work on a run until it ends or must wait. A run that is not due is left alone."""
    config = services.catalog.config
    run = await services.store.write(lambda tx: ownership.claim(tx, run_id, services.owner, config))
    if run is None:
        return
    lease = RunLease(services, run)
    with suppress(Fenced):  # the worker that took the run over carries on
        await _loop(lease)
    if lease.run.session.outcome and not run.session.parent_id:
        await services.toolbox.release(run.definition.toolset)


async def _loop(lease: RunLease) -> None:
    result: Result = None
    while True:
        match action := await _commit(lease, result):
            case SetUp():
                result = await setup.set_up(lease)
            case CountTokens():
                result = await counting.count_tokens(lease, action)
            case CallModel() if action.batch_ttls:
                result = await batches.submit(lease, action)
            case CallModel():
                result = await model_call.call_model(lease)
            case RunTools():
                result = await execution.run_tools(lease, action)
            case StoreFiles():
                result = await storing.store_files(lease, action)
            case WithdrawServerCalls():
                result = None  # it was done in the commit
            case Park() | HandBack() | End():
                return
            case _:
                assert_never(action)


def _step(services: Services, result: Result, tx: Tx, run: Run) -> Action:
    """Take in the last action's result, decide the next action, and record its intent. This is one commit."""
    _note_followers(run, services.catalog.config)
    _record_result(result, tx, run)
    if run.phase is Phase.BATCH:
        batches.collect(tx, run, services.catalog)
    if run.phase is Phase.TOOLS and not services.draining:
        dispatch.advance_calls(tx, run)
    if run.phase is Phase.MODEL:
        children.top_up(tx, run)
    action = next_action(run, observe(tx, run, services))
    _record_intent(services, action, tx, run)
    return action


def _note_followers(run: Run, config: Config) -> None:
    """Keep up with edits to `after`, since whoever closes the run may have no config."""
    name = run.session.schedule_id
    if run.session.source is Source.SCHEDULED and name in config.schedules:
        run.progress.followers = config.pipelines.followers(name)


def _record_result(result: Result, tx: Tx, run: Run) -> None:
    match result:
        case SetUpDone():
            setup.freeze(tx, run, result)
            unread.predict(tx, run)
        case Outcome():
            run.end(tx, result)
        case TokensCounted():
            run.counts = {**run.counts, result.messages: result.tokens}
        case ModelCalled():
            model_call.record(result, tx, run)
        case BatchSubmitted():
            batches.record(result, tx, run)
        case ToolsRan():
            execution.record(result, tx, run)
        case FilesStored():
            storing.record(result, tx, run)


def _record_intent(services: Services, action: Action, tx: Tx, run: Run) -> None:
    first_writer.lead_or_yield(tx, run, action)
    match action:
        case CallModel():
            model_call.open_call(tx, run, action, services.owner)
        case RunTools():
            execution.start(tx, run, action)
        case StoreFiles():
            storing.start(tx, run)
        case WithdrawServerCalls():
            rewrites.withdraw_server_calls(tx, run, action.limit)
        case Park():
            ownership.park(tx, run, action)
        case End():
            run.end(tx, action.outcome)
            learning.note_end(tx, run)
    if isinstance(action, Park | HandBack | End):
        warn_of_spend(tx, run, services.catalog.config.settings.budget)
        ownership.release(tx, run.session)


async def _commit(lease: RunLease, result: Result) -> Action:
    try:
        return await lease.commit(partial(_step, lease.services, result))
    except Fenced, StoreUnavailable:
        raise
    except Exception:
        await _salvage(lease, result)
        raise


async def _salvage(lease: RunLease, result: Result) -> None:
    """Store a result by itself after an internal error, so that what was paid for is not bought again."""
    try:
        await lease.commit(partial(_record_result, result))
    except Fenced, StoreUnavailable:
        raise
    except Exception:
        if isinstance(result, ModelCalled):
            await lease.commit(partial(model_call.record_and_fail, result, traceback.format_exc()))
