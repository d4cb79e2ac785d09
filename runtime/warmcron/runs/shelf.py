"""Loads the frozen parts of a session from their blobs."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from warmcron.budget.registry import Registry
from warmcron.context.plan import Plan
from warmcron.context.transcript import Message
from warmcron.runs.definition import Definition
from warmcron.store.records import Blob, StoredMessage
from warmcron.store.schema import messages
from warmcron.store.transaction import Tx
from warmcron.tools.tool import Tool

T = TypeVar("T")


def definition(tx: Tx, key: str) -> Definition:
    return _load(tx, key, Definition.model_validate_json)


def registry(tx: Tx, key: str) -> Registry:
    return _load(tx, key, lambda body: msgspec.json.decode(body, type=Registry))


def plan(tx: Tx, key: str) -> Plan:
    return _load(tx, key, lambda body: msgspec.json.decode(body, type=Plan))


def tools(tx: Tx, key: str) -> dict[str, Tool]:
    return _load(tx, key, lambda body: msgspec.json.decode(body, type=dict[str, Tool]))


def transcript(tx: Tx, session_id: str, epoch: int) -> tuple[Message, ...]:
    rows = tx.where(
        StoredMessage,
        messages.c.session_id == session_id,
        messages.c.epoch == epoch,
        order=[messages.c.position],
    )
    return tuple(Message.from_stored(row.role, row.body) for row in rows)


def _load(tx: Tx, key: str, decode: Callable[[bytes], T]) -> T:
    slot: list[T] = _slot(key)
    if not slot:
        slot.append(decode(tx.get(Blob, key).body))
    return slot[0]


@lru_cache(maxsize=256)
def _slot(key: str) -> list[Any]:
    """A digest always names the same bytes, so all runs share one parsed copy."""
    return []
