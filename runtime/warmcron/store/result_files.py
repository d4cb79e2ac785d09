"""The content of a result's files, in chunks, so that no transaction and no reader holds a whole file."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import partial

from warmcron.errors import WarmcronError
from warmcron.store.records import FileChunk, ResultFile
from warmcron.store.schema import file_chunks
from warmcron.store.store import Work
from warmcron.store.transaction import Tx

MAX_FILES = 20
MAX_BYTES = 25_000_000  # of one result's files together; few mail servers take more
CHUNK_BYTES = 57 * 2**14  # whole lines of Base64, so that each chunk can be encoded by itself


class FileGone(WarmcronError):
    """Retention has taken a file."""


def add_chunk(tx: Tx, occurrence_id: str, file: ResultFile, offset: int, body: bytes) -> None:
    tx.add(FileChunk(id=_key(occurrence_id, file, offset), occurrence_id=occurrence_id, body=body))


def discard(tx: Tx, occurrence_id: str) -> None:
    """Delete the chunks that an occurrence has stored so far."""
    tx.connection.execute(file_chunks.delete().where(file_chunks.c.occurrence_id == occurrence_id))


def content(read: Callable[[Work[bytes]], bytes], occurrence_id: str, file: ResultFile) -> Iterator[bytes]:
    """Yield a file's chunks, each from a transaction that `read` runs."""
    return map(read, _reads(occurrence_id, file))


async def stream(
    read: Callable[[Work[bytes]], Awaitable[bytes]], occurrence_id: str, file: ResultFile
) -> AsyncIterator[bytes]:
    """As `content`, for the event loop."""
    for work in _reads(occurrence_id, file):
        yield await read(work)


def offsets(file: ResultFile) -> range:
    return range(0, file.size, CHUNK_BYTES)


def _reads(occurrence_id: str, file: ResultFile) -> Iterator[Work[bytes]]:
    return (partial(_chunk, occurrence_id, file, offset) for offset in offsets(file))


def _chunk(occurrence_id: str, file: ResultFile, offset: int, tx: Tx) -> bytes:
    if chunk := tx.find(FileChunk, _key(occurrence_id, file, offset)):
        return chunk.body
    raise FileGone(f"{file.name} is no longer stored: it is past runtime.retention.")


def _key(occurrence_id: str, file: ResultFile, offset: int) -> str:
    return f"{occurrence_id}/{file.name}/{offset}"
