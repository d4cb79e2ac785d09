"""The requests that an occurrence sent, and the sessions that sent them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from itertools import count

import sqlalchemy as sa

from warmcron.store.records import Attempt, Session
from warmcron.store.schema import attempts, sessions
from warmcron.store.states import AttemptState, Source
from warmcron.store.transaction import Tx


@dataclass(frozen=True)
class AttemptView:
    number: int  # from 1, in the order that the occurrence sent them
    attempt_id: int
    session_id: str | None
    cache_source: Source
    model: str
    registry_version: str  # whose prices apply
    epoch: int
    messages: int  # that it sent, which makes this the position of its reply
    state: AttemptState
    started_at: datetime
    ended_at: datetime | None
    input_tokens: int
    output_tokens: int
    cache_read_input_tokens: int
    cache_write_input_tokens: int
    cache_write_1h_input_tokens: int  # a part of the writes
    web_searches: int
    web_search_usd: Decimal  # a part of the cost
    cost_usd: Decimal
    estimated: bool
    miss_usd: Decimal
    batched: bool
    batch_id: str | None  # the provider's

    @property
    def is_reply(self) -> bool:
        """Whether the model answered it with a turn of the conversation, as it does not a ping."""
        return self.state is AttemptState.ANSWERED and self.cache_source is not Source.RUN_KEEPALIVE


def attempts_of(tx: Tx, occurrence_id: str) -> list[AttemptView]:
    """An occurrence's attempts in order, with those of its children, keep-alives and later questions."""
    family = sa.select(sessions.c.id).where(sessions.c.occurrence_id == occurrence_id)
    found = tx.where(Attempt, attempts.c.session_id.in_(family), order=[attempts.c.id])
    return [_view(number, each) for number, each in enumerate(found, 1)]


def token_counts(attempts: Iterable[AttemptView]) -> dict[str, int]:
    """Sum the tokens that the provider counted, by kind. An estimate's are only a bound."""
    known = [each for each in attempts if not each.estimated]
    hour = sum(each.cache_write_1h_input_tokens for each in known)
    return {
        "read": sum(each.cache_read_input_tokens for each in known),
        "hour": hour,
        "minutes": sum(each.cache_write_input_tokens for each in known) - hour,
        "fresh": sum(each.input_tokens for each in known),
        "output": sum(each.output_tokens for each in known),
    }


def sessions_of(tx: Tx, occurrence_id: str) -> list[tuple[str, Session]]:
    """An occurrence's sessions, each with its name for people: "child 2", "question 1", or "" for its own."""
    words = {Source.CHILD: ("child", count(1)), Source.FOLLOW_UP: ("question", count(1))}

    def name(session: Session) -> str:
        if session.source not in words:
            return ""
        word, numbers = words[session.source]
        return f"{word} {next(numbers)}"

    found = tx.where(Session, sessions.c.occurrence_id == occurrence_id, order=[sessions.c.created_at])
    return [(name(each), each) for each in found]


def _view(number: int, attempt: Attempt) -> AttemptView:
    assert attempt.id
    return AttemptView(
        number=number,
        attempt_id=attempt.id,
        session_id=attempt.session_id,
        cache_source=attempt.source,
        model=attempt.model,
        registry_version=attempt.registry,
        epoch=attempt.epoch,
        messages=attempt.messages,
        state=attempt.state,
        started_at=attempt.started_at,
        ended_at=attempt.ended_at,
        input_tokens=attempt.input_tokens,
        output_tokens=attempt.output_tokens,
        cache_read_input_tokens=attempt.cache_read_tokens,
        cache_write_input_tokens=attempt.cache_write_5m_tokens + attempt.cache_write_1h_tokens,
        cache_write_1h_input_tokens=attempt.cache_write_1h_tokens,
        web_searches=attempt.web_searches,
        web_search_usd=attempt.web_search_usd,
        cost_usd=attempt.cost_usd,
        estimated=attempt.estimated,
        miss_usd=attempt.miss_usd,
        batched=attempt.batch_ttls is not None,
        batch_id=attempt.batch_id,
    )
