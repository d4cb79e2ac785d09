"""Has the provider count a first request whose size in bytes would not fit the caps."""

from datetime import timedelta
from functools import partial

from warmcron.budget.tracker import Purse
from warmcron.context.request import Request
from warmcron.runs import drafts
from warmcron.runs.journal import Journal, Record
from warmcron.runs.run import Run
from warmcron.store.transaction import Tx

_MOST_GAIN = 6  # no usual text has more bytes to a token, so with less money than that a count cannot help
_MARGIN = 1.1  # the provider calls its count an estimate
_TIMEOUT = timedelta(seconds=20)


def would_help(run: Run, purse: Purse) -> bool:
    if run.session.counted_messages or run.session.asked_for_count:
        return False
    return purse.free_at_best < drafts.least_outlay(run) < purse.free_at_best * _MOST_GAIN


async def count(journal: Journal) -> Record:
    """It is free, and not an attempt. Without an answer, the bound by bytes stands."""
    run, services, tokens = journal.run, journal.services, None
    clock = services.store.clock
    with clock.move_on_at(min(clock.now() + _TIMEOUT, run.deadline)):
        tokens = await services.provider.count(Request(run.plan, run.messages, max_tokens=1), run.model)
    return partial(_record, tokens)


def _record(tokens: int | None, tx: Tx, run: Run) -> None:
    run.update(tx, asked_for_count=True)
    if tokens:
        run.update(tx, counted_tokens=round(tokens * _MARGIN), counted_messages=len(run.messages))
