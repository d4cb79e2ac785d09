"""Backs off across runs together, so that an outage meets one probe at a time and no stampede."""

import random
from dataclasses import dataclass
from datetime import datetime, timedelta

from warmcron.providers.provider import Failure, Fault, Reply
from warmcron.store.records import Attempt

_FIRST_DELAY = timedelta(seconds=0.5)
_LONGEST_DELAY = timedelta(minutes=4)
_LONGEST_SHARED_DELAY = timedelta(minutes=1)  # one run's trouble must not keep the others out for long
_LONGEST_SHARED_RETRY_AFTER = timedelta(minutes=15)
_FAILURES_IN_AN_OUTAGE = 3
_SPREAD = timedelta(seconds=2)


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
