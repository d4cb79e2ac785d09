"""A conversation in pieces that stay quick to show, however long it is."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from warmcron.runs import snapshots
from warmcron.store.records import KeptOutput, Session
from warmcron.store.transaction import Tx
from warmcron.views.attempts import AttemptView, attempts_of, sessions_of
from warmcron.views.blocks import Part, parts_of, tool_names
from warmcron.views.conversations import START, Place, Turn, outline, turns
from warmcron.views.details import SessionView, session_views
from warmcron.views.lookup import NotFound

# A page ends before the first reply that comes after this much.
_PAGE_BYTES = 200_000
_PAGE_MESSAGES = 40
# A message's parts share the first of these, and each is shown up to the second at least.
_MESSAGE_CHARS = 100_000
_PART_CHARS = 500
_KEPT = re.compile(r'read_output with id "([0-9a-f]{12})"')


@dataclass(frozen=True)
class Excerpt(Part):
    left_out: int = 0  # characters, which `whole_part` has
    kept: tuple[str, ...] = ()  # the outputs of which the model was shown only a part here


@dataclass(frozen=True)
class Passage:
    """One message."""

    session_id: str
    epoch: int
    position: int
    role: str
    call: AttemptView | None  # that it is the reply to
    parts: list[Excerpt]


@dataclass(frozen=True)
class Reading:
    """One page of one session's conversation."""

    session: SessionView
    sessions: list[SessionView]
    page: int
    pages: int
    system: str  # on the first page
    passages: list[Passage]


def reading(tx: Tx, occurrence_id: str, session_id: str | None, page: int) -> Reading:
    """A page of a session's messages, by default of the occurrence's own. Past the end, it is the last."""
    session, attempts = _session(tx, occurrence_id, session_id), attempts_of(tx, occurrence_id)
    starts = list(_page_starts(tx, session))
    page = min(max(page, 1), len(starts))
    said = turns(tx, "", session, starts[page - 1], starts[page] if page < len(starts) else None)
    everyone = session_views(tx, occurrence_id, attempts)
    return Reading(
        session=next(each for each in everyone if each.session_id == session.id),
        sessions=everyone,
        page=page,
        pages=len(starts),
        system=_system(tx, session) if page == 1 else "",
        passages=list(_passages(said, _replies(attempts, session.id))),
    )


def exchange(tx: Tx, occurrence_id: str, number: int) -> list[Passage]:
    """A call's reply and its tools' results."""
    attempts = attempts_of(tx, occurrence_id)
    call = next((each for each in attempts if each.number == number), None)
    if not (call and call.session_id):
        return []
    replies, place = _replies(attempts, call.session_id), (call.epoch, call.messages)
    if replies.get(place) is not call:  # its reply was discarded, and the request sent again
        return []
    said = turns(tx, "", tx.get(Session, call.session_id), place, (call.epoch, call.messages + 2))
    return list(_passages(said, replies))


def whole_part(tx: Tx, occurrence_id: str, session_id: str, place: Place, index: int) -> str:
    said = turns(tx, "", _session(tx, occurrence_id, session_id), place, (place[0], place[1] + 1))
    parts = [part for turn in said for part in parts_of(turn.content, {})]
    if index >= len(parts):
        raise NotFound(f"Occurrence {occurrence_id} has no such part of a message.")
    return parts[index].text


def kept_output(tx: Tx, occurrence_id: str, name: str) -> str:
    """The whole of a text that was cut for the model."""
    kept = tx.find(KeptOutput, f"{occurrence_id}/{name}") if name.isalnum() else None
    if kept is None:
        raise NotFound(f"Occurrence {occurrence_id} keeps no such output.")
    return kept.text


def _session(tx: Tx, occurrence_id: str, session_id: str | None) -> Session:
    for name, session in sessions_of(tx, occurrence_id):
        if session.id == session_id or not (session_id or name):
            return session
    raise NotFound(
        f"Occurrence {occurrence_id} has no such conversation. It never began, or is past runtime.retention."
    )


def _system(tx: Tx, session: Session) -> str:
    try:
        return "\n\n".join(snapshots.plan(tx, session.plan).system) if session.plan else ""
    except snapshots.Unreadable as error:
        return f"({error})"


def _page_starts(tx: Tx, session: Session) -> Iterator[Place]:
    """Where each page starts. A reply stays with its results, and a new message moves no earlier one."""
    yield START
    size = count = 0
    for place, role, length in outline(tx, session):
        if role == "assistant" and (size > _PAGE_BYTES or count >= _PAGE_MESSAGES):
            yield place
            size = count = 0
        size, count = size + length, count + 1


def _replies(attempts: Sequence[AttemptView], session_id: str) -> dict[Place, AttemptView]:
    return {
        (each.epoch, each.messages): each
        for each in attempts
        if each.session_id == session_id and each.is_reply
    }


def _passages(said: Sequence[Turn], replies: Mapping[Place, AttemptView]) -> Iterator[Passage]:
    names: dict[str, str] = {}
    for turn in said:
        names |= tool_names(turn.content)
        parts = parts_of(turn.content, names)
        room = max(_MESSAGE_CHARS // len(parts), _PART_CHARS)
        excerpts = [
            Excerpt(
                **vars(replace(part, text=part.text[:room])),
                left_out=max(len(part.text) - room, 0),
                kept=tuple(dict.fromkeys(_KEPT.findall(part.text))) if turn.role == "user" else (),
            )
            for part in parts
        ]
        call = replies.get((turn.epoch, turn.position)) if turn.role == "assistant" else None
        yield Passage(turn.session_id, turn.epoch, turn.position, turn.role, call, excerpts)
