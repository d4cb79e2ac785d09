"""Retries failed attempts, and backs off from a model that keeps failing."""

import random
from dataclasses import dataclass
from datetime import datetime, timedelta

from warmcron.providers.provider import Failure, Fault, Reply
from warmcron.runs.actions import Park
from warmcron.runs.model import rewrites
from warmcron.runs.state import Run
from warmcron.store.records import Attempt
from warmcron.store.states import Pause, Reason, Source, Status
from warmcron.store.transaction import Tx

_LONGEST_OUTAGE = timedelta(minutes=75)  # rides out an hour
_LONGEST_FOR_A_PERSON = timedelta(minutes=1)
_MOST_RETRIES = 40  # bounds a provider that keeps asking for an immediate retry
_FIRST_DELAY = timedelta(seconds=0.5)
_LONGEST_DELAY = timedelta(minutes=4)
_LONGEST_SHARED_DELAY = timedelta(minutes=1)  # one run's trouble must not keep the others out for long
_LONGEST_SHARED_RETRY_AFTER = timedelta(minutes=15)
_FAILURES_IN_AN_OUTAGE = 3
_SPREAD = timedelta(seconds=2)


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


def delay_after(failures: int) -> timedelta:
    doubled: timedelta = _FIRST_DELAY * 2 ** min(failures, 20)
    return min(doubled, _LONGEST_DELAY) * random.uniform(0.75, 1)


@dataclass
class _Trouble:
    until: datetime
    failures: int = 0
    prober: str | None = None


class Backoff:
    """Rate limits and overloads are per model, so each has its own state."""

    def __init__(self) -> None:
        self._troubles: dict[str, _Trouble] = {}

    def note(self, attempt: Attempt, outcome: Reply | Failure, now: datetime) -> None:
        if isinstance(outcome, Reply) or outcome.fault is not Fault.TRANSIENT:
            self._troubles.pop(attempt.model, None)
            return
        trouble = self._troubles.setdefault(attempt.model, _Trouble(now))
        trouble.failures += 1
        trouble.prober = None
        asked = min(outcome.retry_after or timedelta(0), _LONGEST_SHARED_RETRY_AFTER)
        trouble.until = now + max(_shared_delay(trouble.failures), asked)

    def holds_until(self, model: str, session_id: str, now: datetime) -> datetime | None:
        """When to ask again, or None if this session may send. In an outage, the first to ask probes."""
        trouble = self._troubles.get(model)
        if trouble is None or trouble.prober == session_id:
            return None
        if now < trouble.until:
            return trouble.until + _SPREAD * random.random()
        if trouble.failures >= _FAILURES_IN_AN_OUTAGE:
            trouble.prober, trouble.until = session_id, now + _shared_delay(trouble.failures)
        return None


def _shared_delay(failures: int) -> timedelta:
    beyond = failures - _FAILURES_IN_AN_OUTAGE
    return min(delay_after(beyond), _LONGEST_SHARED_DELAY) if beyond >= 0 else timedelta(0)
