"""Retries failed attempts, and backs off from a model that keeps failing."""

import random
from dataclasses import dataclass
from datetime import datetime, timedelta

from warmcron.config.schedule import DEFAULT_MAX_TOKENS
from warmcron.providers.provider import Failure, Fault, Reply
from warmcron.runs.actions import Park
from warmcron.runs.model import rewrites
from warmcron.runs.state import Run
from warmcron.store.records import Attempt
from warmcron.store.states import Pause, Reason, Source, Status
from warmcron.store.transaction import Tx

_LONGEST_OUTAGE = timedelta(minutes=75)  # rides out an hour
_LONGEST_FOLLOW_UP_OUTAGE = timedelta(minutes=1)
_MOST_RETRIES = 40  # bounds a provider that keeps asking for an immediate retry
_FIRST_DELAY = timedelta(seconds=0.5)
_LONGEST_DELAY = timedelta(minutes=4)
_LONGEST_SHARED_DELAY = timedelta(minutes=1)  # one run's trouble must not keep the others out for long
_LONGEST_SHARED_RETRY_AFTER = timedelta(minutes=15)
_FAILURES_IN_AN_OUTAGE = 3
_JITTER = timedelta(seconds=2)


def after_failure(tx: Tx, run: Run, failure: Failure) -> Park | None:
    """Return the wait before a retry, or else end the run or shorten its request."""
    if failure.fault is Fault.TRANSIENT:
        return _retry(tx, run, failure)
    if failure.fault is not Fault.SPEND_LIMIT and (run.session.max_tokens or 0) > DEFAULT_MAX_TOKENS:
        # The refusal may be of the room that a cut-off reply was given, as a model's limit can be a guess.
        run.update(tx, max_tokens=DEFAULT_MAX_TOKENS)
    elif failure.fault is Fault.TOO_LONG and run.session.model_calls:
        if not rewrites.halve_last_results(tx, run):
            run.cut_short(tx, Reason.CONTEXT_WINDOW, failure.message)
    else:
        reason = Reason.SPEND_LIMIT if failure.fault is Fault.SPEND_LIMIT else Reason.PROVIDER_ERROR
        run.end(tx, Status.FAILED, reason, failure.message, run.notes())
    return None


def _retry(tx: Tx, run: Run, failure: Failure) -> Park | None:
    session = run.session
    since = session.failing_since or tx.now
    retry_for = _LONGEST_FOLLOW_UP_OUTAGE if session.source is Source.FOLLOW_UP else _LONGEST_OUTAGE
    # Our own delay gives way to the wrap-up. The provider's does not.
    retry_at = tx.now + delay_after(session.retries)
    if not session.wrap_up:
        retry_at = min(retry_at, run.deadline)
    retry_at = max(retry_at, tx.now + (failure.retry_after or timedelta(0)))

    if retry_at >= run.ends_at and (session.wrap_up or failure.retry_after):
        run.cut_short(tx, Reason.RUN_TIME, f"No time is left to try again. {failure.message}")
    elif tx.now - since >= retry_for or session.retries >= _MOST_RETRIES:
        detail = f"It gave up after {session.retries + 1} attempts. {failure.message}"
        run.end(tx, Status.FAILED, Reason.PROVIDER_OUTAGE, detail, run.notes())
    else:
        run.update(tx, retries=session.retries + 1, failing_since=since)
        tx.log("run.parked", session, on=Pause.RETRY, until=retry_at.isoformat())
        return Park(Pause.RETRY, retry_at, retry_at)
    return None


def delay_after(failures: int) -> timedelta:
    """The delay before a retry: exponential backoff with jitter."""
    doubled: timedelta = _FIRST_DELAY * 2 ** min(failures, 20)
    return min(doubled, _LONGEST_DELAY) * random.uniform(0.75, 1)


@dataclass
class _BackoffState:
    until: datetime
    failures: int = 0
    prober: str | None = None


class Backoff:
    """Holds back this process's sessions from a model that keeps failing.

    Rate limits and overloads are per model, so each model has its own state.
    """

    def __init__(self) -> None:
        self._states: dict[str, _BackoffState] = {}

    def note(self, attempt: Attempt, outcome: Reply | Failure, now: datetime) -> None:
        """Record an attempt's outcome. A transient failure extends the backoff, and any other ends it."""
        if isinstance(outcome, Reply) or outcome.fault is not Fault.TRANSIENT:
            self._states.pop(attempt.model, None)
            return
        state = self._states.setdefault(attempt.model, _BackoffState(now))
        state.failures += 1
        state.prober = None
        asked = min(outcome.retry_after or timedelta(0), _LONGEST_SHARED_RETRY_AFTER)
        state.until = now + max(_shared_delay(state.failures), asked)

    def holds_until(self, model: str, session_id: str, now: datetime) -> datetime | None:
        """The time until which a session must wait, or None if it may send now.

        In an outage, the first session to ask after the delay is let through as a probe.
        """
        state = self._states.get(model)
        if state is None or state.prober == session_id:
            return None
        if now < state.until:
            return state.until + _JITTER * random.random()
        if state.failures >= _FAILURES_IN_AN_OUTAGE:
            state.prober, state.until = session_id, now + _shared_delay(state.failures)
        return None


def _shared_delay(failures: int) -> timedelta:
    """The delay for all sessions on a model, which is zero until its failures amount to an outage."""
    beyond = failures - _FAILURES_IN_AN_OUTAGE
    return min(delay_after(beyond), _LONGEST_SHARED_DELAY) if beyond >= 0 else timedelta(0)
