"""Reads a fleet's name as all of its members, by what the journal knows, since its file may be gone."""

import sqlalchemy as sa

from warmcron.store.schema import schedules
from warmcron.store.transaction import Tx


def is_member(schedule_id: sa.ColumnElement[str], fleet: str) -> sa.ColumnElement[bool]:
    # LIKE ignores case on SQLite, and a range would depend on PostgreSQL's collation.
    return sa.func.substr(schedule_id, 1, len(fleet) + 1) == f"{fleet}."


def is_fleet(tx: Tx, name: str) -> bool:
    key = schedules.c.id
    indexed = () if tx.is_shared else (key > f"{name}.", key < f"{name}/")  # SQLite compares bytes
    return tx.scalar(sa.select(key).where(is_member(key, name), *indexed).limit(1)) is not None


def covers(schedule_id: sa.ColumnElement[str], fleet: str) -> sa.ColumnElement[bool]:
    """The test for a fleet's rows, with those from before it was one. It can use an index on the column."""
    names = sa.select(schedules.c.id).where((schedules.c.id == fleet) | is_member(schedules.c.id, fleet))
    return schedule_id.in_(names.correlate(None))
