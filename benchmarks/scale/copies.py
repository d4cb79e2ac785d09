"""Fills a journal with copies of the one real occurrence that it holds."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from warmcron.store import schema
from warmcron.store.columns import Moment

_OF_A_RUN = {
    schema.sessions: "true",
    schema.messages: "true",
    schema.attempts: "true",
    schema.calls: "true",
    schema.waits: "true",
    schema.deliveries: "true",
    schema.accounts: "old.id LIKE 'session/%'",
    schema.events: "old.occurrence_id IS NOT NULL",
}
_BARE = {"pruned": "copies.pruned", "result": "iif(copies.pruned, NULL, old.result)"}


class Copy(NamedTuple):
    schedule_id: str
    seconds_earlier: int
    pruned: bool = False


def multiply(journal: Path, copies: Iterable[Copy]) -> None:
    """Give the oldest first."""
    with closing(sqlite3.connect(journal)) as db, db:
        db.execute("PRAGMA cache_size = -1000000")
        db.execute("CREATE TEMP TABLE copies (schedule_id, earlier, pruned, key)")
        db.executemany("INSERT INTO copies VALUES (?, ?, ?, lower(hex(randomblob(6))))", copies)
        keyed = ("occurrences", "sessions", "waits", "calls", "deliveries")
        ids = [key for name in keyed for (key,) in db.execute(f"SELECT id FROM {name}")]

        def insert(table: sa.Table, test: str, source: str = "copies", **special: str) -> None:
            db.execute(f"CREATE TEMP TABLE old AS SELECT * FROM {table.name}")
            names = ", ".join(f'"{each.name}"' for each in table.c)
            values = ", ".join(special.get(each.name) or _copied(each, ids) for each in table.c)
            rows = f"SELECT {values} FROM {source} CROSS JOIN old WHERE {test}"
            db.execute(f"INSERT INTO {table.name} ({names}) {rows}")
            db.execute("DROP TABLE old")

        insert(schema.occurrences, "true", **_BARE)
        for table, test in _OF_A_RUN.items():
            insert(table, f"NOT copies.pruned AND {test}")
        each_schedule = "(SELECT DISTINCT schedule_id FROM copies) AS copies"
        others = "copies.schedule_id != old.schedule_id"
        same = {name: f"old.{name}" for name in ("prefix_id", "chain", "plan", "definition", "registry")}
        insert(schema.prefix_users, others, each_schedule, id="lower(hex(randomblob(8)))", **same)


def fail_deliveries(journal: Path, count: int) -> None:
    """Leave so many of the newest results undelivered."""
    with closing(sqlite3.connect(journal)) as db, db:
        newest = "SELECT id FROM deliveries ORDER BY created_at DESC LIMIT ?"
        db.execute(
            f"UPDATE deliveries SET state = 'failed', error = 'HTTP 404' WHERE id IN ({newest})", [count]
        )


def _copied(column: sa.Column[object], ids: list[str]) -> str:
    value = f'old."{column.name}"'
    if column.name == "schedule_id":
        return "copies.schedule_id"
    if isinstance(column.type, Moment):
        return f"{value} - copies.earlier * 1000000"
    if isinstance(column.type, sa.Text):
        for key in ids:
            value = f"replace({value}, '{key}', copies.key || '{key[:4]}')"
        return value
    return "NULL" if column.primary_key else value
