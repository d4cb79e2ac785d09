"""Opens the database and brings its schema up to date."""

import sqlite3
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from warmcron.errors import WarmcronError
from warmcron.store.schema import REVISION

DATABASE_FILE = "journal.db"
_LOCK_WAIT_SECONDS = 5  # bounds how long another process can hold up a write without a word in the log


class StoreUnavailable(WarmcronError):
    """The database is locked, full, damaged or out of reach."""

    def __init__(self, engine: sa.Engine, error: sa.exc.DBAPIError) -> None:
        super().__init__(
            f"The journal at {engine.url.database} cannot be used: {error.orig}. It was left as it is. "
            "Free the disk or the lock, or restore the file from a backup if it is damaged."
        )


def open_engine(state_dir: Path) -> sa.Engine:
    path = state_dir / DATABASE_FILE
    _make_private(path)
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        connect_args={"timeout": _LOCK_WAIT_SECONDS, "isolation_level": None},
        hide_parameters=True,
    )
    sa.event.listen(engine, "connect", _configure)
    try:
        _migrate(engine, born=state_dir / "journal.created")
    except sa.exc.DBAPIError as error:
        raise StoreUnavailable(engine, error) from error
    return engine


def begin_write(connection: sa.Connection) -> None:
    """Take the one write lock, before reading anything."""
    connection.exec_driver_sql("BEGIN IMMEDIATE")


def begin_read(connection: sa.Connection) -> None:
    """Pin one snapshot for all the reads that follow."""
    connection.exec_driver_sql("BEGIN")


def _make_private(path: Path) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)  # SQLite gives its side files the same mode
    except OSError as error:
        raise WarmcronError(f"The state folder {path.parent} cannot be used: {error.strerror}.") from error


def _configure(connection: sqlite3.Connection, _record: Any) -> None:
    connection.execute("PRAGMA synchronous=FULL")


def _revision(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


def _migrate(engine: sa.Engine, born: Path) -> None:
    with engine.connect() as connection:
        existed = born.exists()
        revision = _revision(connection)
    if revision == REVISION:
        return
    if revision is None and existed:
        # SQLite takes a truncated file for a new database, which would reset every cap to nothing spent.
        raise WarmcronError(
            f"The journal at {engine.url.database} is empty or gone, but this state folder had one. "
            f"Restore it from a backup, or delete {born} to start again with no history and no spend."
        )
    if revision is not None and revision > REVISION:
        raise WarmcronError(f"The journal at {engine.url.database} was written by a newer warmcron. Upgrade.")

    from filelock import FileLock

    from warmcron.store.migrations import upgrade

    with FileLock(born.with_name("migration.lock"), mode=0o600), engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        begin_write(connection)
        upgrade(connection)
    born.touch(mode=0o600)
