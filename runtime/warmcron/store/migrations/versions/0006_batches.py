"""Adds batches, what is measured of them, and how an attempt was sent and marked."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("attempts", sa.Column("cached_messages", NUMBER))
    op.add_column("attempts", sa.Column("batch_ttls", sa.Text))
    op.add_column("attempts", sa.Column("batch_id", sa.Text))
    op.create_table(
        "batches",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("schedule_id", sa.Text, nullable=False),
        sa.Column("poll_at", NUMBER),
        sa.Column("cancel_at", NUMBER, nullable=False),
        sa.Column("cancelled_at", NUMBER),
        sa.Column("awaited", sa.Boolean, nullable=False),
        sa.Column("result", sa.LargeBinary),
    )
    op.create_index("batches_poll_at", "batches", ["poll_at"])
    op.create_table(
        "batch_stats",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("latencies", sa.Text, nullable=False),
        sa.Column("timed_at", NUMBER),
        sa.Column("reads", sa.Double, nullable=False),
        sa.Column("misses", sa.Double, nullable=False),
        sa.Column("counted_at", NUMBER),
        sa.Column("credit_usd", NUMBER, nullable=False),
        sa.Column("explorer", sa.Text),
        sa.Column("explorer_until", NUMBER),
        sa.Column("refused_at", NUMBER),
    )
