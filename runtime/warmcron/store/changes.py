"""Tracks the records that a transaction has read or added, and works out what must be written."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

import msgspec

from warmcron.store.locks import lock_for
from warmcron.store.records import Account, Record, Session
from warmcron.store.schema import TABLES
from warmcron.store.statements import Verb, Write, Writes

_INDEXED = ("session_id", "parent_id", "schedule_id")  # fields that never change once a record is added


@dataclass(slots=True)
class _Row:
    record: Any  # as it is now; None if it is absent or deleted
    stored: Any  # as the database has it; None if it is not there


class Changes:
    """A transaction's identity map: one object for each row, which callers change in place."""

    def __init__(self) -> None:
        self._rows: defaultdict[type, dict[object, _Row]] = defaultdict(dict)
        self._keyless: defaultdict[type, list[Record]] = defaultdict(list)
        self._index: defaultdict[tuple[type, str, object], dict[object, _Row]] = defaultdict(dict)
        self.deltas: dict[str, Account] = {}  # amounts to add to accounts
        self.locks: set[str] = set()  # that the writes so far need
        self.woken: dict[str, Session] = {}  # those whose wake_at was written, for a job queue

    def knows(self, kind: type, key: object) -> bool:
        return key in self._rows[kind]

    def find[R: Record](self, kind: type[R], key: object) -> R | None:
        record: R | None = self._rows[kind][key].record
        return record

    def matching[R: Record](self, kind: type[R], allowed: Mapping[str, Collection[object]]) -> list[R]:
        """The records whose fields now have allowed values."""
        rows: Iterable[_Row] = self._rows[kind].values()
        if name := next((each for each in _INDEXED if each in allowed and all(allowed[each])), None):
            rows = (row for value in allowed[name] for row in self._index[kind, name, value].values())
        return [
            row.record
            for row in rows
            if row.record and all(getattr(row.record, name) in values for name, values in allowed.items())
        ]

    def not_new(self, kind: type, keys: Iterable[object]) -> list[object]:
        """Those of the keys whose rows the database may have."""
        rows = self._rows[kind]
        return [key for key in keys if key not in rows or rows[key].stored]

    def loaded[R: Record](self, kind: type[R], key: object, stored: R | None) -> R | None:
        """Note what the database has under a key, and return the object that stands for that row."""
        if key not in self._rows[kind]:
            self._rows[kind][key] = _Row(None, stored)
            if stored:
                self.add(_clone(stored))
        return self.find(kind, key)

    def reloaded[R: Record](self, stored: R) -> None:
        """Bring a record up to date with its row, in the fields that this transaction has left alone."""
        kind, key = type(stored), stored.id
        self.loaded(kind, key, stored)
        row = self._rows[kind][key]
        vars(row.record).update(vars(stored) | _changed(row))
        row.stored = stored

    def add(self, record: Record) -> None:
        if (key := record.id) is None:
            self._keyless[type(record)].append(record)
        else:
            row = self._rows[type(record)].setdefault(key, _Row(None, None))
            row.record = record
            for name in _INDEXED:
                if value := vars(record).get(name):
                    self._index[type(record), name, value][key] = row

    def delete(self, record: Record) -> None:
        self._rows[type(record)][record.id].record = None

    def take_writes(self, only: type | None = None) -> Writes:
        """The writes that bring the database up to date with the records, which then count as stored."""
        writes: Writes = defaultdict(list)
        for kind in [only] if only else {**self._rows, **self._keyless}:
            for record in self._keyless.pop(kind, ()):
                _note(writes, kind, Verb.INSERT, {k: v for k, v in vars(record).items() if k != "id"})
            for key, row in self._rows[kind].items():
                if row.record != row.stored:
                    self._write(writes, kind, key, row)
        return writes

    def take_deltas(self) -> Writes:
        """The writes that add to accounts, in the one order in which every transaction locks them."""
        writes: Writes = defaultdict(list)
        for key in sorted(self.deltas):
            _note(writes, Account, Verb.ADD, vars(self.deltas.pop(key)))
        return writes

    def _write(self, writes: Writes, kind: type, key: object, row: _Row) -> None:
        if (lock := lock_for(row.record or row.stored)) and not _only_wakes(row):
            self.locks.add(lock)
        if isinstance(row.record, Session):
            row.record.version = row.stored.version + 1 if row.stored else 0
            if row.record.wake_at != (row.stored and row.stored.wake_at):
                self.woken[row.record.id] = row.record
        if row.stored is None:
            _note(writes, kind, Verb.INSERT, vars(row.record))
        elif row.record is None:
            _note(writes, kind, Verb.DELETE, {"id": key})
        else:
            _note(writes, kind, Verb.UPDATE, {"id": key, **_changed(row)})
        row.stored = row.record and _clone(row.record)


def _note(writes: Writes, kind: type, verb: Verb, values: dict[str, Any]) -> None:
    writes[Write(verb, TABLES[kind], tuple(values))].append(tuple(values.values()))


def _only_wakes(row: _Row) -> bool:
    """Whether a write only moves a session's `wake_at`, for which its version is guard enough.

    Waking a prefix's followers would otherwise need all their locks, and more park during each rerun.
    """
    return isinstance(row.record, Session) and bool(row.stored) and _changed(row).keys() == {"wake_at"}


def _changed(row: _Row) -> dict[str, Any]:
    stored = vars(row.stored)
    return {name: value for name, value in vars(row.record).items() if value != stored[name]}


def _clone[R: Record](record: R) -> R:
    """Copy a record, with the structs in it, since those are changed in place too."""
    clone = object.__new__(type(record))
    values = vars(clone)
    values.update(vars(record))
    if isinstance(record, Session):
        values.update({k: copy(v) for k, v in values.items() if isinstance(v, msgspec.Struct)})
    return clone
