"""Brings Procrastinate's own tables from 3.10 to 3.12."""

from pathlib import Path

import sqlalchemy as sa
from alembic import op
lazy from procrastinate.schema import SchemaManager

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    connection = op.get_bind()
    tables = sa.inspect(connection)
    if not tables.has_table("procrastinate_jobs"):  # SQLite, or a new database, which gets the newest schema
        return
    if any(column["name"] == "lock_mode" for column in tables.get_columns("procrastinate_jobs")):
        return
    for script in sorted(Path(SchemaManager.get_migrations_path()).glob("03.1[12].*.sql")):
        # Every node is stopped, and a concurrent index cannot be built inside this transaction.
        connection.exec_driver_sql(script.read_text().replace(" CONCURRENTLY", "").replace("%", "%%"))
