"""Copies a whole journal from SQLite into PostgreSQL, and sees that only one of the two is used."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from warmcron.errors import UsageError, WarmcronError
from warmcron.store.nodes import live_nodes
from warmcron.store.records import Session
from warmcron.store.schema import REVISION, accounts, file_chunks, metadata, occurrences, sessions
from warmcron.store.sqlite import DATABASE_FILE
from warmcron.store.transaction import Tx

MOVED_MARK = "journal.moved"
_ROWS_AT_ONCE = 50  # of up to a megabyte
_CHUNKS_AT_ONCE = 4  # which are nearly all that large


def check_location(state_dir: Path, on_postgres: bool) -> None:
    """Raise if the config points to one database while the history is in the other.

    The wrong journal knows neither what was spent nor what has run.
    """
    file, mark = state_dir / DATABASE_FILE, state_dir / MOVED_MARK
    if mark.exists() and not on_postgres:
        raise UsageError(
            f"The journal in {state_dir} was moved to PostgreSQL, but runtime.database_url is not set. "
            f"Set it, or delete {mark} to go back to the journal as it was before the move."
        )
    if on_postgres and file.exists() and not mark.exists():
        with _reading(file) as source:
            if sa.inspect(source).has_table(occurrences.name) and _has_history(source):
                raise UsageError(
                    f"runtime.database_url is set, but the history and the spend so far are in {file}. "
                    "Copy them over with `warmcron move`, or leave them behind by renaming that folder."
                )


def copy_journal(file: Path, target: Tx) -> dict[str, int]:
    """Copy every table of a SQLite file into an unused database. Returns each table's number of rows."""
    target.connection.exec_driver_sql("LOCK occurrences, accounts, nodes IN EXCLUSIVE MODE")
    if live_nodes(target) or _has_history(target.connection):
        raise WarmcronError(
            "The PostgreSQL database is in use: it has a live node, occurrences or spend. "
            "Nothing was copied. Name an empty database in runtime.database_url."
        )
    with _reading(file) as source:
        if source.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() != REVISION:
            raise WarmcronError(
                f"{file} is from another version of warmcron. "
                "Bring it up to date first: run `warmcron status` without runtime.database_url."
            )
        counts = {table.name: _copy(table, source, target) for table in metadata.sorted_tables}
    due = target.where(Session, sessions.c.wake_at.is_not(None))
    target.changes.woken.update({each.id: each for each in due})
    return counts


def _copy(table: sa.Table, source: sa.Connection, target: Tx) -> int:
    target.connection.execute(table.delete())
    at_once = _CHUNKS_AT_ONCE if table is file_chunks else _ROWS_AT_ONCE
    for rows in source.execute(table.select()).mappings().partitions(at_once):
        target.connection.execute(table.insert(), [dict(row) for row in rows])
    if table.autoincrement_column is not None:
        sequence = sa.func.pg_get_serial_sequence(table.name, "id")
        target.scalar(sa.select(sa.func.setval(sequence, sa.func.max(table.c.id))))
    return int(target.scalar(sa.select(sa.func.count()).select_from(table)))


def _has_history(journal: sa.Connection) -> bool:
    return any(journal.scalar(sa.select(table.c.id).limit(1)) for table in (occurrences, accounts))


@contextmanager
def _reading(file: Path) -> Iterator[sa.Connection]:
    """Open one read-only snapshot, since closing an ordinary connection would fold the log into the file."""
    address = f"{file.absolute().as_uri()}?mode=ro"
    engine = sa.create_engine(
        "sqlite://", creator=lambda: sqlite3.connect(address, uri=True), poolclass=sa.NullPool
    )
    try:
        with engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection
    except sa.exc.DBAPIError as error:
        if isinstance(error.orig, sqlite3.Error):
            raise WarmcronError(f"The journal at {file} cannot be read: {error.orig}.") from error
        raise
