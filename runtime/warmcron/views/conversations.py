"""What an occurrence said to the model: its transcripts, and each request as it was sent."""

from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from warmcron.context.request import Request
from warmcron.context.transcript import Message, ToolResult
from warmcron.providers.encoding import encode
from warmcron.runs import snapshots
from warmcron.runs.tools.own_tools import FINISH
from warmcron.store.records import Attempt, Blob, Call, Media, MediaUse, Occurrence, Session, StoredMessage
from warmcron.store.schema import calls, media_uses, messages
from warmcron.store.states import CallState, Source
from warmcron.store.transaction import Tx
from warmcron.views.attempts import attempts_of, sessions_of
from warmcron.views.encoding import plain
from warmcron.views.lookup import NotFound

Place = tuple[int, int]  # a message's epoch and position
START: Place = (0, 0)
_PLACE = (messages.c.epoch, messages.c.position)


@dataclass(frozen=True)
class Turn:
    session_id: str
    actor: str
    epoch: int
    position: int
    role: str
    content: list[dict[str, Any]]


def transcript(tx: Tx, occurrence_id: str) -> list[Turn]:
    """An occurrence's messages, session by session and its own first."""
    return [turn for name, session in sessions_of(tx, occurrence_id) for turn in turns(tx, name, session)]


def outline(tx: Tx, session: Session) -> list[tuple[Place, str, int]]:
    """The place, role and bytes of each of a session's stored messages, without reading any."""
    listed = sa.select(*_PLACE, messages.c.role, sa.func.length(messages.c.body))
    rows = tx.connection.execute(listed.where(*_said_in(tx, session)).order_by(*_PLACE))
    return [((epoch, position), role, size) for epoch, position, role, size in rows]


def turns(tx: Tx, actor: str, session: Session, start: Place = START, end: Place | None = None) -> list[Turn]:
    """A session's messages from one place on, up to but without another."""
    within = [sa.tuple_(*_PLACE) >= start, *([sa.tuple_(*_PLACE) < end] if end else [])]
    rows = tx.where(StoredMessage, *_said_in(tx, session), *within, order=_PLACE)
    for last in _unsent(tx, session):
        if start <= (place := (last.epoch, last.position)) and (not end or place < end):
            rows.append(last)
    return [
        Turn(session.id, actor, row.epoch, row.position, row.role, plain(_blocks(row), tx.mask))
        for row in rows
    ]


def _said_in(tx: Tx, session: Session) -> list[sa.ColumnElement[bool]]:
    """The tests for a session's messages, less the copies that a rewrite or a follow-up question stores."""
    other = messages.alias()
    copied = sa.exists().where(other.c.position == messages.c.position)
    kept = copied.where(
        other.c.session_id == session.id,
        other.c.epoch == messages.c.epoch - 1,
        other.c.body == messages.c.body,
    )
    tests = [messages.c.session_id == session.id, (messages.c.position == 0) | ~kept]
    if session.source is Source.FOLLOW_UP:
        original = tx.get(Occurrence, session.occurrence_id).session_id
        tests.append(~copied.where(other.c.session_id == original, other.c.epoch == messages.c.epoch))
    return tests


def _unsent(tx: Tx, session: Session) -> list[StoredMessage]:
    """The last turn's results as a message. They enter the transcript only with a next call."""
    ours = (calls.c.session_id == session.id, calls.c.state == CallState.DONE)
    done = [each for each in tx.where(Call, *ours, order=[calls.c.position]) if each.name != FINISH.name]
    if not done:
        return []
    epoch = session.progress.epoch
    length = tx.scalar(
        sa.select(sa.func.count()).where(messages.c.session_id == session.id, messages.c.epoch == epoch)
    )
    said = Message.answering(
        [ToolResult(each.tool_use_id, each.result, each.is_error, each.media) for each in done]
    )
    return [
        StoredMessage(session_id=session.id, epoch=epoch, position=length, role="user", body=said.stored())
    ]


def request_body(tx: Tx, occurrence_id: str, number: int) -> bytes:
    """Rebuild the bytes that an attempt sent. `number` is its number in `attempts_of`."""
    sent = attempts_of(tx, occurrence_id)
    if not 1 <= number <= len(sent):
        known = f"Its requests go from 1 to {len(sent)}." if sent else "None of its requests is stored."
        raise NotFound(f"Occurrence {occurrence_id} has no request {number}. {known}")
    attempt = tx.get(Attempt, sent[number - 1].attempt_id)
    assert attempt.session_id
    said = snapshots.transcript(tx, attempt.session_id, attempt.epoch)[: attempt.messages]
    if len(said) < attempt.messages:
        raise NotFound(f"The transcript of {occurrence_id} is no longer kept. See runtime.retention.")
    payloads = snapshots.payloads(tx, (each for message in said for each in message.media))
    request = Request.of(attempt, snapshots.plan(tx, attempt.plan), said, payloads)
    return encode(request, snapshots.registry(tx, attempt.registry).models[attempt.model])


def media_of(tx: Tx, occurrence_id: str) -> list[Media]:
    """The images and PDFs that an occurrence's tools returned, each once, the first first."""
    columns = media_uses.c
    uses = tx.where(MediaUse, columns.occurrence_id == occurrence_id, order=[columns.created_at, columns.id])
    return [each.media for each in uses]


def media_file(tx: Tx, occurrence_id: str, blob: str) -> tuple[Media, bytes]:
    """One of an occurrence's images and PDFs with its bytes. No other blob can be read this way."""
    use = tx.find(MediaUse, f"{occurrence_id}/{blob}") if blob.isalnum() else None
    if use is None:
        raise NotFound(f"Occurrence {occurrence_id} has no such image or PDF.")
    return use.media, tx.get(Blob, use.blob).body


def _blocks(row: StoredMessage) -> list[dict[str, Any]]:
    return Message.from_stored(row.role, row.body).parsed()
