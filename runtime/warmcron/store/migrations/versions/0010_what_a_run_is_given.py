"""Adds an occurrence's inputs, its event, the occurrence that it follows or repeats, and a trial's mark."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("occurrences", sa.Column("inputs", sa.Text, nullable=False, server_default="{}"))
    op.add_column("occurrences", sa.Column("payload", sa.Text))
    op.add_column("occurrences", sa.Column("follows", sa.Text))
    op.add_column("occurrences", sa.Column("repeats", sa.Text))
    for table in ("occurrences", "sessions"):
        op.add_column(table, sa.Column("trial", sa.Boolean, nullable=False, server_default=sa.false()))
    for column in ("payload", "follows"):
        is_set = sa.text(f"{column} IS NOT NULL")
        op.create_index(
            f"occurrences_{column}", "occurrences", [column], sqlite_where=is_set, postgresql_where=is_set
        )
