"""One transaction on the journal, in terms of records."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from enum import Enum, auto
from functools import cache
from typing import Any

import sqlalchemy as sa

from warmcron.store.changes import Changes
from warmcron.store.database import Conflict, Database
from warmcron.store.records import Account, Attempt, Blob, Event, Occurrence, Record, Session
from warmcron.store.schema import TABLES

Mask = Callable[[str], str]
DIGEST_LENGTH = 24
_FEW_VALUES = 16  # up to here each count has a statement of its own, which is kept for good
Subject = Session | Occurrence | Attempt | str | None


class Topic(Enum):
    """A kind of work that a commit can make due."""

    RUNS = auto()
    PINGS = auto()
    BATCHES = auto()
    OUTBOX = auto()
    ENDINGS = auto()
    BACKLOG = auto()


class Tx:
    """One transaction, as a unit of work: change the records that it returns, and it writes each row once.

    What a read transaction changes is never written.
    """

    def __init__(
        self,
        database: Database,
        connection: sa.Connection,
        now: datetime,
        mask: Mask,
        *,
        writes: bool,
        in_daemon: bool = False,
        is_retry: bool = False,
    ) -> None:
        self.now = now
        self.mask = mask
        self.is_retry = is_retry  # the same work has met a conflict, so what it remembered may be stale
        self.changes = Changes()
        self.events: list[Event] = []
        self.topics: set[Topic] = set()
        self._database = database
        self._connection = connection
        self._writes = writes
        self._in_daemon = in_daemon
        self._held: set[str] = set()
        self._searched: set[object] = set()

    @property
    def is_shared(self) -> bool:
        """Whether other machines may be working on the same journal."""
        return self._database.is_shared

    @property
    def connection(self) -> sa.Connection:
        """The connection, for SQL of the caller's own. The records' changes so far are written first."""
        self._flush()
        return self._connection

    # Reading

    def find[R: Record](self, kind: type[R], key: object) -> R | None:
        """The record with this key, or None."""
        return next(iter(self.get_many(kind, [] if key is None else [key])), None)

    def get[R: Record](self, kind: type[R], key: object) -> R:
        """The record with this key, which must exist."""
        (record,) = self.get_many(kind, [key])
        return record

    def get_many[R: Record](self, kind: type[R], keys: Sequence[object]) -> list[R]:
        """The records with these keys, in that order. A key that has no record is skipped."""
        if unknown := [key for key in keys if not self.changes.knows(kind, key)]:
            found = {each.id: each for each in self._matching(kind, {"id": unknown})}
            for key in unknown:
                self.changes.loaded(kind, key, found.get(key))
        return [record for key in keys if (record := self.changes.find(kind, key))]

    def find_by[R: Record](self, kind: type[R], /, **wanted: object) -> list[R]:
        """The records whose fields have these values. A tuple stands for any of its values."""
        allowed = {name: value if isinstance(value, tuple) else (value,) for name, value in wanted.items()}
        if not self._writes:
            return self._matching(kind, allowed)
        if (search := (kind, *allowed.items())) not in self._searched:
            self._searched.add(search)
            self._tracked(self._matching(kind, allowed))
        return self.changes.matching(kind, allowed)

    def where[R: Record](
        self,
        kind: type[R],
        *tests: Any,
        order: Sequence[Any] = (),
        limit: int | None = None,
        lock: bool = False,
    ) -> list[R]:
        """The records that pass SQL tests. `lock` locks their rows until the commit."""
        self._flush(kind)
        select = TABLES[kind].select().where(*tests).order_by(*order).limit(limit)
        return self.select(kind, select.with_for_update() if lock else select)

    def select[R: Record](self, kind: type[R], statement: sa.Executable, **parameters: object) -> list[R]:
        """The records that a statement picks, going by the stored rows and not by unwritten changes."""
        return self._tracked(self._read(kind, statement, parameters))

    def scalar(self, statement: sa.Executable, **parameters: object) -> Any:
        return self.connection.execute(statement, parameters).scalar()

    def attach[R: Record](self, record: R) -> R:
        """This transaction's own object for a row that is known from an earlier one. Nothing is read."""
        (own,) = self._tracked([record])
        return own

    # Locking. On SQLite a writer has the whole journal, and none of this does anything.

    def lock(self, *names: str) -> None:
        """Take locks now, which spares the work a second run. Call this before reading what they guard."""
        if wanted := set(names) - self._held:
            self._database.lock(self._connection, wanted)
            self._held |= wanted

    def require_locks(self, names: Iterable[str]) -> None:
        """Commit only if these locks were held from the start, as for a write in the caller's own SQL."""
        self.changes.locks.update(names)

    def lock_rows[R: Record](self, kind: type[R], keys: Sequence[object]) -> list[R]:
        """The records with these keys, brought up to date, with their rows locked until the commit."""
        if self.is_shared and self._writes and (stored := self.changes.not_new(kind, keys)):
            for record in self._matching(kind, {"id": stored}, for_update=True):
                self.changes.reloaded(record)
        return self.get_many(kind, keys)

    def lock_blobs(self) -> None:
        """Keep other transactions from storing a blob, and so from taking up one that is being deleted."""
        self._database.lock_blobs(self._connection, shared=False)

    # Writing

    def add[R: Record](self, record: R) -> R:
        """Add a record, in place of any with its key that this transaction has read."""
        self.changes.add(record)
        return record

    def add_all(self, records: Iterable[Record]) -> None:
        for record in records:
            self.changes.add(record)

    def add_with_key(self, attempt: Attempt) -> Attempt:
        """Insert an attempt at once, for the sake of the id that the database gives it."""
        self.require_locks([attempt.schedule_id])
        values = {name: value for name, value in vars(attempt).items() if name != "id"}
        attempt.id = self._connection.scalar(_INSERT_ATTEMPT, values)
        return self.attach(attempt)

    def put[R: Record](self, record: R) -> R:
        """Add a record, or overwrite the one with its key."""
        self.find(type(record), record.id)
        return self.add(record)

    def delete(self, *records: Record) -> None:
        for record in records:
            self.changes.delete(record)

    def put_blob(self, body: bytes) -> str:
        """Store bytes under their digest, unless they are stored already, and return the digest."""
        return self.add(Blob(id=digest(body), body=body)).id

    def account_delta(self, key: str) -> Account:
        """The amounts that this transaction adds to an account. It need not have read the account."""
        return self.changes.deltas.get(key) or self.changes.deltas.setdefault(key, Account(id=key))

    def log(self, event: str, about: Subject = None, level: str = "info", /, **fields: Any) -> None:
        """Record an event about a record, a schedule's id, or the daemon."""
        schedule_id, occurrence_id, session_id = _ids(about)
        self.events.append(
            Event(
                timestamp=self.now,
                level=level,
                event=event,
                schedule_id=schedule_id,
                occurrence_id=occurrence_id,
                session_id=session_id,
                fields=masked(fields, self.mask),
                from_daemon=self._in_daemon,
            )
        )

    def notify(self, topic: Topic) -> None:
        """Have this process look for due work right after the commit. Others find it at their next poll."""
        self.topics.add(topic)

    def finish(self) -> None:
        """Write what is left, with the events and the money last. Raises Conflict if a lock was lacking."""
        self.add_all(self.events)
        writes = self.changes.take_writes() | self.changes.take_deltas()
        if self.is_shared and not self.changes.locks <= self._held:
            raise Conflict
        self._database.finish(self._connection, writes, self.changes.woken.values(), self.now)

    def _flush(self, kind: type | None = None) -> None:
        if self._writes and (writes := self.changes.take_writes(kind)):
            self._database.write(self._connection, writes)

    def _matching[R: Record](
        self, kind: type[R], allowed: Mapping[str, Collection[object]], for_update: bool = False
    ) -> list[R]:
        few = {name: each for name, each in allowed.items() if len(each) <= _FEW_VALUES}
        shape = tuple((name, len(few[name]) if name in few else None) for name in allowed)
        values = {f"{name}{at}": value for name in few for at, value in enumerate(few[name])}
        values |= {name: list(each) for name, each in allowed.items() if name not in few}
        return self._read(kind, _select(TABLES[kind], shape, for_update), values)

    def _read[R: Record](
        self, kind: type[R], statement: sa.Executable, parameters: dict[str, object]
    ) -> list[R]:
        result = self._connection.execute(statement, parameters)
        names = result.keys()
        return [kind(**dict(zip(names, row, strict=True))) for row in result]

    def _tracked[R: Record](self, stored: list[R]) -> list[R]:
        if not self._writes:
            return stored
        found = (self.changes.loaded(type(each), each.id, each) for each in stored)
        return [record for record in found if record]


def digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()[:DIGEST_LENGTH]


_INSERT_ATTEMPT = TABLES[Attempt].insert().returning(TABLES[Attempt].c.id)


@cache
def _select(table: sa.Table, shape: tuple[tuple[str, int | None], ...], for_update: bool) -> sa.Executable:
    """Select by so many values for each column, or by a list. Building this costs more than running it."""

    def test(name: str, count: int | None) -> sa.ColumnElement[bool]:
        column = table.c[name]
        if count is None:
            return column.in_(sa.bindparam(name, expanding=True))
        return column.in_([sa.bindparam(f"{name}{at}", type_=column.type) for at in range(count)])

    select = table.select().where(*(test(*each) for each in shape))
    return select.order_by(table.c.id).with_for_update() if for_update else select


def _ids(about: Subject) -> tuple[str | None, str | None, str | None]:
    match about:
        case Session():
            return about.schedule_id, about.occurrence_id, about.id
        case Occurrence():
            return about.schedule_id, about.id, about.session_id
        case Attempt():
            return about.schedule_id, about.occurrence_id, about.session_id
    return about, None, None


def masked(value: Any, mask: Mask) -> Any:
    """A JSON value with all its texts masked."""
    match value:
        case str():
            return mask(value)
        case dict():
            return {key: masked(each, mask) for key, each in value.items()}
        case list() | tuple():
            return [masked(each, mask) for each in value]
    return value
