"""What an occurrence said to the model: its transcripts, and each request as it was sent."""

from dataclasses import dataclass
from typing import Any

from warmcron.context.request import Request
from warmcron.context.transcript import Message
from warmcron.providers.encoding import encode
from warmcron.runs import snapshots
from warmcron.store.records import Attempt, Blob, Media, MediaUse, StoredMessage
from warmcron.store.schema import media_uses, messages
from warmcron.store.states import Source
from warmcron.store.transaction import Tx
from warmcron.views.attempts import attempts_of, sessions_of
from warmcron.views.encoding import plain
from warmcron.views.lookup import NotFound


@dataclass(frozen=True)
class Turn:
    session_id: str
    actor: str
    epoch: int
    position: int
    role: str
    content: list[dict[str, Any]]


def transcript(tx: Tx, occurrence_id: str) -> list[Turn]:
    """An occurrence's messages, session by session and its own first.

    The copy of the conversation that a follow-up question starts from is left out.
    """
    turns = [
        Turn(session.id, name, row.epoch, row.position, row.role, plain(_blocks(row), tx.mask))
        for name, session in sessions_of(tx, occurrence_id)
        for row in tx.where(
            StoredMessage, messages.c.session_id == session.id, order=[messages.c.epoch, messages.c.position]
        )
    ]
    # A rewrite stores again the messages that it keeps.
    said = {(turn.session_id, turn.epoch, turn.position): turn.content for turn in turns}
    own = {(turn.epoch, turn.position) for turn in turns if not turn.actor}
    forks = {each.id for _, each in sessions_of(tx, occurrence_id) if each.source is Source.FOLLOW_UP}
    return [
        turn
        for turn in turns
        if (turn.session_id not in forks or (turn.epoch, turn.position) not in own)
        and not (turn.position and said.get((turn.session_id, turn.epoch - 1, turn.position)) == turn.content)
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
