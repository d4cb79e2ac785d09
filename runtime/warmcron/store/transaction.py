"""One transaction on the journal, in terms of records."""

import hashlib
from collections.abc import Callable, Sequence
from datetime import datetime
from enum import Enum, auto
from functools import cache
from typing import Any, ParamSpec, TypeVar, cast

import sqlalchemy as sa

from warmcron.store.prepared import Prepared
from warmcron.store.records import Attempt, Blob, Event, Occurrence, Session
from warmcron.store.schema import TABLES, blobs

P = ParamSpec("P")
R = TypeVar("R")
Mask = Callable[[str], str]
DIGEST_LENGTH = 24
Subject = Session | Occurrence | Attempt | str | None


class Topic(Enum):
    """A kind of work that a commit can make due."""

    RUNS = auto()
    PINGS = auto()
    OUTBOX = auto()
    ENDINGS = auto()


class Tx:
    """One transaction, which reads and writes records.

    Write transactions run one after another, so what one reads holds until it commits.
    """

    def __init__(self, connection: sa.Connection, now: datetime, mask: Mask, in_daemon: bool = False) -> None:
        self._in_daemon = in_daemon
        self.connection = connection
        self.now = now
        self.mask = mask
        self.events: list[Event] = []
        self.topics: set[Topic] = set()
        self.woken: dict[str, Session] = {}  # those whose wake_at it set, for a database with a job queue

    @property
    def is_shared(self) -> bool:
        """Whether other machines may be working on the same journal."""
        return self.connection.dialect.name == "postgresql"

    def find(self, kind: type[R], key: object) -> R | None:
        """The record with this key, or None."""
        found = self.select(kind, _by_key(kind), key=key)
        return found[0] if found else None

    def get(self, kind: type[R], key: object) -> R:
        """The record with this key, which must exist."""
        (record,) = self.select(kind, _by_key(kind), key=key)
        return record

    def having(self, kind: type[R], column: str, value: object) -> list[R]:
        """The records whose `column` equals `value`."""
        return self.select(kind, _by_key(kind, column), key=value)

    def among(self, kind: type[R], keys: Sequence[object]) -> list[R]:
        """The records with these keys. A key that has no record is skipped."""
        return self.select(
            kind, _by_keys(kind, len(keys)), **{f"key{at}": key for at, key in enumerate(keys)}
        )

    def where(
        self, kind: type[R], *tests: Any, order: Sequence[Any] = (), limit: int | None = None
    ) -> list[R]:
        rows = self.connection.execute(TABLES[kind].select().where(*tests).order_by(*order).limit(limit))
        names = _names(kind)
        return [_record(kind, dict(zip(names, row, strict=True))) for row in rows]

    def select(self, kind: type[R], statement: Prepared, **parameters: object) -> list[R]:
        return [_record(kind, row) for row in statement.run(self.connection, parameters)]

    def scalar(self, statement: sa.Executable, **parameters: object) -> Any:
        return self.connection.execute(statement, parameters).scalar()

    def add(self, record: R) -> R:
        """Insert a record, and return it with its key."""
        if isinstance(record, Session):
            self.woken[record.id] = record
        (key,) = _insert(type(record), returning=True).run(self.connection, _values(record))
        return _record(type(record), vars(record) | key)

    def add_all(self, records: Sequence[object]) -> None:
        if records:
            _insert(type(records[0])).run_many(self.connection, [_values(each) for each in records])

    def put(self, record: R) -> R:
        """Insert a record, or overwrite the one with its key."""
        self.delete(type(record), "id", vars(record)["id"])
        return self.add(record)

    def update(self, record: R, **changes: Any) -> R:
        _update(type(record)).run(self.connection, {"key": vars(record)["id"], **changes})
        record = _record(type(record), vars(record) | changes)
        if isinstance(record, Session) and "wake_at" in changes:
            self.woken[record.id] = record
        return record

    def update_all(self, kind: type, changes: Sequence[dict[str, Any]]) -> None:
        """Apply many changes to the same columns, each naming its row under `key`."""
        _update(kind).run_many(self.connection, changes)

    def delete(self, kind: type, column: str, value: object) -> None:
        _delete(kind, column).run(self.connection, {"key": value})

    def keep(self, body: bytes) -> str:
        """Store bytes as a blob, unless they are stored already, and return their digest."""
        key = digest(body)
        if not _HAS_BLOB.run(self.connection, {"key": key}):
            self.add(Blob(id=key, body=body))
        return key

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
                fields=_masked(fields, self.mask),
                from_daemon=self._in_daemon,
            )
        )

    def notify(self, topic: Topic) -> None:
        """Have this process look for due work right after the commit. Others find it at their next poll."""
        self.topics.add(topic)


def digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()[:DIGEST_LENGTH]


def _once(build: Callable[P, R]) -> Callable[P, R]:
    """`functools.cache`, with the signature kept."""
    return cast(Callable[P, R], cache(build))


def _ids(about: Subject) -> tuple[str | None, str | None, str | None]:
    match about:
        case Session():
            return about.schedule_id, about.occurrence_id, about.id
        case Occurrence():
            return about.schedule_id, about.id, about.session_id
        case Attempt():
            return about.schedule_id, about.occurrence_id, about.session_id
    return about, None, None


def _masked(value: Any, mask: Mask) -> Any:
    match value:
        case str():
            return mask(value)
        case dict():
            return {key: _masked(each, mask) for key, each in value.items()}
        case list() | tuple():
            return [_masked(each, mask) for each in value]
    return value


def _record(kind: type[R], values: dict[str, Any]) -> R:
    # A frozen dataclass's constructor costs more than the query that loads it.
    record = object.__new__(kind)
    vars(record).update(values)
    return record


def _values(record: object) -> dict[str, Any]:
    return {name: value for name, value in vars(record).items() if name != "id" or value is not None}


_HAS_BLOB = Prepared(sa.select(blobs.c.id).where(blobs.c.id == sa.bindparam("key")))


@_once
def _names(kind: type) -> tuple[str, ...]:
    return tuple(map(str, TABLES[kind].c.keys()))


@_once
def _by_key(kind: type, column: str = "id") -> Prepared:
    table = TABLES[kind]
    return Prepared(table.select().where(table.c[column] == sa.bindparam("key")))


@_once
def _by_keys(kind: type, count: int) -> Prepared:
    table = TABLES[kind]
    keys = [sa.bindparam(f"key{at}", type_=table.c.id.type) for at in range(count)]
    return Prepared(table.select().where(table.c.id.in_(keys)))


@_once
def _insert(kind: type, returning: bool = False) -> Prepared:
    table = TABLES[kind]
    return Prepared(table.insert().returning(table.c.id) if returning else table.insert().inline())


@_once
def _update(kind: type) -> Prepared:
    return Prepared(TABLES[kind].update().where(TABLES[kind].c.id == sa.bindparam("key")))


@_once
def _delete(kind: type, column: str) -> Prepared:
    return Prepared(TABLES[kind].delete().where(TABLES[kind].c[column] == sa.bindparam("key")))
