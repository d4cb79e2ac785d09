"""The journal as a file in the state folder."""

import sqlite3
from collections.abc import Collection
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert
lazy from filelock import FileLock

from warmcron.errors import WarmcronError
from warmcron.store.database import Conflict, Database, StoreDamaged, StoreUnavailable
from warmcron.store.records import Session
from warmcron.store.schema import REVISION
from warmcron.store.statements import Write, Writes, statement_for
lazy from warmcron.store.migrations import upgrade

DATABASE_FILE = "journal.db"
_CREATED_MARK = "journal.created"
_LOCK_WAIT_SECONDS = 5  # bounds how long another process can hold up a write without a word in the log


class Sqlite(Database):
    is_shared = False
    advice = (
        "It was left as it is. Free the disk or the lock, or restore the file from a backup if it is damaged."
    )

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / DATABASE_FILE
        self.place = str(self._path)
        self.engine = sa.create_engine(
            sa.URL.create("sqlite", database=self.place),
            connect_args={"timeout": _LOCK_WAIT_SECONDS, "isolation_level": None},
            hide_parameters=True,
        )
        sa.event.listen(self.engine, "connect", _configure)
        self._watch: sqlite3.Connection | None = None

    def version(self) -> object:
        try:
            self._watch = self._watch or sqlite3.connect(self._path, timeout=0, check_same_thread=False)
            return self._watch.execute("PRAGMA data_version").fetchall()
        except sqlite3.Error:
            return super().version()

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        super().close()

    def begin_write(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE")

    def begin_read(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    def lock(self, connection: sa.Connection, names: Collection[str]) -> None:
        """A writer has the whole file already."""

    def lock_blobs(self, connection: sa.Connection, *, shared: bool) -> None:
        """A writer has the whole file already."""

    def write(self, connection: sa.Connection, writes: Writes) -> None:
        for write, rows in writes.items():
            statement, names = _statement(write)
            result = connection.execute(statement, [dict(zip(names, row, strict=True)) for row in rows])
            if write.is_conditional and result.rowcount != len(rows):
                raise Conflict

    def finish(
        self, connection: sa.Connection, writes: Writes, woken: Collection[Session], now: datetime
    ) -> None:
        self.write(connection, writes)

    def unavailable(self, error: BaseException) -> StoreUnavailable:
        code = getattr(getattr(error, "orig", None), "sqlite_errorname", "")
        trouble = super().unavailable(error)
        return StoreDamaged(trouble) if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")) else trouble

    def bring_up_to_date(self) -> None:
        if not self._path.exists():
            self._path.touch(mode=0o600)  # SQLite gives its side files the same mode
        created = self._path.with_name(_CREATED_MARK)
        existed, revision = created.exists(), self.revision()
        if revision is None and existed:
            # SQLite takes a truncated file for a new database, which would reset every cap to nothing spent.
            raise WarmcronError(
                f"The journal at {self.place} is empty or gone, but this state folder had one. "
                f"Restore it from a backup, or delete {created} to start again with no history and no spend."
            )
        if revision != REVISION:
            self._migrate()
        if not existed:
            created.touch(mode=0o600)

    def _migrate(self) -> None:
        with FileLock(self._path.with_name("migration.lock"), mode=0o600), self.engine.begin() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            self.begin_write(connection)
            upgrade(connection)


@cache
def _statement(write: Write) -> tuple[sa.Executable, list[str]]:
    """A write's statement for one row at a time, and the names of its parameters."""
    values = {name: sa.bindparam(f"new_{name}", type_=write.table.c[name].type) for name in write.columns}
    return statement_for(write, values, insert), [each.key for each in values.values()]


def _configure(connection: sqlite3.Connection, _record: Any) -> None:
    connection.execute("PRAGMA synchronous=FULL")
