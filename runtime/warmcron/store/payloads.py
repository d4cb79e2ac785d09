"""A webhook's event as the journal keeps it, in a blob that its occurrence names."""

from dataclasses import dataclass

import msgspec

from warmcron.store.records import Blob
from warmcron.store.transaction import Tx


@dataclass(frozen=True)
class Payload:
    body: str
    kind: str = ""  # as its sender names it outside the body, such as GitHub's "pull_request"

    def encoded(self) -> bytes:
        return msgspec.msgpack.encode(self)


def load(tx: Tx, key: str) -> Payload | None:
    """The payload with this digest, or None if retention has taken it."""
    blob = tx.find(Blob, key)
    return msgspec.msgpack.decode(blob.body, type=Payload) if blob else None
