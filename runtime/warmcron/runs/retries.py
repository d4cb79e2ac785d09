"""What a failed attempt means for the run: wait and try again, or end."""

from datetime import timedelta

from warmcron.providers.provider import Failure, Fault
from warmcron.runs import rewrites
from warmcron.runs.actions import Park
from warmcron.runs.backoff import delay_after
from warmcron.runs.run import Run
from warmcron.store.states import Pause, Reason, Source, Status
from warmcron.store.transaction import Tx

_LONGEST_OUTAGE = timedelta(minutes=75)  # rides out an hour
_LONGEST_FOR_A_PERSON = timedelta(minutes=1)
_MOST_RETRIES = 40  # bounds a provider that keeps asking for an immediate retry


def after_failure(tx: Tx, run: Run, failure: Failure) -> Park | None:
    """Return the wait before a retry, or else end the run or shorten its request."""
    if failure.fault is Fault.TRANSIENT:
        return _retry(tx, run, failure)
    if failure.fault is Fault.TOO_LONG and run.session.model_calls:
        if not rewrites.halve_last_results(tx, run):
            run.cut_short(tx, Reason.CONTEXT_WINDOW, failure.message)
    else:
        reason = Reason.SPEND_LIMIT if failure.fault is Fault.SPEND_LIMIT else Reason.PROVIDER_ERROR
        run.end(tx, Status.FAILED, reason, failure.message, run.notes())
    return None


def _retry(tx: Tx, run: Run, failure: Failure) -> Park | None:
    session = run.session
    since = session.failing_since or tx.now
    patience = _LONGEST_FOR_A_PERSON if session.source is Source.FOLLOW_UP else _LONGEST_OUTAGE
    # Our own delay gives way to the wrap-up. The provider's does not.
    retry_at = tx.now + delay_after(session.retries)
    if not session.wrap_up:
        retry_at = min(retry_at, run.deadline)
    retry_at = max(retry_at, tx.now + (failure.retry_after or timedelta(0)))

    if retry_at >= run.ends_at and (session.wrap_up or failure.retry_after):
        run.cut_short(tx, Reason.RUN_TIME, f"No time is left to try again. {failure.message}")
    elif tx.now - since >= patience or session.retries >= _MOST_RETRIES:
        detail = f"It gave up after {session.retries + 1} attempts. {failure.message}"
        run.end(tx, Status.FAILED, Reason.PROVIDER_OUTAGE, detail, run.notes())
    else:
        run.update(tx, retries=session.retries + 1, failing_since=since)
        tx.log("run.parked", session, on=Pause.RETRY, until=retry_at.isoformat())
        return Park(Pause.RETRY, retry_at, retry_at)
    return None
