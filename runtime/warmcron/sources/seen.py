"""What the journal keeps of each source, and the one moment at which news counts as seen."""

import zlib
from collections.abc import Collection

import msgspec

from warmcron.store.records import Session, SourceState
from warmcron.store.transaction import Tx
from warmcron.tools.fetch.validators import Validators

GATE = "gate"  # the key of a gate's output


class Bookmark(msgspec.Struct, frozen=True):
    """How far one file of a log has been read. It goes by content, so it holds on any machine."""

    offset: int
    fingerprint: bytes  # of the file's start, and of what lies just before the offset
    inode: int  # decides only between files with the same fingerprint


class Seen(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the next reading of a source is compared with."""

    failing: bool = False
    validators: Validators | None = None

    # Of a page, a file or an output.
    digest: str = ""  # of its bytes
    hashes: bytes | None = None  # of each line
    lines: tuple[str, ...] = ()  # unless they are over a megabyte

    # Of a feed.
    entries: bytes | None = None  # a hash of each one's id, the most recently listed last
    aliases: bytes = b""  # hashes of what else those in its last listing are known by

    # Of a log: its own file first, and then those that it was rotated to.
    bookmarks: tuple[Bookmark, ...] = ()
    modified_ns: int = 0

    # Entries or lines that no run has reported yet, the newest last. The source may no longer have them.
    backlog: tuple[str, ...] = ()
    dropped: int = 0  # bytes of older ones, for which there was no room
    notes: tuple[str, ...] = ()  # for the model, with the next of them

    def encoded(self) -> bytes:
        return zlib.compress(msgspec.msgpack.encode(self), level=1)

    @classmethod
    def decoded(cls, body: bytes | None) -> Seen:
        return msgspec.msgpack.decode(zlib.decompress(body), type=cls) if body else cls()


def load(tx: Tx, schedule_id: str) -> dict[str, bytes]:
    """The encoded `Seen` of each of a schedule's sources, by key."""
    return {_key(row): row.seen for row in tx.find_by(SourceState, schedule_id=schedule_id)}


def store(tx: Tx, session: Session, key: str, now: bytes | None, once_reported: bytes | None) -> None:
    """Store any state that holds from now on, and any that takes its place if this session reports."""
    if now or once_reported:
        name = f"{session.schedule_id}/{key}"
        row = tx.find(SourceState, name) or tx.add(SourceState(id=name, schedule_id=session.schedule_id))
        row.seen, row.shown, row.shown_to = (
            now or row.seen,
            once_reported,
            session.id if once_reported else None,
        )


def keep_only(tx: Tx, schedule_id: str, keys: Collection[str]) -> None:
    """Forget the schedule's other sources, which have been edited or removed."""
    tx.delete(*(row for row in tx.find_by(SourceState, schedule_id=schedule_id) if _key(row) not in keys))


def forget_gate(tx: Tx, schedule_id: str) -> None:
    if row := tx.find(SourceState, f"{schedule_id}/{GATE}"):
        tx.delete(row)


def settle(tx: Tx, session: Session, *, reported: bool) -> None:
    """Count what an ended session was shown as seen, or else leave it new for the next, or for a rerun."""
    reader = session.progress.news_of or session.id
    for row in tx.find_by(SourceState, schedule_id=session.schedule_id, shown_to=reader) if reported else ():
        row.seen, row.shown, row.shown_to = row.shown or row.seen, None, None


def _key(row: SourceState) -> str:
    return row.id.rpartition("/")[2]
