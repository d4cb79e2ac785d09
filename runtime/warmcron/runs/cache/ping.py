"""Reserves a keep-alive ping as a priced attempt."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, auto

from warmcron.budget import tracker
from warmcron.budget.pricing import Exposure, likely_case, worst_case
from warmcron.budget.registry import Model, Registry
from warmcron.budget.tracker import Cap
from warmcron.cache.misses import Reliance
from warmcron.context.request import Request
from warmcron.runs import snapshots
from warmcron.runs.model import attempts
from warmcron.store.records import Attempt, Session
from warmcron.store.transaction import Tx

LOOK_AGAIN = timedelta(seconds=3)  # for money that other attempts hold; allows several tries before expiry


class NoRoom(Enum):
    """Why the caps cannot pay for a ping."""

    SPENT = auto()
    RESERVED = auto()  # only attempts in flight are in the way


@dataclass(frozen=True)
class Ping:
    """A keep-alive request whose worst case is reserved."""

    attempt: Attempt
    request: Request
    registry: Registry
    keeps: str | int  # a prefix's hash, or the id of the model call that it repeats
    relies: Reliance | None

    @property
    def model(self) -> Model:
        return self.registry.models[self.attempt.model]


def reserve(
    tx: Tx,
    draft: Attempt,
    request: Request,
    exposure: Exposure,
    caps: Sequence[Cap],
    keeps: str | int,
    relies: Reliance | None,
) -> Ping | NoRoom:
    """Reserve a ping, or say why the caps have no room for it.

    A ping is optional, so at its likely price it must leave every wrap-up's reserve whole.
    """
    registry = snapshots.registry(tx, draft.registry)
    model, session = registry.models[draft.model], tx.find(Session, draft.session_id)
    # Some compatible servers answer `max_tokens: 0` with one token.
    worst = worst_case(registry, model, exposure, max_tokens=1)
    read = likely_case(registry, model, exposure, exposure.prompt_tokens, max_tokens=1)
    # Between runs there must be money for the run too: a call and a wrap-up, each as dear as this at worst.
    needed = max(worst, read + session.held_usd) if session else 2 * worst
    headroom = tracker.headroom(tx, caps, session)
    if needed > headroom.free_now():
        return NoRoom.SPENT if needed > headroom.left() else NoRoom.RESERVED
    return Ping(attempts.begin(tx, draft, caps, worst), request, registry, keeps, relies)
