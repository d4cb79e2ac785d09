"""Loads the frozen parts of a session from their blobs."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import msgspec

from warmcron.budget.registry import Registry
from warmcron.config.schedule import Schedule
from warmcron.context.content import Payloads
from warmcron.context.plan import Plan
from warmcron.context.transcript import Message
from warmcron.errors import WarmcronError
from warmcron.runs.definition import Definition, Recipients
from warmcron.store.records import Blob, Media, StoredMessage
from warmcron.store.schema import messages
from warmcron.store.transaction import Tx
from warmcron.tools.tool import Tool

_CAUSE_CHARS = 300
_RECIPIENTS = msgspec.json.Decoder(Recipients).decode
_REGISTRY = msgspec.json.Decoder(Registry).decode
_PLAN = msgspec.json.Decoder(Plan).decode
_TOOLS = msgspec.json.Decoder(dict[str, Tool]).decode


class Unreadable(WarmcronError):
    """A stored part of a session is lost, or was written by another version."""


def definition(tx: Tx, key: str) -> Definition:
    return _load(tx, key, Definition.model_validate_json)


def schedule_if_readable(tx: Tx, key: str) -> Schedule | None:
    """The schedule in a stored definition, or None, so that another run's bad blob cannot fail this run."""
    try:
        return definition(tx, key).schedule
    except Unreadable:
        return None


def recipients(tx: Tx, key: str) -> Recipients:
    """The part of a definition that a run needs to end, even if the rest is unreadable."""
    try:
        return _load(tx, key, _RECIPIENTS)
    except Unreadable:
        return Recipients()


def registry(tx: Tx, key: str) -> Registry:
    return _load(tx, key, _REGISTRY)


def plan(tx: Tx, key: str) -> Plan:
    return _load(tx, key, _PLAN)


def tools(tx: Tx, key: str) -> dict[str, Tool]:
    return _load(tx, key, _TOOLS)


def transcript(tx: Tx, session_id: str, epoch: int) -> tuple[Message, ...]:
    rows = tx.where(
        StoredMessage,
        messages.c.session_id == session_id,
        messages.c.epoch == epoch,
        order=[messages.c.position],
    )
    return tuple(Message.from_stored(row.role, row.body) for row in rows)


def payloads(tx: Tx, media: Iterable[Media]) -> Payloads:
    keys = list({each.blob for each in media})
    found = {blob.id: b64encode(blob.body) for blob in tx.get_many(Blob, keys)}
    if len(found) < len(keys):
        raise Unreadable("An image or a PDF that was stored for the run is missing.")
    return found


def _load[T](tx: Tx, key: str, decode: Callable[[bytes], T]) -> T:
    slot: list[T] = _slot(key, decode)
    if not slot:
        blob = tx.find(Blob, key)
        try:
            slot.append(decode(blob.body if blob else b""))
        except (ValueError, msgspec.DecodeError) as error:
            cause = " ".join(str(error).split())[:_CAUSE_CHARS] if blob else "It is missing."
            raise Unreadable(f"This version cannot read what was stored for the run. {cause}") from error
    return slot[0]


@lru_cache(maxsize=256)
def _slot(key: str, decode: object) -> list[Any]:
    """The cache cell in which all runs share one parsed copy of a blob. A digest's bytes never change."""
    return []
