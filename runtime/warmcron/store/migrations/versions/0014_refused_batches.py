"""Drops the time of a refused batch, which is now a finding about its endpoint."""

from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.drop_column("batch_stats", "refused_at")
