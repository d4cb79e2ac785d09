"""Adds the images and PDFs of tool results. A message now holds their bounds in its own blocks."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.create_table(
        "media_uses",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("occurrence_id", sa.Text, nullable=False),
        sa.Column("blob", sa.Text, nullable=False),
        sa.Column("media", sa.Text, nullable=False),
        sa.Column("created_at", NUMBER, nullable=False),
    )
    op.create_index("media_uses_occurrence_id", "media_uses", ["occurrence_id"])
    op.create_index("media_uses_blob", "media_uses", ["blob"])
    op.add_column("calls", sa.Column("media", sa.Text, nullable=False, server_default="[]"))
    op.drop_column("messages", "token_bound")  # no release has written one
