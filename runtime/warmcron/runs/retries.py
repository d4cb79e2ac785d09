"""What a failed attempt means for the run: wait and try again, or end."""

from datetime import timedelta

from warmcron.providers.provider import Failure, Fault
from warmcron.runs.backoff import delay_after
from warmcron.runs.run import Run
from warmcron.store.states import Pause, Reason, Source, Status
from warmcron.store.transaction import Tx

_LONGEST_OUTAGE = timedelta(minutes=75)  # rides out an hour
_LONGEST_FOR_A_PERSON = timedelta(minutes=1)
_MOST_RETRIES = 40  # bounds a provider that keeps asking for an immediate retry


def after_failure(tx: Tx, run: Run, failure: Failure) -> None:
    session = run.session
    if failure.fault is Fault.TRANSIENT:
        _retry(tx, run, failure)
    elif failure.fault is Fault.TOO_LONG and session.model_calls:
        run.end(tx, Status.PARTIAL, Reason.CONTEXT_WINDOW, failure.message, run.notes())
    else:
        reason = Reason.SPEND_LIMIT if failure.fault is Fault.SPEND_LIMIT else Reason.PROVIDER_ERROR
        run.end(tx, Status.FAILED, reason, failure.message, run.notes())


def _retry(tx: Tx, run: Run, failure: Failure) -> None:
    session = run.session
    since = session.failing_since or tx.now
    retry_at = tx.now + max(delay_after(session.retries), failure.retry_after or timedelta(0))
    patience = _LONGEST_FOR_A_PERSON if session.source is Source.FOLLOW_UP else _LONGEST_OUTAGE
    out_of_time = session.wrap_up and session.wrap_up.reason is Reason.RUN_TIME
    if tx.now >= run.deadline and not session.wrap_up:
        return  # the wrap-up is next
    if out_of_time or (failure.retry_after and retry_at > run.deadline):
        status = Status.PARTIAL if session.model_calls else Status.FAILED
        run.end(tx, status, Reason.RUN_TIME, f"No time is left to try again. {failure.message}", run.notes())
    elif tx.now - since >= patience or session.retries >= _MOST_RETRIES or tx.now >= run.deadline:
        detail = f"It gave up after {session.retries + 1} attempts. {failure.message}"
        run.end(tx, Status.FAILED, Reason.PROVIDER_OUTAGE, detail, run.notes())
    else:
        retry_at = min(retry_at, run.deadline)
        run.update(tx, retries=session.retries + 1, failing_since=since)
        run.park(tx, Pause.RETRY, retry_at, retry_at)
        tx.log("run.parked", session, on=Pause.RETRY, until=retry_at.isoformat())
