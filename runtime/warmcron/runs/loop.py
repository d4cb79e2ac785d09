"""The agent loop: commit an intent, do it, and commit its result together with the next intent."""

from functools import partial

from warmcron.runs import admission, ownership, tool_calls
from warmcron.runs.journal import Fenced, Journal, Record, Services, Step
from warmcron.runs.run import Run
from warmcron.runs.setup import set_up
from warmcron.runs.spend_alerts import warn_of_spend
from warmcron.store.states import Status
from warmcron.store.transaction import Tx


async def advance(services: Services, run_id: str) -> None:
    """Work on a run until it ends or must wait. Calling it for a run that is not due does nothing."""
    run = await services.store.write(lambda tx: ownership.claim(tx, run_id, services.owner))
    if run is None:
        return
    journal = Journal(services, run)
    record: Record | None = None
    try:
        while step := await journal.commit(partial(_turn, services, record)):
            record = await step(journal)
    except* Fenced:
        pass  # whoever took the run over carries on
    if journal.run.session.outcome and not journal.run.session.parent_id:
        await services.toolbox.release(run.definition.kit)


def _turn(services: Services, record: Record | None, tx: Tx, run: Run) -> Step | None:
    if record:
        record(tx, run)
    if _may_go_on(run) and not services.draining and (step := _next_step(services, tx, run)):
        return step
    warn_of_spend(tx, run, services.catalog.config.settings.budget)
    ownership.release(tx, run.session)
    return None


def _next_step(services: Services, tx: Tx, run: Run) -> Step | None:
    """None means that the run has parked or ended."""
    if run.session.plan is None:
        return set_up
    calls = tool_calls.settle(tx, run)
    if step := tool_calls.start(tx, run, calls):
        return step
    return admission.admit(tx, run, calls, services) if _may_go_on(run) else None


def _may_go_on(run: Run) -> bool:
    return run.session.status is Status.RUNNING and run.session.outcome is None
