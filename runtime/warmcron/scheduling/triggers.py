"""A call for an occurrence, by a due time or by hand. Events wait in `runs/lifecycle/backlog.py`."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from warmcron.store.states import Trigger


@dataclass(frozen=True)
class Firing:
    """One call for an occurrence."""

    trigger: Trigger
    key: str | None  # tells firings of one time apart; None where nothing can come twice
    due: datetime
    inputs: dict[str, Any] = field(default_factory=dict)  # in place of the schedule's own
    payload: str | None = None
    follows: str | None = None
    trial: bool = False
    repeats: str | None = None

    @classmethod
    def due_at(cls, due: datetime) -> Firing:
        return cls(Trigger.TIME, "", due)

    @classmethod
    def by_hand(cls, now: datetime) -> Firing:
        return cls(Trigger.MANUAL, None, now)
