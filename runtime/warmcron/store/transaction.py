"""One transaction on the journal, in terms of records."""

import hashlib
from collections.abc import Callable, Sequence
from datetime import datetime
from enum import Enum, auto
from functools import cache
from typing import Any, ParamSpec, TypeVar, cast

import sqlalchemy as sa

from warmcron.store.records import Attempt, Blob, Event, Occurrence, Session
from warmcron.store.schema import TABLES, blobs

P = ParamSpec("P")
R = TypeVar("R")
Mask = Callable[[str], str]
Subject = Session | Occurrence | Attempt | str | None


class Topic(Enum):
    """A kind of work that a commit can make due."""

    RUNS = auto()
    PINGS = auto()
    OUTBOX = auto()
    ENDINGS = auto()


class Tx:
    """Write transactions run one after another, so what one reads holds until it commits."""

    def __init__(self, connection: sa.Connection, now: datetime, mask: Mask) -> None:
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
        found = self.select(kind, _by_key(kind), key=key)
        return found[0] if found else None

    def get(self, kind: type[R], key: object) -> R:
        (record,) = self.select(kind, _by_key(kind), key=key)
        return record

    def having(self, kind: type[R], column: str, value: object) -> list[R]:
        return self.select(kind, _by_key(kind, column), key=value)

    def where(
        self, kind: type[R], *tests: Any, order: Sequence[Any] = (), limit: int | None = None
    ) -> list[R]:
        return self.select(kind, TABLES[kind].select().where(*tests).order_by(*order).limit(limit))

    def select(self, kind: type[R], statement: sa.Executable, **parameters: object) -> list[R]:
        rows = self.connection.execute(statement, parameters)
        names = _names(kind)
        return [_record(kind, dict(zip(names, row, strict=True))) for row in rows]

    def scalar(self, statement: sa.Executable, **parameters: object) -> Any:
        return self.connection.execute(statement, parameters).scalar()

    def add(self, record: R) -> R:
        """Insert a record, and return it with its key."""
        result = self.connection.execute(_insert(type(record)), _values(record))
        if isinstance(record, Session):
            self.woken[record.id] = record
        if vars(record)["id"] is not None:
            return record
        return _record(type(record), vars(record) | {"id": cast(Any, result.inserted_primary_key)[0]})

    def add_all(self, records: Sequence[object]) -> None:
        if records:
            self.connection.execute(_insert(type(records[0])), [_values(each) for each in records])

    def put(self, record: R) -> R:
        """Insert a record, or overwrite the one with its key."""
        values = dict(vars(record))
        values["key"] = values.pop("id")
        if not self.connection.execute(_update(type(record)), values).rowcount:
            self.add(record)
        return record

    def update(self, record: R, **changes: Any) -> R:
        self.connection.execute(_update(type(record)), {"key": vars(record)["id"], **changes})
        record = _record(type(record), vars(record) | changes)
        if isinstance(record, Session) and "wake_at" in changes:
            self.woken[record.id] = record
        return record

    def update_all(self, kind: type, changes: Sequence[dict[str, Any]]) -> None:
        """Apply many changes, each naming its row under `key`."""
        self.connection.execute(_update(kind), changes)

    def delete(self, kind: type, column: str, value: object) -> None:
        self.connection.execute(_delete(kind, column), {"key": value})

    def keep(self, body: bytes) -> str:
        """Store bytes once, however often they are kept, and return their digest."""
        key = digest(body)
        if self.scalar(_HAS_BLOB, key=key) is None:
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
            )
        )

    def ring(self, topic: Topic) -> None:
        """Have this process look for due work right after the commit. Others find it at their next glance."""
        self.topics.add(topic)


def digest(body: bytes) -> str:
    return hashlib.sha256(body).hexdigest()[:24]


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


# Building a statement costs more than running it, so the common ones are built once.
_HAS_BLOB = sa.select(blobs.c.id).where(blobs.c.id == sa.bindparam("key"))


@_once
def _names(kind: type) -> tuple[str, ...]:
    return tuple(map(str, TABLES[kind].c.keys()))


@_once
def _by_key(kind: type, column: str = "id") -> sa.Executable:
    table = TABLES[kind]
    return table.select().where(table.c[column] == sa.bindparam("key"))


@_once
def _insert(kind: type) -> sa.Executable:
    return TABLES[kind].insert()


@_once
def _update(kind: type) -> sa.Executable:
    return TABLES[kind].update().where(TABLES[kind].c.id == sa.bindparam("key"))


@_once
def _delete(kind: type, column: str) -> sa.Executable:
    return TABLES[kind].delete().where(TABLES[kind].c[column] == sa.bindparam("key"))
