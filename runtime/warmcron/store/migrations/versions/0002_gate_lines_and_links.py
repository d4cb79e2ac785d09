"""Adds what a gate last printed, the links that a run was shown, and two sizes of a session."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("schedules", sa.Column("gate_lines", sa.Text))
    op.add_column("sessions", sa.Column("gate_lines", sa.Text))
    op.add_column("sessions", sa.Column("max_tokens", NUMBER))
    op.add_column("sessions", sa.Column("one_hour_tokens", NUMBER))
    op.drop_column("sessions", "asked_for_count")
    op.create_table(
        "links",
        sa.Column("id", NUMBER, primary_key=True),
        sa.Column("occurrence_id", sa.Text, nullable=False),
        sa.Column("urls", sa.Text, nullable=False),
        sa.Column("published", sa.Boolean, nullable=False),
    )
    op.create_index("links_occurrence_id", "links", ["occurrence_id"])
