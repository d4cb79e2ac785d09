"""Adds what has been found of each endpoint, and when a model call last used a prefix."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("prefixes", sa.Column("called_at", NUMBER))
    op.create_table(
        "findings",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("assumption", sa.Text, nullable=False),
        sa.Column("failed", sa.Boolean, nullable=False),
        sa.Column("failed_at", NUMBER),
        sa.Column("detail", sa.Text, nullable=False),
        sa.Column("lapses_at", NUMBER),
        sa.Column("doubt", NUMBER, nullable=False),
        sa.Column("missed_at", NUMBER),
    )
