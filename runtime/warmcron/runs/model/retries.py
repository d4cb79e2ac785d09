"""Retries failed attempts, and backs off from a model that keeps failing."""

import random
from dataclasses import dataclass
from datetime import datetime, timedelta

from warmcron.config.schedule import DEFAULT_MAX_TOKENS
from warmcron.providers.provider import Failure, Fault, Reply
from warmcron.runs.model import rewrites
from warmcron.runs.state import Run
from warmcron.store.records import Attempt
from warmcron.store.states import Reason, Source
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
_NOT_OF_CONTENT = (401, 403, 404)


def after_failure(tx: Tx, run: Run, failure: Failure) -> None:
    """Set the time of a retry, or else end the run or shorten its request."""
    if failure.fault is Fault.TRANSIENT:
        _retry(tx, run, failure)
    elif failure.fault is Fault.UNREADABLE:
        _retry_once(tx, run, failure)
    elif failure.fault is not Fault.SPEND_LIMIT and (run.progress.max_tokens or 0) > DEFAULT_MAX_TOKENS:
        # The refusal may be of the room that a cut-off reply was given, as a model's limit can be a guess.
        run.progress.max_tokens = DEFAULT_MAX_TOKENS
    elif _may_be_of_content(failure) and rewrites.withdraw_media(tx, run, failure.message):
        tx.log("media.refused", run.session, "warning", detail=failure.message)
    elif failure.fault is Fault.TOO_LONG and run.progress.model_calls:
        if not rewrites.halve_last_results(tx, run):
            run.end(tx, run.cut_short(Reason.CONTEXT_WINDOW, failure.message))
    else:
        reason = Reason.SPEND_LIMIT if failure.fault is Fault.SPEND_LIMIT else Reason.PROVIDER_ERROR
        run.progress.key_refused = failure.of_the_key
        run.end(tx, run.failed(reason, failure.message))


def _may_be_of_content(failure: Failure) -> bool:
    return failure.fault is not Fault.SPEND_LIMIT and failure.status not in _NOT_OF_CONTENT


def _retry_once(tx: Tx, run: Run, failure: Failure) -> None:
    """Retry after one reply that cannot be parsed. Each is paid for, and a second shows a pattern."""
    if run.session.streaks.unreadable:
        run.end(tx, run.failed(Reason.PROVIDER_ERROR, failure.message))
    else:
        run.session.streaks.unreadable = True
        _retry(tx, run, failure)


def _retry(tx: Tx, run: Run, failure: Failure) -> None:
    streaks, wraps_up = run.session.streaks, run.progress.wrap_up
    since = streaks.failing_since or tx.now
    retry_for = _LONGEST_FOLLOW_UP_OUTAGE if run.session.source is Source.FOLLOW_UP else _LONGEST_OUTAGE
    # Our own delay gives way to the wrap-up. The provider's does not.
    retry_at = tx.now + delay_after(streaks.retries)
    if not wraps_up:
        retry_at = min(retry_at, run.deadline)
    retry_at = max(retry_at, tx.now + (failure.retry_after or timedelta(0)))

    if retry_at >= run.ends_at and (wraps_up or failure.retry_after):
        run.end(tx, run.cut_short(Reason.RUN_TIME, f"No time is left to try again. {failure.message}"))
    elif tx.now - since >= retry_for or streaks.retries >= _MOST_RETRIES:
        detail = f"It gave up after {streaks.retries + 1} attempts. {failure.message}"
        run.end(tx, run.failed(Reason.PROVIDER_OUTAGE, detail))
    else:
        streaks.retries, streaks.failing_since, streaks.retry_at = streaks.retries + 1, since, retry_at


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
