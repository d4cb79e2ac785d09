"""Adds what a request shows, its link's secret, how it was answered, and an occurrence's lapsed requests."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_NUMBER = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    op.add_column("waits", sa.Column("proposal", sa.Text, nullable=False, server_default="{}"))
    op.add_column("waits", sa.Column("secret", sa.Text))
    op.add_column("waits", sa.Column("answered_at", _NUMBER))
    op.add_column("waits", sa.Column("answered_via", sa.Text))
    op.add_column("occurrences", sa.Column("lapsed", _NUMBER, nullable=False, server_default="0"))
    op.execute(
        "UPDATE occurrences SET lapsed = expired.requests FROM "
        "(SELECT occurrence_id, count(*) AS requests FROM waits WHERE state = 'expired' GROUP BY 1) "
        "AS expired WHERE occurrences.id = expired.occurrence_id"
    )
