"""Adds the data and the files of a result."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("occurrences", sa.Column("data", sa.Text))
    op.add_column("occurrences", sa.Column("files", sa.Text, nullable=False, server_default="[]"))
    op.add_column("deliveries", sa.Column("file_bytes", NUMBER, nullable=False, server_default="0"))
    op.create_table(
        "file_chunks",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("occurrence_id", sa.Text, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_index("file_chunks_occurrence_id", "file_chunks", ["occurrence_id"])
