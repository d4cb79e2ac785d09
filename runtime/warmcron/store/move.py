"""Copies a whole journal from SQLite into PostgreSQL."""

import sqlalchemy as sa

from warmcron.errors import WarmcronError
from warmcron.store.schema import accounts, metadata, occurrences
from warmcron.store.transaction import Tx

_ROWS_AT_ONCE = 200  # of up to a megabyte


def copy_journal(source: Tx, target: Tx) -> dict[str, int]:
    """Returns the rows of each table. The nodes' sweep finds the runs that need a job."""
    if any(target.scalar(sa.select(table.c.id).limit(1)) for table in (occurrences, accounts)):
        raise WarmcronError("The PostgreSQL database already holds occurrences or spend. Nothing was copied.")
    target.connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
    counts = {}
    for table in metadata.sorted_tables:
        target.connection.execute(table.delete())
        for rows in source.connection.execute(table.select()).mappings().partitions(_ROWS_AT_ONCE):
            target.connection.execute(table.insert(), [dict(row) for row in rows])
        if table.autoincrement_column is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, "id")
            target.scalar(sa.select(sa.func.setval(sequence, sa.func.max(table.c.id))))
        counts[table.name] = target.scalar(sa.select(sa.func.count()).select_from(table))
    return counts
